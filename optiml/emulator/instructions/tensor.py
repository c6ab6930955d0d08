"""Tensor-core instructions: mma, wmma, and the loads and stores of their fragments."""

import re
from collections.abc import Callable

import numpy as np

from optiml.emulator.access import Access, Addresses
from optiml.emulator.instructions.fragments import layout, wmma_layout
from optiml.emulator.instructions.operands import (
    F32,
    F64,
    S32,
    S64,
    U16,
    U32,
    U64,
    Reader,
    Step,
    dtype_of,
    expect,
    items,
    reader,
    unsigned,
    writer,
)
from optiml.emulator.instructions.transfer import address_reader, columns, space_of
from optiml.emulator.load_store import load, store
from optiml.emulator.ptx import Instruction, Operand
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Group

_PLAIN = ("sync", "aligned", "shared", "shared::cta", "global", "row", "col")


def shape_of(instruction: Instruction) -> tuple[int, int, int]:
    found = re.search(r"m(\d+)n(\d+)k(\d+)", instruction.name)
    if found is None:
        raise CannotRunError
    return int(found[1]), int(found[2]), int(found[3])


def element_of(kind: str) -> np.dtype:
    return F32 if kind == "tf32" else dtype_of(kind)


def converge(group: Group, instruction: Instruction) -> None:
    batch, lanes = group.batch, group.lanes
    if not lanes.full and lanes.count != 32 * np.count_nonzero(lanes.bits) and not batch.recorder:
        lane = (lanes.mask & (lanes.bits != 0xFFFFFFFF).repeat(32)).argmax()
        text = f"{batch.who(lane)} executes {instruction.opcode} without the rest of its warp, and all 32 lanes must"
        raise batch.stop("barrier", instruction.site, text)
    if batch.races:
        batch.races.ordering.sync_warps(lanes)


