"""mbarrier: a barrier in shared memory that counts arrivals, and the bytes of asynchronous copies.

In a trace every wait succeeds at once, because producers and consumers skip through their loops each on their own.
"""

from collections.abc import Callable, Iterator

import numpy as np

from optiml.emulator.access import Access, Addresses, Place
from optiml.emulator.flow import is_mbarrier_wait
from optiml.emulator.instructions.operands import BOOL, U32, U64, Step, expect, reader, writer
from optiml.emulator.instructions.transfer import lanes_addresses, space_of
from optiml.emulator.load_store import locate_shared, store
from optiml.emulator.ptx import Address, Instruction
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Batch, Group, Mbarrier

_QUALIFIERS = ("shared", "shared::cta", "shared::cluster", "cta", "cluster", "acquire", "release", "relaxed")
_ONE = np.ones(1, U32)


def decode(instruction: Instruction) -> Step:
    action = instruction.modifiers[0]
    if is_mbarrier_wait(instruction):
        return _wait(instruction)
    if action not in _DECODERS:
        raise CannotRunError
    step = _DECODERS[action](instruction)
    return lambda group: None if group.batch.recorder else step(group)


def locate(batch: Batch, access: Access, addresses: Addresses, offset: int = 0) -> Place:
    """Using an mbarrier counts as reading it, so that it races with its initialisation and with nothing else.

    Where a copy will signal it, the place has the mbarrier's agent for each lane.
    """
    place = locate_shared(batch, access, addresses, offset)
    if races := batch.races:
        if access.instruction.opcode == "cp":
            distinct, which = np.unique(place.offsets, return_inverse=True)
            place.agents = np.array([races.engines.mbarrier_agent(each) for each in distinct.tolist()])[which]
        races.read(access, place)
    return place


def each_mbarrier(
    batch: Batch, instruction: Instruction, lanes: np.ndarray, offsets: np.ndarray
) -> Iterator[tuple[int, Mbarrier, np.ndarray]]:
    """Each offset in shared memory, the mbarrier there, and flags for the lanes that name it."""
    for offset in np.unique(offsets).tolist():
        chosen = offsets == offset
        if offset not in batch.mbarriers:
            text = f"{batch.who(lanes[chosen.argmax()])} uses an mbarrier that has not been initialised"
            raise batch.stop("barrier", instruction.site, text)
        yield offset, batch.mbarriers[offset], chosen


def deliver(batch: Batch, offset: int, nbytes: int) -> None:
    """The copies that an mbarrier has been told of so far are done."""
    barrier = batch.mbarriers[offset]
    if races := batch.races:
        vector = np.zeros_like(races.ordering.knows[0])
        vector[races.engines.mbarrier_agent(offset)] = races.clock.now
        barrier.gathered = np.maximum(barrier.gathered, vector)
    barrier.pending_bytes -= nbytes
    _advance(batch, barrier)


def _advance(batch: Batch, barrier: Mbarrier) -> None:
    batch.memory.changes += 1
    if barrier.pending <= 0 and not barrier.pending_bytes:
        barrier.phase += 1
        barrier.pending += barrier.expected
        barrier.released = barrier.gathered


def _locator(instruction: Instruction) -> Callable[[Group], Place]:
    base, offset = lanes_addresses(next(each for each in instruction.operands if isinstance(each, Address)))
    access = Access(instruction, "read", space_of(instruction), U64)
    return lambda group: locate(group.batch, access, base(group), offset)


def _initialise(instruction: Instruction) -> Step:
    expect(instruction, "init", "inval", *_QUALIFIERS)
    (base, offset), find = lanes_addresses(instruction.operands[0]), _locator(instruction)
    count = reader(instruction.operands[1], U32) if "init" in instruction.modifiers else None
    access = Access(instruction, "write", space_of(instruction), U64)

    def step(group: Group) -> None:
        batch, offsets = group.batch, find(group).offsets.tolist()
        store(batch, access, base(group), offset, np.array([count is not None], U64))
        for at in offsets:
            batch.mbarriers.pop(at, None)
        if count:
            counts = group.lanes.pick(batch.expand(count(group))).tolist()
            batch.mbarriers |= {at: Mbarrier(each, each) for at, each in zip(offsets, counts, strict=True)}

    return step


