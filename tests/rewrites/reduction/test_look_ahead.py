"""Loops whose trips depend on each other, but seldom act."""

import pytest

from benchmarks.chains.generator import Chain, Kernel
from benchmarks.chains.trial import judged
from tests.rewrites.support import declined, rewritten
from tests.rewrites.test_soundness import PER_ROW, ROW, SIZES, program

FEW_ROWS = SIZES | {"rows": 500}
LOOPS = {
    "the best three in a local array": """float best[3] = {9, 9, 9}; int at[3] = {-1, -1, -1};
        for (int j = 0; j < cols; j++) {
            float v = a[r * ld + j];
            if (v >= best[2]) continue;
            int i = 2;
            for (; i > 0 && best[i - 1] > v; i--) best[i] = best[i - 1], at[i] = at[i - 1];
            best[i] = v; at[i] = j;
        }
        sums[r] = at[0] + 100 * at[1] + 10000 * at[2];""",
    "the best in the output, from a later start": """float* best = out + r * ld; int n = min(cols, 3);
        for (int i = 0; i < n; i++) best[i] = -9;
        for (int j = k; j < cols; j++) {
            if (j == r) continue;
            float v = 0;
            for (int d = 0; d < 2; d++) v += a[r * ld + j] * b[d * (cols - 1)];
            if (v > best[n - 1]) {
                int i = n - 1;
                while (i > 0 && best[i - 1] < v) { best[i] = best[i - 1]; i--; }
                best[i] = v;
            }
        }""",
    "a list of the first few that pass": """int count = 0;
        for (int j = 0; j < cols; j++) if (a[r * ld + j] > alpha) { if (count < 5) out[r * ld + count++] = j; }
        sums[r] = count;""",
    "records, of which the last is read back": """int count = 0;
        for (int j = 0; j < cols; j++) {
            float v = a[r * ld + j];
            if (count == 0 || v > out[r * ld + count - 1]) { out[r * ld + count] = v; count++; }
        }""",
}
SHAPES = ({"lanes": 4, "depth": 2}, {"lanes": 32, "depth": 1}, {"lanes": 8, "depth": 4}, {"lanes": 64, "depth": 2})


def test_skipping_idle_trips_keeps_ties_special_values_and_order():
    chains = []
    for seed, ((name, loop), shape) in enumerate(zip(LOOPS.items(), SHAPES, strict=True)):
        before = program(ROW + loop, PER_ROW)
        after = rewritten(before, "look_ahead", FEW_ROWS, shape)
        chains.append(Chain(seed, Kernel(before, False, True, False, False, False), after, (name,), ()))
    outcomes = judged(chains)
    assert [outcome for outcome in outcomes if outcome.wrong or outcome.broken or outcome.compared < 5] == []


@pytest.mark.parametrize(
    ("loop", "code"),
    [
        # A later trip's load, in an earlier state, may be out of bounds.
        ("for (int j = 0; j < cols; j++) if (a[j - n] > 0) n = n * 2 + 1;", "dependence"),
        ("for (int j = 0; j < cols; j++) if (a[j] > 0 && b[n - 1] > 0) n = n * 2 + 1;", "dependence"),
        ("for (int j = 0; j < cols; j++) { if (n == 0) n = 1; if (b[n - 1] > a[j]) n = n * 2; }", "dependence"),
        # What follows the exit may not exist.
        ("for (int j = 0; j < cols; j++) if (a[j] == 0) { n = j; break; }", "loop"),
        ("for (int j = 0; j < cols; j++) if (a[r * ld + j] > 0) n += j;", "no_gain"),
    ],
)
def test_no_lane_loads_what_the_loop_might_not(loop, code):
    (refusal,) = declined(program(f"{ROW} int n = 0; {loop} sums[r] = n;", PER_ROW), "look_ahead", FEW_ROWS)
    assert refusal.code == code
