"""Kernels that fit a rewrite at every sampled size and value, and not at all of them."""

import itertools
import random

import pytest

from optiml.source.evaluate import evaluator
from optiml.source.kernel.inequalities import follows
from optiml.source.parser import parse_expression
from tests.rewrites.contraction.test_unstage import HALOS, IN_LINE, LINES
from tests.rewrites.support import declined, offered, rewritten
from tests.rewrites.test_soundness import PER_ROW, POINT, ROW, SIZES, program


def is_proved(goal, *known, floats=()):
    return follows(parse_expression(goal), tuple(map(parse_expression, known)), frozenset(floats))


@pytest.mark.parametrize(
    "grid", ["(n + b - 1) / b", "(n - 1) / b + 1", "n / b + (n % b != 0)", "(int)ceil(n / (double)b)", "n / b + 1"]
)
def test_each_spelling_of_a_covering_grid_is_proved(grid):
    assert is_proved(f"n <= ({grid}) * b", "b >= 1")
    assert not is_proved(f"n < ({grid}) * b - b", "b >= 1")


def test_a_float_between_two_integers_is_not_rounded_away():
    assert is_proved("x >= 1", "x > 0")
    assert not is_proved("(int)x >= 1", "x > 0", floats=["x"])


def test_nothing_is_proved_that_some_values_refute():
    draw, proofs = random.Random(0), 0
    points = [{"a": a, "b": b} for a, b in itertools.product(range(-9, 10), repeat=2)]

    def value(depth):
        if not depth:
            return draw.choice("ab123")
        form = draw.choice(["{} + {}", "{} - {}", "{} * {}", "{} / {}", "{} % {}", "min({}, {})", "{} < 2 ? {} : 1"])
        return f"({form.format(value(depth - 1), value(draw.randrange(depth)))})"

    for _ in range(300):
        goal, known = (f"{value(n)} {draw.choice(['<', '<=', '==', '!=', '>='])} {value(1)}" for n in (2, 1))
        if is_proved(goal, known):
            proofs, fails = proofs + 1, evaluator(parse_expression(f"{known} && !({goal})"))
            assert not any(map(fails, points)), (goal, known)
    assert proofs > 20


@pytest.mark.parametrize(
    ("rewrite", "body", "geometry", "guard"),
    [
        (
            "coalesce",
            "out[(size_t)c * rows + r] = 1;",
            "dim3(cols == 7 * 13 * 11 ? 1 : (cols + 63) / 64, rows), 64",
            "cols <=",
        ),
        ("register_accumulator", "for (int j = 0; j < cols; j++) sums[r] += sums[r + k] * a[j];", PER_ROW, "1 <= k"),
        ("parallelise", "for (int j = 0; j < cols; j++) out[r * ld + j * k] = a[j];", PER_ROW, "1 <= k"),
    ],
    ids=["a grid that stops short at one size", "a distance of zero", "a stride of zero"],
)
def test_what_cannot_be_proved_of_the_sizes_is_tested_at_the_launch(rewrite, body, geometry, guard):
    head = ROW if geometry == PER_ROW else POINT
    launcher = rewritten(program(head + body, geometry), rewrite, SIZES).partition("void solve")[2]
    assert guard in launcher and "work<<<" in launcher


def test_what_can_be_proved_is_not():
    assert "work_" not in rewritten(program(POINT + "out[(size_t)c * rows + r] = 1;"), "coalesce", SIZES)


def test_a_halo_that_differs_in_one_block_of_the_middle_stays():
    fill = HALOS.replace("c >= 2 ?", "c >= 2 && blockIdx.x != 40000 ?")
    assert declined(program(IN_LINE.replace("FILL", fill), LINES), "vectorize", SIZES)


@pytest.mark.parametrize(
    ("loop", "right", "wrong"),
    [
        (
            "float v = a[r * cols + j], t = fmaxf(m, v); s = s * expf(m - t) + expf(PART); m = t;",
            "v - t",
            "fmaxf(v - t, t - t - expf(t - t + 1 + 1 + 1 + 1))",
        ),
        (
            "float v = a[r * cols + j], d = v - m; m += d / (PART); s += d * (v - m);",
            "j + 1",
            "j < expf(j - j + 1 + 1 + 1) ? j + 1 : j",
        ),
    ],
    ids=["a softmax whose exponent is clamped far out", "a mean that changes after twenty values"],
)
def test_a_running_statistic_is_not_told_by_a_few_values(loop, right, wrong):
    body = ROW + f"float m = 0, s = 0; for (int j = 0; j < cols; j++) {{ {loop} }} sums[r] = m + s;"
    assert offered(program(body.replace("PART", right), PER_ROW), "lanes_per_row", SIZES)
    assert declined(program(body.replace("PART", wrong), PER_ROW), "lanes_per_row", SIZES)


def test_rows_are_not_padded_where_a_subscript_leaves_its_row_in_the_middle_of_a_loop():
    body = """__shared__ float tile[33][32]; const int t = threadIdx.x;
        for (int j = 0; j < 32; j++) tile[t][j] = a[t * 32 + j];
        __syncthreads();
        for (int j = 0; j < 16; j++) out[t] += tile[t][j * (15 - j)];"""
    assert declined(program(body, "1, 32"), "pad_shared", SIZES)


def test_a_second_rewrite_guards_the_constants_that_the_first_added():
    source = """#define AT(r, c) ((r) * cols + (c))
__global__ void work(const float* a, float* out, int rows, int cols) {
    int c = blockIdx.x;
    if (threadIdx.x == 0) for (int r = 0; r < rows; r++) out[AT(r, c)] = 2 * a[AT(r, c)];
}
void solve(const float* a, float* out, int rows, int cols) { work<<<cols, 32>>>(a, out, rows, cols); }
"""
    sizes = {"rows": 4096, "cols": 4096}
    shared = rewritten(source, "lanes_per_column", sizes, {"lanes": 16})
    reshaped = rewritten(shared, "block_shape", sizes)
    assert "lane < 16" in reshaped and "COLUMN_LANES == 16" in reshaped
