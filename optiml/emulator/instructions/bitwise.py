"""Logic, shifts, bit fields and byte permutation."""

from collections.abc import Callable

import numpy as np

from optiml.emulator.instructions.operands import (
    F64,
    S32,
    U8,
    U32,
    U64,
    Function,
    Step,
    compute,
    constant,
    dtype_of,
    expect,
    unsigned,
)
from optiml.emulator.ptx import Immediate, Instruction
from optiml.emulator.results import CannotRunError

_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], U8)
_PERMUTATIONS = {  # prmt's modes, as the selector that each value of c stands for
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def bit_length(a: np.ndarray) -> np.ndarray:
    """Of unsigned values."""
    if a.itemsize == 8:
        high = (a >> 32).astype(U32)
        return np.where(high != 0, 32 + bit_length(high), bit_length(a.astype(U32)))
    return np.frexp(a.astype(F64))[1].view(U32)


def _ones(length: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return ~(~np.zeros(1, dtype) << length.astype(dtype))  # numpy, like PTX, shifts everything out


def _extract(a: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    bits = 8 * a.itemsize
    start, length = start & 255, length & 255
    mask = _ones(np.minimum(length, bits), a.dtype)
    field = a >> np.minimum(start, bits).astype(a.dtype) & mask
    if a.dtype.kind == "u":
        return field
    negative = (a >> np.minimum(start + length - 1, bits - 1).astype(a.dtype) & 1 != 0) & (length != 0)
    return np.where(negative, field | ~mask, field)


def _insert(field: np.ndarray, base: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    start = (start & 255).astype(base.dtype)
    mask = _ones(length & 255, base.dtype) << start
    return base & ~mask | field << start & mask


def _find_set_bit(mask: np.ndarray, base: np.ndarray, offset: np.ndarray) -> np.ndarray:
    positions, base, offset = np.arange(32, dtype=S32), base.view(S32)[:, None], offset.view(S32)[:, None]
    ahead = np.where(offset > 0, positions >= base, np.where(offset < 0, positions <= base, positions == base))
    found = (mask.view(S32)[:, None] >> positions & 1 != 0) & ahead
    rank = np.where(offset < 0, found[:, ::-1].cumsum(axis=1)[:, ::-1], found.cumsum(axis=1))
    hit = found & (rank == np.maximum(np.abs(offset), 1))
    return np.where(hit.any(axis=1), hit.argmax(axis=1), -1).astype(S32)


_PLAIN: dict[str, Function] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "cnot": lambda a: (a == 0).astype(a.dtype),
    "popc": lambda a: np.bitwise_count(a).astype(U32),
    "clz": lambda a: 8 * a.itemsize - bit_length(a),
    "brev": lambda a: _REVERSED_BYTES[np.ascontiguousarray(a).view(U8)].view(a.dtype).byteswap(),
    "fns": _find_set_bit,
}


def _plain(instruction: Instruction) -> Step:
    expect(instruction)
    return compute(instruction, _PLAIN[instruction.opcode], dtype_of(instruction.types[0]))


def _shift(instruction: Instruction) -> Step:
    dtype = dtype_of(instruction.types[0])
    shift = np.left_shift if instruction.opcode == "shl" else np.right_shift
    if dtype.itemsize == 4 or isinstance(instruction.operands[2], Immediate):
        return compute(instruction, shift, dtype)
    return compute(instruction, lambda a, amount: shift(a, np.minimum(amount, 64).astype(dtype)), dtype, U32)


def _amount(instruction: Instruction) -> Function:
    """How .clamp and .wrap bring a bit count into range."""
    return (lambda n: np.minimum(n, 32)) if "clamp" in instruction.modifiers else (lambda n: n & 31)


def _joined(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return high.astype(U64) << 32 | low


def _funnel_shift(instruction: Instruction) -> Step:
    amount = _amount(instruction)
    if "l" in expect(instruction, "l", "r", "clamp", "wrap"):
        return compute(instruction, lambda a, b, n: (_joined(a, b) << amount(n) >> 32).astype(U32), U32)
    return compute(instruction, lambda a, b, n: (_joined(a, b) >> amount(n)).astype(U32), U32)


def _bit_mask(instruction: Instruction) -> Step:
    amount = _amount(instruction)
    return compute(instruction, lambda start, length: _ones(amount(length), U32) << amount(start), U32)


def _extend(instruction: Instruction) -> Step:
    amount, zero = _amount(instruction), np.zeros(1, U32)
    return compute(instruction, lambda a, n: _extract(a, zero, amount(n)), dtype_of(instruction.types[0]), U32)


def _find_top_bit(instruction: Instruction) -> Step:
    dtype, as_shift = dtype_of(instruction.types[0]), bool(expect(instruction, "shiftamt"))
    bits = 8 * dtype.itemsize

    def function(a: np.ndarray) -> np.ndarray:
        length = bit_length(np.where(a < 0, ~a, a).view(unsigned(bits)))
        return np.where(as_shift & (length != 0), bits - length, length - 1)

    return compute(instruction, function, dtype)


def _lookup_logic(instruction: Instruction) -> Step:
    table = instruction.operands[-1]
    if expect(instruction) or not isinstance(table, Immediate):
        raise CannotRunError
    rows = [row for row in range(8) if constant(table.text, U32)[0] >> row & 1]

    def function(a: np.ndarray, b: np.ndarray, c: np.ndarray, _: np.ndarray) -> np.ndarray:
        result, inputs = np.zeros(1, U32), ((~a, a), (~b, b), (~c, c))
        for row in rows:
            result = result | inputs[0][row >> 2] & inputs[1][row >> 1 & 1] & inputs[2][row & 1]
        return result

    return compute(instruction, function, U32)


def _permute_bytes(a: np.ndarray, b: np.ndarray, selector: np.ndarray) -> np.ndarray:
    both, result = _joined(a, b), np.zeros(1, U32)
    for at in range(4):
        code = selector >> 4 * at
        byte = (both >> ((code & 7) << 3)).astype(U32) & 255
        if (code & 8).any():
            byte = np.where(code & 8, (byte >> 7) * 255, byte)
        result = result | byte << 8 * at
    return result


def _permute(instruction: Instruction) -> Step:
    if expect(instruction, *_PERMUTATIONS):
        selectors = np.array(_PERMUTATIONS[instruction.modifiers[0]], U32)
        return compute(instruction, lambda a, b, c: _permute_bytes(a, b, selectors[c & 3]), U32)
    return compute(instruction, _permute_bytes, U32)


DECODERS: dict[str, Callable[[Instruction], Step]] = {
    **dict.fromkeys(_PLAIN, _plain),
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "bmsk": _bit_mask,
    "szext": _extend,
    "bfind": _find_top_bit,
    "bfe": lambda instruction: compute(instruction, _extract, dtype_of(instruction.types[0]), U32),
    "bfi": lambda instruction: compute(instruction, _insert, *[dtype_of(instruction.types[0])] * 2, U32),
    "lop3": _lookup_logic,
    "prmt": _permute,
}
