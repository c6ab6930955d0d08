"""Long windows along one axis, through shared memory."""

import numpy as np
import pytest

from optiml import rewrites
from optiml.core.records import Move
from tests.rewrites.contraction.running import assert_runs_alike, integers
from tests.rewrites.support import assert_golden, declined, program_of, rewritten, terms_of

SIZES = {"n": 1 << 20, "lines": 8, "taps": 100, "hop": 3}
PARAMETERS = "const float* x, const double* wide, const float* h, float* y, int n, int lines, int taps, int hop"
KERNELS = {
    "forwards": """float s = 0;
    for (int k = 0; k < taps; k++) s += h[k] * x[(size_t)line * (n + taps) + i + k];
    y[line * n + i] = s;""",
    "backwards": """float s = 1;
    for (int k = max(0, i * hop - n * hop + 1); k <= min(taps - 1, i * hop); k++)
        s += h[k] * x[(line * n + i) * hop - k];
    y[(lines + line) * n + i] = s;""",
    "centred": """double s = 0;
    for (int d = -taps; d <= taps; d++) s += wide[min(max(i + d, 0), n - 1)] * d;
    y[(2 * lines + line) * n + i] = s;""",
    "by_place": """float top = -9, energy = 0;
    const float* own = x + line * (2 * n + taps);
    for (int j = 2 * i; j < 2 * i + taps; j++) { top = fmaxf(top, own[j] + j % 5); energy += own[j] * own[j]; }
    y[(3 * lines + line) * n + i] += top * energy;""",
}


def program(**kernels):
    head = "const int i = blockIdx.x * 64 + threadIdx.x, line = blockIdx.y;\n    if (i >= n) return;"
    texts = [f"__global__ void {name}({PARAMETERS}) {{\n    {head}\n    {body}\n}}\n" for name, body in kernels.items()]
    launch = "<<<dim3((n + 63) / 64, lines), 64>>>(x, wide, h, y, n, lines, taps, hop);\n"
    launches = "".join(f"    {name}{launch}" for name in kernels)
    return f'{"".join(texts)}extern "C" void solve({PARAMETERS}) {{\n{launches}}}\n'


def test_windows_of_any_direction_and_stride_with_a_short_last_chunk():
    after = before = program(**KERNELS)
    for name in KERNELS:
        move = Move("staged_window", name, {"points": 4})
        after = rewrites.apply(program_of(after), move, terms_of(SIZES)).program.source
    assert after.count("__shared__") == len(KERNELS)
    for n, taps in ((1700, 131), (1699, 8)):
        inputs = integers(3 * n), integers(n, np.float64), integers(taps), integers(4 * n)
        assert_runs_alike(before, after, *inputs, n, 1, taps, 3)


def test_the_diff():
    text = program(backwards=KERNELS["backwards"])
    assert_golden("staged_window", text, rewritten(text, "staged_window", SIZES))


@pytest.mark.parametrize(
    "loop",
    [
        "for (int k = 0; k < taps; k++) if (h[k] > 0) s += x[i + k];",
        "for (int k = 0; k < taps; k++) s += x[i + 2 * k];",
        "for (int k = 0; k < taps; k += 2) s += x[i + k];",
        "for (int k = 0; k < i; k++) s += x[i + k];",
        "for (int k = 0; k < taps; k++) { s += x[i + k]; if (s > 9) break; }",
        "for (int k = 0; k < taps; k++) s += y[i + k];",
        "int shift = h[i]; for (int k = 0; k < taps; k++) s += x[i + k + shift];",
    ],
)
def test_a_window_that_may_skip_or_change_its_elements_is_not_staged(loop):
    assert declined(program(work=f"float s = 0; {loop} y[line * n + i] = s;"), "staged_window", SIZES)
