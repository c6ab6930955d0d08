"""Comparison and selection."""

from collections.abc import Callable

import numpy as np

from optiml.emulator.instructions.operands import (
    BOOL,
    U32,
    Function,
    Step,
    compute,
    dtype_of,
    expect,
    is_floating,
    items,
    reader,
    unsigned,
    writer,
)
from optiml.emulator.instructions.rounding import flush
from optiml.emulator.ptx import Instruction, Register
from optiml.emulator.state import Group

_ORDERED: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_FLOATING: dict[str, Function] = {
    **_ORDERED,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_JOINS: dict[str, Function] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(instruction: Instruction) -> tuple[Function, np.dtype]:
    """The test, and the type to read its operands as. On packed values it gives a pair of answers for each lane."""
    kind = instruction.types[-1]
    dtype, modifiers = dtype_of(kind), expect(instruction, *_FLOATING, *_JOINS, "ftz")
    table = _FLOATING if is_floating(kind) else _ORDERED
    plain = table[next(modifier for modifier in instruction.modifiers if modifier in table)]
    test = (lambda a, b: plain(flush(a), flush(b))) if "ftz" in modifiers else plain
    if kind.endswith("x2"):
        return lambda *pairs: test(*[np.ascontiguousarray(pair).view(dtype).reshape(-1, 2) for pair in pairs]), U32
    return test, dtype


def _join(instruction: Instruction) -> Function | None:
    return next((_JOINS[modifier] for modifier in instruction.modifiers if modifier in _JOINS), None)


def _set_predicates(instruction: Instruction) -> Step:
    (test, dtype), join = _comparison(instruction), _join(instruction)
    if join is None and isinstance(instruction.operands[0], Register):
        return compute(instruction, test, dtype)
    a, b, c = reader(instruction.operands[1], dtype), reader(instruction.operands[2], dtype), instruction.operands[-1]
    other = reader(c, BOOL) if join else None
    writers = [writer(target, BOOL) for target in items(instruction.operands[0])]

    def step(group: Group) -> None:
        answer = test(a(group), b(group))
        answers = list(answer.T.copy()) if answer.ndim == 2 else [answer, ~answer]
        answers = [join(each, other(group)) for each in answers] if join and other else answers
        for write, each in zip(writers, answers, strict=False):
            write(group, each)

    return step


def _set(instruction: Instruction) -> Step:
    """True is 1.0 in a floating-point result and all ones in an integer."""
    (test, dtype), join, kind = _comparison(instruction), _join(instruction), instruction.types[0]
    paired = instruction.types[1].endswith("x2")
    result = dtype_of(kind) if is_floating(kind) or not paired else unsigned(16)
    false = np.zeros(1, result)
    true = np.ones(1, result) if is_floating(kind) else ~false

    def function(a: np.ndarray, b: np.ndarray, c: np.ndarray | None = None) -> np.ndarray:
        answer = test(a, b)
        if join and c is not None:
            answer = join(answer, c[:, None] if paired else c)
        values = np.where(answer, true, false)
        return values.view(U32).reshape(-1) if paired else values

    return compute(instruction, function, dtype, dtype, BOOL)


def _choose(a: np.ndarray, b: np.ndarray, condition: np.ndarray) -> np.ndarray:
    if condition.size == 1:
        return a if condition[0] else b
    return np.where(condition, a, b)


def _select(instruction: Instruction) -> Step:
    dtype = dtype_of(instruction.types[0])
    return compute(instruction, _choose, dtype, dtype, BOOL)


def _select_by_sign(instruction: Instruction) -> Step:
    dtype, prepare = dtype_of(instruction.types[0]), flush if expect(instruction, "ftz") else np.asarray
    sign = dtype_of(instruction.types[1])
    return compute(instruction, lambda a, b, c: _choose(a, b, prepare(c) >= 0), dtype, dtype, sign)


DECODERS: dict[str, Callable[[Instruction], Step]] = {
    "setp": _set_predicates,
    "set": _set,
    "selp": _select,
    "slct": _select_by_sign,
}
