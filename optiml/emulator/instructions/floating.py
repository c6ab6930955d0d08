"""Floating-point arithmetic, in all four precisions and on packed pairs."""

import functools
from collections.abc import Callable

import numpy as np

from optiml.emulator.instructions import approximate
from optiml.emulator.instructions.operands import (
    F16,
    F32,
    F64,
    U32,
    U64,
    Function,
    Step,
    compute,
    dtype_of,
    expect,
    packed,
    unsigned,
)
from optiml.emulator.instructions.rounding import flush, narrow, rectify, rounding_of, saturate, smallest_normal
from optiml.emulator.memory import POISON, SHARED_POISON
from optiml.emulator.ptx import Instruction
from optiml.emulator.results import CannotRunError
from optiml.emulator.ufuncs import ROUNDINGS, rounded


def _extreme(operation: np.ufunc, ignoring_nan: np.ufunc, join_signs: np.ufunc) -> Function:
    def function(a: np.ndarray, b: np.ndarray, keep_nan: bool = False) -> np.ndarray:
        result, bits = operation(a, b), unsigned(8 * a.itemsize)
        if not keep_nan and np.count_nonzero(np.isnan(result)):
            # Traces keep this one mark, and the surrogate is trained on them. Runs keep all: see _keeping_marks.
            poisoned = result.view(bits) == SHARED_POISON if a.itemsize == 4 else False
            result = np.where(poisoned, result, ignoring_nan(a, b))
        if np.count_nonzero(result == 0):  # -0 is less than +0
            result = np.where(a == b, join_signs(a.view(bits), b.view(bits)).view(a.dtype), result)
        return result

    return function


@functools.cache
def _marks(dtype: np.dtype) -> np.ndarray:
    """The bits of the NaNs that mark undefined values, with either sign, and of what conversions make of them."""
    patterns, bits = np.array([SHARED_POISON, POISON], U32).repeat(2), unsigned(8 * dtype.itemsize)
    widened_bfloat16 = (patterns << 16).view(F32)
    sources = [patterns.view(F16), widened_bfloat16, patterns.view(F32), patterns.view(F64)]
    sources = [patterns.view(dtype)] if dtype.itemsize == 2 else sources  # narrowing may give an ordinary NaN
    marks = np.concatenate([source.astype(dtype) for source in sources]).view(bits)
    return np.concatenate([marks, marks | 1 << 8 * dtype.itemsize - 1])


def _keeping_marks(extreme: Function, dtype: np.dtype) -> Function:
    """An undefined value stands for any number, so a minimum or maximum must not drop it as it does other NaNs."""
    bits = unsigned(8 * dtype.itemsize)

    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result = extreme(a, b)
        for operand in (a, b):
            if np.count_nonzero(np.isnan(operand)):
                result = np.where(np.isin(operand.view(bits), _marks(dtype)), operand, result)
        return result

    return function


_ROUNDED: dict[str, tuple[Function, int]] = {  # to nearest; the other roundings are native
    "add": (np.add, 2),
    "sub": (np.subtract, 2),
    "mul": (np.multiply, 2),
    "div": (np.divide, 2),
    "rcp": (np.reciprocal, 1),
    "sqrt": (np.sqrt, 1),
    "fma": (lambda a, b, c: a * b + c, 3),  # only for 16-bit types, which compute in double
}
_OTHERS: dict[str, Function] = {
    "abs": np.abs,
    "neg": np.negative,
    "copysign": lambda sign, value: np.copysign(value, sign),
    "min": _extreme(np.minimum, np.fmin, np.bitwise_or),
    "max": _extreme(np.maximum, np.fmax, np.bitwise_and),
}
_CLASSES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ((a == 0) | (np.abs(a) >= smallest_normal(a.dtype))),
    "subnormal": lambda a: (a != 0) & (np.abs(a) < smallest_normal(a.dtype)),
}


def _then(first: Function, second: Function) -> Function:
    return lambda *values: second(first(*values))


def _operation(instruction: Instruction, dtype: np.dtype, modifiers: set[str]) -> Function:
    opcode = "fma" if instruction.opcode == "mad" else instruction.opcode
    rounding = rounding_of(modifiers)
    if opcode in _ROUNDED:
        function, arity = _ROUNDED[opcode]
        if dtype.itemsize > 2 and (rounding != "rn" or opcode == "fma"):
            return rounded(opcode, f"f{8 * dtype.itemsize}", rounding, arity)
        return function
    other = functools.partial(_OTHERS[opcode], keep_nan=True) if "NaN" in modifiers else _OTHERS[opcode]
    if "xorsign" in modifiers:
        return lambda a, b: np.where(np.signbit(a) ^ np.signbit(b), -1, 1).astype(a.dtype) * other(abs(a), abs(b))
    return other


def _arithmetic(instruction: Instruction) -> Step:
    modifiers = expect(instruction, *ROUNDINGS, "approx", "full", "ftz", "sat", "relu", "NaN", "xorsign", "abs")
    if len(instruction.types) != 1 or (instruction.opcode in ("min", "max") and len(instruction.operands) != 3):
        raise CannotRunError
    dtype = dtype_of(instruction.types[0])
    if {"approx", "full"} & modifiers:
        return _approximate(instruction, dtype, modifiers)
    function = operation = _operation(instruction, dtype, modifiers)
    if dtype.itemsize == 2:
        wide = F64 if instruction.opcode == "fma" else F32
        function = lambda *values: narrow(operation(*[value.astype(wide) for value in values]), dtype)  # noqa: E731
    function = _modified(function, modifiers)
    step = _step(instruction, function, dtype)
    if instruction.opcode not in ("min", "max"):
        return step
    strict = _step(instruction, _keeping_marks(function, dtype), dtype)
    return lambda group: step(group) if group.batch.recorder else strict(group)  # a trace is full of undefined values


def _approximate(instruction: Instruction, dtype: np.dtype, modifiers: set[str]) -> Step:
    approximation = approximate.approximation(instruction.opcode, instruction.types[0], "full" in modifiers)

    @functools.cache
    def step_for(seed: int | None) -> Step:
        function = approximation(seed)
        if dtype == F64 and "ftz" in modifiers:  # a seed for Newton's method: only the high word is computed
            function = _then(function, lambda result: (result.view(U64) >> 32 << 32).view(F64))
        return _step(instruction, _modified(function, modifiers), dtype)

    return lambda group: step_for(group.batch.run.error_seed)(group)


def _modified(function: Function, modifiers: set[str]) -> Function:
    if "ftz" in modifiers:
        unflushed = function
        function = lambda *values: flush(unflushed(*map(flush, values)))  # noqa: E731
    if "sat" in modifiers:
        function = _then(function, saturate)
    return _then(function, rectify) if "relu" in modifiers else function


def _step(instruction: Instruction, function: Function, dtype: np.dtype) -> Step:
    if instruction.types[0].endswith("x2"):
        return compute(instruction, packed(function, dtype), U32 if dtype.itemsize == 2 else U64)
    return compute(instruction, function, dtype)


def _classify(instruction: Instruction) -> Step:
    return compute(instruction, _CLASSES[expect(instruction, *_CLASSES).pop()], dtype_of(instruction.types[0]))


DECODERS: dict[str, Callable[[Instruction], Step]] = {
    **dict.fromkeys((*_ROUNDED, *_OTHERS, *approximate.FUNCTIONS, "mad"), _arithmetic),
    "testp": _classify,
}