def _fragment_reader(operand: Operand, dtype: np.dtype) -> Reader:
    """The elements in a list of registers, as a row for each warp."""
    readers = [reader(item, U64 if dtype == F64 else U32) for item in items(operand)]

    def read(group: Group) -> np.ndarray:
        rows = columns([each(group) for each in readers])
        rows = rows.repeat(group.batch.size, axis=0) if len(rows) == 1 else rows
        return rows.view(dtype).reshape(group.batch.size // 32, -1)

    return read


def _fragment_writer(operand: Operand, dtype: np.dtype) -> Callable[[Group, np.ndarray], None]:
    word = U64 if dtype == F64 else U32
    writers = [writer(item, word) for item in items(operand)]

    def write(group: Group, elements: np.ndarray) -> None:
        registers = np.ascontiguousarray(elements).view(word).reshape(-1, len(writers)).T.copy()
        for each, register in zip(writers, registers, strict=True):
            each(group, register)

    return write


def matrix_reader(operand: Operand, kind: str, positions: np.ndarray, rows: int) -> Reader:
    read, holders = _fragment_reader(operand, element_of(kind)), np.unique(positions, return_index=True)[1]

    def matrix(group: Group) -> np.ndarray:
        values = read(group).take(holders, axis=1)
        return widened(values, kind).reshape(len(values), rows, -1)

    return matrix


def widened(elements: np.ndarray, kind: str) -> np.ndarray:
    return ((elements.view(U32) & 0xFFFFE000).view(F32) if kind == "tf32" else elements).astype(F64)


def sum_writer(
    instruction: Instruction, positions: np.ndarray, kept_bits: int = 23
) -> Callable[[Group, np.ndarray], None]:
    """Writes each warp's matrix of exact sums. Tensor cores truncate those in float32, to `kept_bits` of fraction."""
    result, clamps = element_of(instruction.types[0]), "satfinite" in instruction.modifiers
    write, kept = _fragment_writer(instruction.operands[0], result), np.int64(-1 << 52 - kept_bits)

    def write_sums(group: Group, sums: np.ndarray) -> None:
        d = sums.reshape(len(sums), -1).take(positions.reshape(-1), axis=1)
        if result == S32:
            d = (d.clip(-(2**31), 2**31 - 1) if clamps else d).astype(S64)
        write(group, ((d.view(S64) & kept).view(F64) if result == F32 else d).astype(result))

    return write_sums


def _product(instruction: Instruction, kinds: tuple[str, ...], layouts: Callable[[str, str], np.ndarray]) -> Step:
    """d = a * b + c, with the sum made in double precision."""
    m, _, k = shape_of(instruction)
    write = sum_writer(instruction, layouts("c", kinds[0]))
    a, b, c = (
        matrix_reader(operand, kind, layouts(name, kind), rows)
        for operand, kind, name, rows in zip(instruction.operands[1:], kinds[1:], "abc", (m, k, m), strict=True)
    )

    def step(group: Group) -> None:
        converge(group, instruction)
        write(group, a(group) @ b(group) + c(group))

    return step


def _mma(instruction: Instruction) -> Step:
    m, n, k = shape_of(instruction)
    expect(instruction, *_PLAIN, f"m{m}n{n}k{k}", "satfinite", "rn")
    kinds = instruction.types
    if len(kinds) != 4 or (k == 4 and kinds[1] == "f16"):
        raise CannotRunError
    return _product(instruction, kinds, lambda name, kind: layout(name, m, n, k, 8 * element_of(kind).itemsize))


def _wmma(instruction: Instruction) -> Step:
    m, n, k = shape_of(instruction)
    modifiers = expect(instruction, *_PLAIN, f"m{m}n{n}k{k}", "load", "store", "mma", *"abcd", "satfinite", "rn")
    if "mma" not in modifiers:
        return _wmma_transfer(instruction)
    kinds = instruction.types
    kinds = (kinds[0], "f16", "f16", kinds[1]) if len(kinds) == 2 else kinds
    return _product(instruction, kinds, lambda name, kind: wmma_layout(name, m, n, k, kind))


def _wmma_transfer(instruction: Instruction) -> Step:
    (m, n, k), kind, loads = shape_of(instruction), instruction.types[0], "load" in instruction.modifiers
    matrix = instruction.modifiers[1].replace("d", "c")
    height, width = {"a": (m, k), "b": (k, n), "c": (m, n)}[matrix]
    positions = wmma_layout(matrix, m, n, k, kind)
    distinct = height * width // 32
    major, minor = np.divmod(positions[:, :distinct], width)
    if "col" in instruction.modifiers:
        major, minor, width = minor, major, height
    element = unsigned(8 * element_of(kind).itemsize)
    # Neighbours in memory move together, as they do on the hardware.
    neighbours = (major[0] == major[0, 0]) & (minor[0] == minor[0, 0] + np.arange(distinct))
    run = min(int(np.append(neighbours, False).argmin()), max(4 // element.itemsize, 2))
    access = Access(instruction, "read" if loads else "write", space_of(instruction), element, run)
    registers, address = instruction.operands[:2] if loads else instruction.operands[1::-1]
    base, offset = address_reader(address)
    stride = reader(instruction.operands[2], S32) if len(instruction.operands) > 2 else lambda _: np.array([width])
    held = F64 if kind == "f64" else element
    write, read = _fragment_writer(registers, held), _fragment_reader(registers, held)

    def step(group: Group) -> None:
        converge(group, instruction)
        batch, lanes = group.batch, group.lanes
        start, pitch, lane = lanes.pick(base(group)), lanes.pick(stride(group)), lanes.index & 31
        _check_alignment(group, instruction, start + offset, pitch * element.itemsize)
        addresses = [
            Addresses(lanes.index, start + (major[lane, at] * pitch + minor[lane, at]) * element.itemsize)
            for at in range(0, distinct, run)
        ]
        if loads:
            parts = [load(batch, access, each, offset).reshape(-1, run) for each in addresses]
            values = np.concatenate([np.broadcast_to(part, (lanes.count, run)) for part in parts], axis=1)
            write(group, lanes.spread(np.tile(values, positions.shape[1] // distinct)))
        else:
            values = lanes.pick(read(group).view(element).reshape(batch.size, -1))
            for at, each in enumerate(addresses):
                store(batch, access, each, offset, values[:, at * run : (at + 1) * run] if run > 1 else values[:, at])
        converge(group, instruction)

    return step


def _check_alignment(group: Group, instruction: Instruction, start: np.ndarray, pitch_bytes: np.ndarray) -> None:
    """CUDA asks for a start on 32 bytes, but the hardware needs only what ldmatrix does, and only where it is used."""
    uses_ldmatrix = space_of(instruction) == "shared" and instruction.modifiers[1] in "ab"
    crooked = (start | pitch_bytes) % 16 != 0
    if uses_ldmatrix and instruction.types[0] in ("f16", "bf16") and crooked.any() and not group.batch.recorder:
        text = (
            f"{group.batch.who(group.lanes.index[crooked.argmax()])} loads a wmma fragment whose start or leading "
            "dimension is not a multiple of 16 bytes"
        )
        raise group.batch.stop("misaligned", instruction.site, text)


def _transposed(tiles: np.ndarray) -> np.ndarray:
    """8 x 8 tiles of 16-bit elements, given as rows of four words."""
    return np.ascontiguousarray(np.ascontiguousarray(tiles).view(U16).swapaxes(-1, -2)).view(U32)


def _matrix_transfer(instruction: Instruction) -> Step:
    """ldmatrix and stmatrix: each of the first lanes names one row of 16 bytes."""
    transposes = "trans" in expect(instruction, *_PLAIN, "m8n8", "x1", "x2", "x4", "trans")
    loads = instruction.opcode == "ldmatrix"
    registers, address = instruction.operands if loads else instruction.operands[::-1]
    count, (base, offset) = len(items(registers)), address_reader(address)
    access = Access(instruction, "read" if loads else "write", space_of(instruction), U32, 4)
    write, read = _fragment_writer(registers, U32), _fragment_reader(registers, U32)

    def step(group: Group) -> None:
        converge(group, instruction)
        batch, warps = group.batch, group.lanes.warps
        lanes = (warps[:, None] * 32 + np.arange(8 * count)).reshape(-1)
        addresses = Addresses(lanes, batch.expand(base(group)).take(lanes))
        if loads:
            tiles = np.zeros((batch.size // 32, count, 8, 4), U32)
            rows = load(batch, access, addresses, offset)
            tiles[warps] = rows.reshape(-1, count, 8, 4) if len(rows) > 1 else rows
            write(group, (_transposed(tiles) if transposes else tiles).transpose(0, 2, 3, 1))
        else:
            tiles = read(group)[warps].reshape(-1, 8, 4, count).transpose(0, 3, 1, 2)
            store(batch, access, addresses, offset, (_transposed(tiles) if transposes else tiles).reshape(-1, 4))
        converge(group, instruction)

    return step


def _move_matrix(instruction: Instruction) -> Step:
    write, read = _fragment_writer(instruction.operands[0], U32), _fragment_reader(instruction.operands[1], U32)

    def step(group: Group) -> None:
        converge(group, instruction)
        write(group, _transposed(read(group).reshape(-1, 8, 4)))

    return step


DECODERS: dict[str, Callable[[Instruction], Step]] = {
    "mma": _mma,
    "wmma": _wmma,
    "ldmatrix": _matrix_transfer,
    "stmatrix": _matrix_transfer,
    "movmatrix": _move_matrix,
}
