"""The copy engine (TMA): cp.async.bulk and cp.reduce.async.bulk, of ranges and of boxes from tensors.

A copy is made at once, in chunks of 16 bytes. Only the race check knows that it is still in flight.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from optiml.emulator import tensor_map
from optiml.emulator.access import Access, Addresses, Kind
from optiml.emulator.hazards.engines import Queue
from optiml.emulator.instructions import mbarrier
from optiml.emulator.instructions.operands import S32, U8, U16, U32, U64, Step, expect, integer_of, reader, unsigned
from optiml.emulator.instructions.transfer import ATOMICS, address_reader, atomic_loops
from optiml.emulator.load_store import load, store, update
from optiml.emulator.memory import PEER_SHIFT, host_bytes
from optiml.emulator.ptx import Address, Instruction, Operand
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Batch, Group
from optiml.emulator.tensor_map import TensorMap, element_bytes

CHUNK = 16
_BOX_ALIGNMENT = 128
_NAN_FILL = 0x7FF7
_MODIFIERS = (
    *("reduce", "async", "bulk", "tensor", "1d", "2d", "3d", "4d", "5d", "tile", "noftz", "L2::cache_hint", *ATOMICS),
    *("global", "shared::cta", "shared::cluster", "bulk_group", "mbarrier::complete_tx::bytes", "multicast::cluster"),
)


class _Copy(NamedTuple):
    """What some lanes copy. The far side is in global memory, but for copies between blocks."""

    lanes: np.ndarray  # for each chunk
    near: np.ndarray  # for each chunk, its shared address
    far: np.ndarray  # [chunk, part]; a load has a part for each element if the tensor ends within a chunk
    inside: np.ndarray  # [chunk, part]: whether it lies in the tensor
    kind: str  # of the elements
    fill: int = 0  # each 16 bits of what is loaded from outside


def swizzled(addresses: np.ndarray, row_bytes: np.ndarray | int, first_line: np.ndarray | int = 0) -> np.ndarray:
    """The number of a 128-byte line of shared memory permutes the chunks within each of its rows."""
    return addresses ^ ((addresses >> 7) - first_line) * CHUNK & row_bytes - 1


def group_step(instruction: Instruction, queue: Queue) -> Step:
    """commit_group and wait_group."""
    allowed = integer_of(instruction.operands[0]) if "wait_group" in instruction.modifiers else None

    def step(group: Group) -> None:
        if (races := group.batch.races) and allowed is None:
            races.engines.commit(queue, group.lanes)
        elif races and allowed is not None:
            races.engines.wait(queue, group.lanes, allowed)

    return step


def decode(instruction: Instruction) -> Step:
    if {"commit_group", "wait_group"} & {*instruction.modifiers}:
        return group_step(instruction, "bulk")
    if "prefetch" in instruction.modifiers:
        return lambda group: None
    modifiers = expect(instruction, *_MODIFIERS)
    target, source = instruction.operands[:2]
    stores = "bulk_group" in modifiers
    if "reduce" in modifiers and not stores:
        raise CannotRunError
    plan = (_boxes if "tensor" in modifiers else _ranges)(
        instruction, *((source, target) if stores else (target, source))
    )
    perform = _storer(instruction) if stores else _loader(instruction)

    def step(group: Group) -> None:
        for copy in plan(group):
            perform(group, copy)

    return step


def _pointer(operand: Operand) -> Callable[[Group], np.ndarray]:
    base, offset = address_reader(operand)
    return lambda group: group.batch.expand(base(group)) + offset


def _require_aligned(group: Group, instruction: Instruction, values: np.ndarray, alignment: int, what: str) -> None:
    crooked = group.lanes.mask & (values % alignment != 0)
    if crooked.any():
        thread = group.batch.who(crooked.argmax())
        text = f"{thread} starts a bulk copy whose {what} is not a multiple of {alignment} bytes"
        raise group.batch.stop("misaligned", instruction.site, text)


def _ranges(instruction: Instruction, near: Operand, far: Operand) -> Callable[[Group], Iterator[_Copy]]:
    read_near, read_far, read_size = _pointer(near), _pointer(far), reader(instruction.operands[2], U32)

    def plan(group: Group) -> Iterator[_Copy]:
        sizes = group.batch.expand(read_size(group))
        _require_aligned(group, instruction, sizes, CHUNK, "size")
        # One chunk more than fits in shared memory is enough to fault.
        counts = np.minimum(group.lanes.pick(sizes), group.batch.shared.nbytes + CHUNK).astype(np.int64) // CHUNK
        lanes = group.lanes.index.repeat(counts)
        offsets = CHUNK * (np.arange(len(lanes)) - (counts.cumsum() - counts).repeat(counts))
        if len(lanes):
            addresses = (read_far(group)[lanes] + offsets)[:, None]
            kind = instruction.types[0] if instruction.types else "u64"
            yield _Copy(lanes, read_near(group)[lanes] + offsets, addresses, np.ones(addresses.shape, bool), kind)

    return plan


def _boxes(instruction: Instruction, near: Operand, far: Operand) -> Callable[[Group], Iterator[_Copy]]:
    assert isinstance(far, Address)
    read_near, read_map, axes = _pointer(near), _pointer(far), [reader(each, S32) for each in far.coordinates]

    def plan(group: Group) -> Iterator[_Copy]:
        batch, starts, maps = group.batch, read_near(group), read_map(group)
        corners = np.array([batch.expand(read(group)) for read in axes], np.int64)
        _require_aligned(group, instruction, starts, _BOX_ALIGNMENT, "shared address")
        for address in np.unique(group.lanes.pick(maps)).tolist():
            lanes = np.flatnonzero(group.lanes.mask & (maps == address))
            tensor = _tensor_at(batch, instruction, address, len(axes))
            first_bytes = np.where(maps == address, corners[0] * tensor.strides[0], 0)
            _require_aligned(group, instruction, first_bytes, CHUNK, "innermost coordinate")
            yield _box(tensor, lanes, starts[lanes], corners[:, lanes], "bulk_group" in instruction.modifiers)

    return plan


def _tensor_at(batch: Batch, instruction: Instruction, address: int, rank: int) -> TensorMap:
    buffer = batch.memory.find(address)
    is_there = buffer is not None and buffer is batch.memory.find(address + tensor_map.MAP_BYTES - 1)
    tensor = tensor_map.decode(host_bytes(address, tensor_map.MAP_BYTES).tobytes()) if is_there else None
    if tensor is None or len(tensor.box) != rank:
        text = (
            f"a bulk copy needs a tensor map of rank {rank} from cuTensorMapEncodeTiled, in a __grid_constant__ "
            "parameter, or in constant or global memory"
        )
        raise batch.stop("out_of_bounds", instruction.site, text)
    if tensor.kind == "tf32" or tensor.swizzle_bytes > tensor.box[0] * tensor.strides[0]:
        raise CannotRunError("The emulator cannot run tensor maps of tf32, or with rows narrower than their swizzle.")
    return tensor


def _box(tensor: TensorMap, lanes: np.ndarray, starts: np.ndarray, corners: np.ndarray, stores: bool) -> _Copy:
    """`corners` are [axis, lane]. A store runs past a row that ends within a chunk, as on the hardware."""
    per_chunk = CHUNK // tensor.strides[0]
    steps = (per_chunk if stores or tensor.sizes[0] % per_chunk == 0 else 1, *tensor.steps[1:])
    far, inside = np.full(len(lanes), tensor.address), np.ones(len(lanes), bool)
    for axis in reversed(range(len(steps))):
        positions = corners[axis, :, None] + np.arange(0, tensor.box[axis], steps[axis])
        far = far.reshape(len(lanes), -1, 1) + (positions * tensor.strides[axis])[:, None]
        inside = inside.reshape(len(lanes), -1, 1) & ((positions >= 0) & (positions < tensor.sizes[axis]))[:, None]
    parts = per_chunk // steps[0]
    chunks = far.size // parts // len(lanes)
    near = swizzled(starts[:, None] + CHUNK * np.arange(chunks), tensor.swizzle_bytes).reshape(-1)
    fill = _NAN_FILL if tensor.fills_with_nan else 0
    return _Copy(lanes.repeat(chunks), near, far.reshape(-1, parts), inside.reshape(-1, parts), tensor.kind, fill)


def _far_side(instruction: Instruction, copy: _Copy, kind: Kind) -> tuple[Access, Addresses]:
    """The parts that lie in the tensor."""
    parts, size = copy.far.shape[1], element_bytes(copy.kind)
    dtype = U64 if parts == 1 and kind != "update" else unsigned(8 * size)
    space = "global" if "global" in instruction.modifiers else "shared"
    access = Access(instruction, kind, space, dtype, CHUNK // parts // dtype.itemsize, kind == "update", bulk=True)
    return access, Addresses(copy.lanes[copy.inside.nonzero()[0]], copy.far[copy.inside])


def _loader(instruction: Instruction) -> Callable[[Group, _Copy], None]:
    barrier, *rest = instruction.operands[2 if "tensor" in instruction.modifiers else 3 :]
    read_barrier = _pointer(barrier)
    read_ranks = reader(rest[0], U16) if "multicast::cluster" in instruction.modifiers else None
    writing, counting = (
        Access(instruction, "write", "shared", U64, 2, bulk=True),
        Access(instruction, "read", "shared", U64),
    )

    def arrive(batch: Batch, lanes: np.ndarray, near: np.ndarray, barriers: np.ndarray, chunks: np.ndarray) -> None:
        _, first, which = np.unique(lanes, return_index=True, return_inverse=True)
        place = mbarrier.locate(batch, counting, Addresses(lanes[first], barriers[first]))
        offsets, agents = place.offsets, place.agents
        store(batch, writing, Addresses(lanes, near, None if agents is None else agents[which]), 0, chunks)
        for offset, _, chosen in mbarrier.each_mbarrier(batch, instruction, lanes[first], offsets):
            mbarrier.deliver(batch, offset, CHUNK * int(chosen[which].sum()))

    def perform(group: Group, copy: _Copy) -> None:
        batch, chunks = group.batch, np.full((len(copy.lanes), CHUNK // 2), copy.fill, U16).view(U64)
        if copy.inside.any():
            values = load(batch, *_far_side(instruction, copy, "read"))
            chunks.view(U8).reshape(*copy.far.shape, -1)[copy.inside] = values.view(U8).reshape(len(values), -1)
        if batch.recorder:
            return
        barriers = read_barrier(group)[copy.lanes]
        if read_ranks is None:
            arrive(batch, copy.lanes, copy.near, barriers, chunks)
            return
        ranks, within = batch.expand(read_ranks(group))[copy.lanes], (1 << PEER_SHIFT) - 1
        for rank in range(int(ranks.max()).bit_length()):
            if (to := ranks >> rank & 1 != 0).any():
                peer = rank + 1 << PEER_SHIFT if batch.launch.cluster_blocks + rank > 1 else 0
                arrive(batch, copy.lanes[to], copy.near[to] & within | peer, barriers[to] & within | peer, chunks[to])

    return perform


def _storer(instruction: Instruction) -> Callable[[Group, _Copy], None]:
    operation = next((name for name in instruction.modifiers if name in ATOMICS), None)
    reading = Access(instruction, "read", "shared", U64, 2, bulk=True)

    def perform(group: Group, copy: _Copy) -> None:
        batch = group.batch
        agents = batch.races.engines.agents("bulk", copy.lanes >> 5) if batch.races else None
        chunks = load(batch, reading, Addresses(copy.lanes, copy.near, agents))
        if not copy.inside.any():
            return
        access, addresses = _far_side(instruction, copy, "update" if operation else "write")
        values = chunks.view(access.dtype)[copy.inside[:, 0]]
        if operation is None:
            store(batch, access, addresses, 0, values)
            return
        loop, steps = atomic_loops(operation, copy.kind)[1], np.arange(access.count) * access.dtype.itemsize

        def apply(_: object, pointers: np.ndarray, positions: np.ndarray) -> np.ndarray:
            return loop(pointers[:, None] + steps, values[positions], values[positions])

        update(batch, access, addresses, 0, apply)

    return perform
