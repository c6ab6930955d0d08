import pytest

from optiml import InputError
from optiml.core.formulas import broken, evaluate
from optiml.core.scalars import satisfying


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("(n + 255) / 256", 4),
        ("n % 8 == 0 && !(n < 4)", True),
        ("1 <= n <= 5", False),
        ("n in (64, 1000)", True),
        ("1 / 0", None),
        ("n == 1000 || 1 / 0", True),
        ("n < 4 && 1 / 0", False),
        ("!(n > 4 && 1 / 0)", None),
    ],
)
def test_c_and_python_spellings_both_work(formula, value):
    assert evaluate(formula, {"n": 1000}) == value


@pytest.mark.parametrize("formula", ["m > 0", "n > 0 || m > 0", "n +", "n.real", "print(n)", "'text'"])
def test_anything_but_arithmetic_on_scalars_is_refused(formula):
    with pytest.raises(InputError, match="`"):
        evaluate(formula, {"n": 1})


@pytest.mark.parametrize(
    "conditions",
    [
        ("k % 128 == 0",),
        ("n & (n - 1) == 0", "n >= 2"),
        ("k <= 64", "k <= n"),
        ("n == k",),
        ("n % k == 0", "k > 1"),
        ("n * k % 4 == 0",),
    ],
)
def test_sizes_move_a_little_to_meet_preconditions(conditions):
    met = satisfying({"n": 45, "k": 71}, conditions, ["n", "k"], {"n": 4096, "k": 32})
    assert not broken(conditions, met)
    assert max(met.values()) <= 142


def test_names_that_python_reserves_are_ordinary_names():
    assert evaluate("in * lambda + max(from, max)", {"in": 2, "lambda": 3, "from": 4, "max": 5}) == 11
