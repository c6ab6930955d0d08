"""Integer arithmetic."""

from collections.abc import Callable

import numpy as np

from optiml.emulator.instructions.operands import (
    S32,
    S64,
    U32,
    U64,
    Function,
    Step,
    compute,
    dtype_of,
    expect,
    packed,
    reader,
    unsigned,
    writer,
)
from optiml.emulator.ptx import CARRY, Immediate, Instruction, Register
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Group


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Rounds towards zero, where numpy rounds down."""
    if a.dtype.kind == "u" or (a[a.argmin()] >= 0 and b[b.argmin()] >= 0):
        return a // b
    return (a - np.fmod(a, b)) // b


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    quotient = _divide(a, b)
    return quotient if np.count_nonzero(b) == b.size else np.where(b == 0, ~b, quotient)  # x / 0 is all ones on a GPU


def _remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a - _divide(a, b) * b  # numpy vectorises division by a constant, but not the remainder


_PLAIN: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "div": _quotient,
    "rem": _remainder,
    "abs": np.abs,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
}


def _saturate(wide: np.ndarray) -> np.ndarray:
    return wide.clip(-(2**31), 2**31 - 1).astype(S32)


def _plain(instruction: Instruction) -> Step:
    if "cc" in instruction.modifiers:
        return _with_carry(instruction)
    modifiers = expect(instruction, "sat", "relu")
    kind, operation = instruction.types[0], _PLAIN[instruction.opcode]
    dtype = dtype_of(kind)
    function = operation
    if "sat" in modifiers:
        function = lambda a, b: _saturate(operation(a.astype(S64), b))  # noqa: E731
    elif "relu" in modifiers:
        function = lambda a, b: np.maximum(operation(a, b), 0)  # noqa: E731
    if kind.endswith("x2"):
        return compute(instruction, packed(function, dtype), U32)
    return compute(instruction, function, dtype)


def _high_64(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    x, y = a.view(U64), b.view(U64)
    x_low, x_high, y_low, y_high = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + ((middle & 0xFFFFFFFF) + x_low * y_high >> 32)
    return high.view(S64) - (a >> 63 & b) - (b >> 63 & a) if a.dtype.kind == "i" else high


def _product(instruction: Instruction) -> tuple[Function, np.dtype]:
    """The chosen part of a * b, and its type."""
    dtype, modifiers = dtype_of(instruction.types[0]), instruction.modifiers
    bits = 8 * dtype.itemsize
    if instruction.opcode.endswith("24"):
        shift = 16 if "hi" in modifiers else 0
        return lambda a, b: ((a << 8 >> 8).astype(S64) * (b << 8 >> 8) >> shift).astype(dtype), dtype
    if "lo" in modifiers:
        return np.multiply, dtype
    if bits == 64:
        return _high_64, dtype
    wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
    if "wide" in modifiers:
        return lambda a, b: a.astype(wide) * b.astype(wide), wide
    return lambda a, b: (a.astype(wide) * b.astype(wide) >> bits).astype(dtype), dtype


def _multiply(instruction: Instruction) -> Step:
    expect(instruction, "lo", "hi", "wide")
    return compute(instruction, _product(instruction)[0], dtype_of(instruction.types[0]))


def _multiply_add(instruction: Instruction) -> Step:
    if "cc" in instruction.modifiers:
        return _with_carry(instruction)
    (product, result), dtype = _product(instruction), dtype_of(instruction.types[0])
    if "sat" in expect(instruction, "lo", "hi", "wide", "sat"):
        return compute(instruction, lambda a, b, c: _saturate(product(a, b).astype(S64) + c), dtype)
    return compute(instruction, lambda a, b, c: product(a, b) + c, dtype, dtype, result)


def _with_carry(instruction: Instruction) -> Step:
    carries_out = "cc" in expect(instruction, "cc", "lo", "hi")
    opcode, dtype = instruction.opcode, dtype_of(instruction.types[0])
    bits = unsigned(8 * dtype.itemsize)
    sources, write = (
        [reader(source, dtype) for source in instruction.operands[1:]],
        writer(instruction.operands[0], bits),
    )
    product = _product(instruction)[0] if opcode.startswith("mad") else None

    def step(group: Group) -> None:
        values = [read(group) for read in sources]
        a, b = (product(*values[:2]) if product else values[0]).view(bits), values[-1].view(bits)
        carry = group.registers[CARRY] if opcode.endswith("c") else np.zeros(1, bool)
        result = a - b - carry if opcode.startswith("sub") else a + b + carry
        write(group, result)
        if carries_out:
            wrapped = (a < b) | carry & (a == b) if opcode.startswith("sub") else (result < a) | carry & (result == a)
            group.registers[CARRY] = wrapped

    return step


def _dot(instruction: Instruction) -> Step:
    """dp4a and dp2a."""
    a_kind, b_kind = (dtype_of(kind).kind for kind in instruction.types)
    terms = 4 if instruction.opcode == "dp4a" else 2
    first = 2 if "hi" in expect(instruction, "lo", "hi") else 0

    def function(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        left = np.ascontiguousarray(a).view(f"{a_kind}{4 // terms}").reshape(-1, terms).astype(S32)
        right = np.ascontiguousarray(b).view(f"{b_kind}1").reshape(-1, 4)[:, first : first + terms]
        return sum((left * right).T, c)

    return compute(instruction, function, S32)


def _packed_distance(instruction: Instruction) -> Step:
    """vabsdiff2 and vabsdiff4: the distances between halves or bytes, or with .add their sum and the third operand."""
    modifiers, size = expect(instruction, "add", "sat"), 4 // int(instruction.opcode[-1])
    result, *sources = (np.dtype(f"{dtype_of(kind).kind}{size}") for kind in instruction.types)

    def function(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        left, right = (
            np.ascontiguousarray(x).view(t).reshape(len(x), -1) for x, t in zip((a, b), sources, strict=True)
        )
        distances = np.abs(left.astype(S32) - right)
        if "add" in modifiers:
            return distances.sum(axis=1, dtype=S32) + c
        distances = np.minimum(distances, np.iinfo(result).max) if "sat" in modifiers else distances
        return distances.astype(result).view(S32)[:, 0]

    if not all(isinstance(operand, Register | Immediate) for operand in instruction.operands):  # it selects bytes
        raise CannotRunError
    return compute(instruction, function, S32)


DECODERS: dict[str, Callable[[Instruction], Step]] = {
    **dict.fromkeys(_PLAIN, _plain),
    **dict.fromkeys(("mul", "mul24"), _multiply),
    **dict.fromkeys(("mad", "mad24"), _multiply_add),
    **dict.fromkeys(("addc", "subc", "madc"), _with_carry),
    **dict.fromkeys(("dp4a", "dp2a"), _dot),
    **dict.fromkeys(("vabsdiff2", "vabsdiff4"), _packed_distance),
}
