"""wgmma: a warpgroup multiplies matrices in shared memory, each of its four warps for 16 rows of the result.

The product is made at once. Only the race check knows that it is still in flight.
"""

import functools

import numpy as np

from optiml.emulator.access import Access, Addresses
from optiml.emulator.flow import Graph
from optiml.emulator.instructions.bulk import CHUNK, group_step, swizzled
from optiml.emulator.instructions.fragments import layout
from optiml.emulator.instructions.operands import BOOL, S64, U64, Reader, Step, expect, integer_of, reader
from optiml.emulator.instructions.tensor import converge, element_of, matrix_reader, shape_of, sum_writer, widened
from optiml.emulator.load_store import load
from optiml.emulator.ptx import Instruction, Operand, Vector
from optiml.emulator.state import Group

_ROW_BYTES = np.array([CHUNK, 128, 64, 32])  # by a descriptor's swizzle mode
_FLOAT8_SUM_BITS = 13


def decode(instruction: Instruction) -> Step:
    if "fence" in instruction.modifiers:
        return lambda group: converge(group, instruction)
    return _multiply(instruction) if "mma_async" in instruction.modifiers else group_step(instruction, "wgmma")


@functools.lru_cache(maxsize=256)
def accumulators(graph: Graph) -> set[int]:
    """The registers that wgmma writes, and their copies."""
    stack = [slot for each in graph.function.body.instructions if each.opcode == "wgmma" for slot in each.writes]
    found = set(stack)
    while stack:
        copies = {slot for user in graph.users.get(stack.pop(), ()) if user.opcode == "mov" for slot in user.writes}
        stack += copies - found
        found |= copies
    return found


def _multiply(instruction: Instruction) -> Step:
    m, n, k = shape_of(instruction)
    expect(instruction, "mma_async", "sync", "aligned", f"m{m}n{n}k{k}", "satfinite")
    (d_kind, a_kind, b_kind), (d, a, b, accumulates, *rest) = instruction.types, instruction.operands
    options, bits = [integer_of(each) for each in rest], 8 * element_of(a_kind).itemsize
    sign, transposed = np.prod(options[:2]), options[2:] or [0, 0]
    if isinstance(a, Vector):
        left = _active_warps(matrix_reader(a, a_kind, layout("a", 16, n, k, bits), 16))
    else:
        left = _own_rows(_shared_matrix(instruction, a, a_kind, m, bool(transposed[0])))
    right, positions = _shared_matrix(instruction, b, b_kind, n, bool(transposed[-1])), layout("c", 16, n, k, bits)
    read_sums, keeps = matrix_reader(d, d_kind, positions, 16), reader(accumulates, BOOL)
    write = sum_writer(instruction, positions, *[_FLOAT8_SUM_BITS] if a_kind.startswith("e") else [])

    def step(group: Group) -> None:
        if group.batch.recorder:
            return
        converge(group, instruction)
        warps, sums = group.lanes.warps, read_sums(group)
        kept = group.batch.expand(keeps(group))[32 * warps, None, None]
        sums[warps] = sign * left(group) @ right(group).swapaxes(1, 2) + np.where(kept, sums[warps], 0)
        write(group, sums)

    return step


def _active_warps(read: Reader) -> Reader:
    return lambda group: read(group)[group.lanes.warps]


def _own_rows(read: Reader) -> Reader:
    def rows(group: Group) -> np.ndarray:
        quarters, matrices = group.batch.thread_of[32 * group.lanes.warps] // 32 % 4, read(group)
        return matrices.reshape(len(matrices), 4, 16, -1)[np.arange(len(matrices)), quarters]

    return rows


def _shared_matrix(instruction: Instruction, operand: Operand, kind: str, rows: int, transposed: bool) -> Reader:
    """For each active warp, the matrix that its descriptor names, as [row of A or column of B, k]."""
    read, access = reader(operand, S64), Access(instruction, "read", "shared", U64, 2, bulk=True)

    def matrices(group: Group) -> np.ndarray:
        batch, lanes = group.batch, 32 * group.lanes.warps
        descriptors, warpgroups = batch.expand(read(group))[lanes], lanes - batch.thread_of[lanes] % 128
        is_new = np.append(True, (np.diff(descriptors) != 0) | (np.diff(warpgroups) != 0))
        addresses = _chunk_addresses(descriptors[is_new, None, None], rows, transposed)
        readers = lanes[is_new].repeat(addresses[0].size)
        agents = batch.races.engines.agents("wgmma", readers >> 5) if batch.races else None
        elements = load(batch, access, Addresses(readers, addresses.reshape(-1), agents)).view(element_of(kind))
        values = widened(elements, kind).reshape(*addresses.shape[:2], -1)[is_new.cumsum() - 1]
        return values.swapaxes(1, 2) if transposed else values

    return matrices


def _chunk_addresses(descriptors: np.ndarray, rows: int, transposed: bool) -> np.ndarray:
    """As [descriptor, row, chunk along k], or if transposed as [descriptor, k, chunk along the rows]."""
    start, leading, stride = (CHUNK * (descriptors >> shift & 0x3FFF) for shift in (0, 16, 32))
    row_bytes = _ROW_BYTES[descriptors >> 62 & 3]
    is_plain, per_row = row_bytes == CHUNK, row_bytes // CHUNK
    line, chunk = np.ogrid[:16, : rows // 8] if transposed else np.ogrid[:rows, :2]
    if transposed:  # without a swizzle, the two offsets change places
        leading, stride = np.where(is_plain, stride, leading), np.where(is_plain, leading, stride)
    offsets = line % 8 * row_bytes + line // 8 * stride + chunk % per_row * CHUNK + chunk // per_row * leading
    return swizzled(start + offsets, row_bytes, first_line=descriptors >> 49 & 7)
