"""Values for scalars: defaults by the conventions of their names, and values that satisfy preconditions."""

import itertools
import re
from collections.abc import Mapping, Sequence

from optiml.core.formulas import broken, constants_in, evaluate, names_in
from optiml.core.signature import Parameter
from optiml.core.workload import Number

SMALL = 16  # a scalar up to this is a window, a count of heads or a switch, and is varied near its own value

_EXPONENT = 10
_WINDOW = r"(k|ker|kern|kernel|filt|filter|win|window|pool|mask|tap)s?_?(size|sz|w|h|width|height|len|length|dim)"
_BLOCK_SIZE = r"(n|num)?_?threads(_?per_?block)?|block_?(size|dim)|tpb"
_SMALL_DEFAULTS = {
    rf"{_WINDOW}|window|win|(n|num)?_?taps": 3,
    r"rad|\w*radius\w*|halo|stride(_?[hwxy])?|step|(n|num)?_?groups": 2,
    r"pad(ding)?(_?[hwxy])?|dil(ation)?(_?[hwxy])?|mode|method|dir(ection)?|flag|(use|is|has|do)_\w+": 1,
    r"offset|start|begin": 0,
    _BLOCK_SIZE: 128,
    r"log_?2\w*|\w*log2": _EXPONENT,
    r"(n|num|max)?_?(iters?|iterations|steps|repeats?|rounds)": 8,
}
_FLOAT_DEFAULTS = {
    r"\w*eps(ilon)?\w*|softening": 1e-5,
    r"dt|lr|learning_?rate|\w*decay": 0.01,
    r"beta_?[12]|momentum": 0.9,
}
_LEADING = re.compile(r"ld_?\w{0,4}|\w*pitch\w*|\w+_?stride|stride_\w{2,}", re.IGNORECASE)


def is_leading_dimension(name: str) -> bool:
    return bool(_LEADING.fullmatch(name))


def is_block_size(name: str) -> bool:
    return bool(re.fullmatch(_BLOCK_SIZE, name, re.IGNORECASE))


def is_exponent(name: str, expressions: Sequence[str]) -> bool:
    return any(re.search(rf"<< \(?{name}\b", each) for each in expressions)


def small_default(name: str, expressions: Sequence[str]) -> int | None:
    """A value for an integer that is no problem size: its name says so, or sizes shrink as it grows."""
    if (by_name := _by_name(name, _SMALL_DEFAULTS)) is not None:
        return int(by_name)
    if is_exponent(name, expressions):
        return _EXPONENT
    # Differences, but no products of them: two factors that have gone negative would shrink as a size grows.
    differences = (e for e in expressions if re.search(r"- [(A-Za-z_]", e) and not re.search(r"%|\) \*|\* \(", e))
    for expression in differences:
        others = sorted(names_in(expression) - {name})
        for longest in others if name in names_in(expression) else ():
            scalars = dict.fromkeys(others, 3) | {longest: 1000}
            low, high = (evaluate(expression, scalars | {name: value}) for value in (2, 500))
            if low is not None and high is not None and 0 < high < low:
                return 3
    return None


def plain_default(parameter: Parameter, position: int) -> Number:
    """For a float or a bool. Floats differ from each other and from 1, so that mixing them up shows."""
    if parameter.element.name == "bool":
        return 1
    by_name = _by_name(parameter.name, _FLOAT_DEFAULTS)
    return by_name if by_name is not None else (0.75, 0.375, 0.625, 0.875)[position % 4]


def satisfying(
    wish: Mapping[str, Number], conditions: tuple[str, ...], free: Sequence[str], anchor: Mapping[str, Number]
) -> dict[str, Number] | None:
    """Scalars near `wish` that meet the conditions. Only `free` ones change; `anchor` holds values known to work."""
    scalars = dict(wish)
    for _ in range(2 * len(conditions) + 1):
        failing = broken(conditions, scalars)
        if not failing:
            return scalars
        names = sorted((n for n in free if n in names_in(failing[0])), key=failing[0].index)[:3]
        related = tuple(condition for condition in conditions if names_in(condition) & set(names))
        choices = [_near(name, scalars, related, anchor) for name in names]
        single = [{name: value} for name, values in zip(names, choices, strict=True) for value in values]
        single.sort(key=lambda change: sum(_distance(value, scalars[name]) for name, value in change.items()))
        joint = (dict(zip(names, values, strict=True)) for values in itertools.product(*(c[:24] for c in choices)))
        kept = (failing[0], *(condition for condition in related if condition not in failing))
        change = next((c for c in itertools.chain(single, joint) if not broken(kept, scalars | c)), None)
        if change is None:
            return None
        scalars |= change
    return None


def _near(
    name: str, scalars: Mapping[str, Number], conditions: tuple[str, ...], anchor: Mapping[str, Number]
) -> list[Number]:
    value = scalars[name]
    if isinstance(value, float):
        return [anchor.get(name, value)]
    constants = {c for condition in conditions for c in constants_in(condition)}
    others = [int(scalars[n]) for condition in conditions for n in names_in(condition) - {name}]
    landmarks = {
        int(anchor.get(name, value)),
        *constants,
        *others,
        *(a * b for a, b in itertools.combinations(others, 2)),
    }
    values = {mark + step for mark in (value, *landmarks) for step in (-1, 0, 1)}
    values |= {(value // unit + step) * unit for unit in landmarks if unit > 1 for step in (0, 1)}
    values |= {1 << bits for bits in range(31)}
    return sorted((each for each in values if each > 0), key=lambda each: (_distance(each, value), each))


def _distance(a: Number, b: Number) -> float:
    return max(abs(a) + 1, abs(b) + 1) / min(abs(a) + 1, abs(b) + 1)


def _by_name(name: str, defaults: Mapping[str, Number]) -> Number | None:
    return next((value for pattern, value in defaults.items() if re.fullmatch(pattern, name, re.IGNORECASE)), None)