def _arrive(instruction: Instruction) -> Step:
    modifiers = expect(instruction, "arrive", "arrive_drop", "expect_tx", "complete_tx", "noComplete", *_QUALIFIERS)
    arrives, find, last = instruction.modifiers[0].startswith("arrive"), _locator(instruction), instruction.operands[-1]
    amount = (lambda group: _ONE) if isinstance(last, Address) else reader(last, U32)
    write = writer(instruction.operands[0], U64) if arrives else None
    bytes_sign = ("expect_tx" in modifiers) - ("complete_tx" in modifiers)

    def step(group: Group) -> None:
        batch, lanes = group.batch, group.lanes
        amounts, phases = lanes.pick(batch.expand(amount(group))), np.zeros(lanes.count, U64)
        for _, barrier, chosen in each_mbarrier(batch, instruction, lanes.index, find(group).offsets):
            total, phases[chosen] = int(amounts[chosen].sum()), barrier.phase
            barrier.pending_bytes += bytes_sign * total
            if arrives:
                count = int(chosen.sum()) if bytes_sign else total
                barrier.expected -= count if "arrive_drop" in modifiers else 0
                _count_arrivals(batch, instruction, barrier, lanes.index[chosen], count)
            _advance(batch, barrier)
        if write:
            write(group, lanes.spread(phases))

    return step


def _count_arrivals(batch: Batch, instruction: Instruction, barrier: Mbarrier, lanes: np.ndarray, count: int) -> None:
    if count > barrier.pending:
        text = f"{count} arrivals come to an mbarrier whose phase expects {barrier.pending} more"
        batch.note_undefined("asynchronous", instruction.site, text)
    barrier.pending -= count
    if batch.races:
        brought = batch.races.ordering.knowledge(np.unique(lanes >> 5)).max(axis=0)
        barrier.gathered = np.maximum(barrier.gathered, brought)


def arrive_after_copies(instruction: Instruction) -> Step:
    """cp.async.mbarrier.arrive, which without .noinc also expects one arrival more."""
    counts, find = (
        "noinc" in expect(instruction, "async", "mbarrier", "arrive", "noinc", *_QUALIFIERS),
        _locator(instruction),
    )

    def step(group: Group) -> None:
        batch, lanes = group.batch, group.lanes
        if batch.recorder:
            return
        place = find(group)
        if batch.races and place.agents is not None:
            batch.races.await_copies(lanes, allowed=-1, agents=batch.expand(lanes.spread(place.agents)))
        for offset, barrier, chosen in each_mbarrier(batch, instruction, lanes.index, place.offsets):
            if counts:
                _count_arrivals(batch, instruction, barrier, lanes.index[chosen], int(chosen.sum()))
            deliver(batch, offset, 0)

    return step


def _wait(instruction: Instruction) -> Step:
    by_parity = "parity" in expect(instruction, "try_wait", "test_wait", "parity", *_QUALIFIERS)
    find, write = _locator(instruction), writer(instruction.operands[0], BOOL)
    read_phase = reader(instruction.operands[2], U32)

    def step(group: Group) -> None:
        batch, lanes = group.batch, group.lanes
        if batch.recorder:
            write(group, np.ones(1, bool))
            return
        awaited, over = lanes.pick(batch.expand(read_phase(group))), np.zeros(lanes.count, bool)
        for _, barrier, chosen in each_mbarrier(batch, instruction, lanes.index, find(group).offsets):
            ended = chosen & (awaited & 1 != barrier.phase & 1 if by_parity else awaited != barrier.phase)
            over |= ended
            if batch.races:
                batch.races.ordering.learn(np.unique(lanes.index[ended] >> 5), barrier.released)
        write(group, lanes.spread(over))

    return step


_DECODERS: dict[str, Callable[[Instruction], Step]] = {
    **dict.fromkeys(("init", "inval"), _initialise),
    **dict.fromkeys(("arrive", "arrive_drop", "expect_tx", "complete_tx"), _arrive),
}
