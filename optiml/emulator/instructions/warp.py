"""Shuffles, votes, matches and reductions among the lanes of a warp."""

import functools
from collections.abc import Callable

import numpy as np

from optiml.emulator.hazards.members import Meeting
from optiml.emulator.instructions.bitwise import bit_length
from optiml.emulator.instructions.operands import (
    BOOL,
    S32,
    U32,
    Function,
    Reader,
    Step,
    dtype_of,
    expect,
    is_floating,
    items,
    reader,
    writer,
)
from optiml.emulator.lanes import LANE_BITS, warp_bits
from optiml.emulator.ptx import Instruction
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Group

_LANE = np.arange(32, dtype=S32)

_SOURCES: dict[str, Function] = {  # (lane, b, segment mask) -> the lane to read
    "up": lambda lane, b, segment: lane - b,
    "down": lambda lane, b, segment: lane + b,
    "bfly": lambda lane, b, segment: lane ^ b,
    "idx": lambda lane, b, segment: lane & segment | b & ~segment,
}
_VOTES: dict[str, Function] = {  # (ayes, voters) as bits
    "ballot": lambda ayes, voters: ayes,
    "any": lambda ayes, voters: ayes != 0,
    "all": lambda ayes, voters: ayes == voters,
    "uni": lambda ayes, voters: (ayes == 0) | (ayes == voters),
}
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _by_warp(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, min(values.size, 32))


def _meeting(instruction: Instruction) -> Reader:
    """Synchronises the lanes that the member mask names, and gives that mask."""
    read_members = reader(instruction.operands[-1], U32)

    def meet(group: Group) -> np.ndarray:
        batch, members = group.batch, read_members(group)
        if batch.races:
            batch.races.ordering.sync_warps(group.lanes, members)
        if batch.members:
            batch.members.meet(Meeting(instruction, group.block, group.path), group.lanes, members)
        return members

    return meet


def _participants(instruction: Instruction) -> Reader:
    """For each lane, the bits of the lanes that take part with it."""
    meet = _meeting(instruction)
    return lambda group: group.lanes.bits.repeat(32) & meet(group)


def _routes(mode: str, b: np.ndarray, c: np.ndarray, lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """The lane that each one reads in a shuffle, and whether the one that it asked for is in range."""
    b, c = _by_warp(b) & 31, _by_warp(c)
    segment = c >> 8 & 31
    bound, source = _LANE & segment | c & 31 & ~segment, _SOURCES[mode](_LANE, b, segment)
    valid = source >= bound if mode == "up" else source <= bound
    index = np.arange(0, lanes, 32)[:, None] + np.where(valid, source, _LANE)
    return index.reshape(-1), np.broadcast_to(valid, index.shape).reshape(-1)


@functools.lru_cache(maxsize=64)
def _uniform_routes(mode: str, b: int, c: int, lanes: int) -> tuple[np.ndarray, np.ndarray]:
    return _routes(mode, np.array([b], S32), np.array([c], S32), lanes)


def _shuffle(instruction: Instruction) -> Step:
    mode = (expect(instruction, "sync", *_SOURCES) - {"sync"}).pop()
    if "sync" not in instruction.modifiers:
        raise CannotRunError
    targets, meet = items(instruction.operands[0]), _meeting(instruction)
    read_value, read_b, read_c = (reader(source, S32) for source in instruction.operands[1:4])
    write, write_valid = writer(targets[0], S32), writer(targets[1], BOOL) if len(targets) > 1 else None

    def step(group: Group) -> None:
        batch, lanes = group.batch, group.lanes
        members = meet(group)
        b, c = read_b(group), read_c(group)
        if b.size == c.size == 1:
            index, valid = _uniform_routes(mode, b.item(), c.item(), batch.size)
        else:
            index, valid = _routes(mode, b, c, batch.size)
        values = batch.expand(read_value(group)).take(index)
        absent = None if lanes.full else lanes.mask > lanes.mask.take(index)
        if members.size > 1 and not batch.recorder:  # lanes with different masks make shuffles of their own
            absent = lanes.mask & (~lanes.mask.take(index) | (members != members.take(index)))
        if absent is not None and np.count_nonzero(absent):
            values.view(U32)[absent] = batch.run.undefined()
            if instruction.site not in batch.findings.uninitialised and batch.races:
                lane = absent.argmax()
                text = f"{batch.who(lane)} shuffles in an undefined value: lane {index[lane] % 32} does not take part"
                batch.findings.uninitialised[instruction.site] = batch.fault(
                    "uninitialised_shared", instruction.site, text
                )
        write(group, values)
        if write_valid:
            write_valid(group, valid)

    return step


def _vote(instruction: Instruction) -> Step:
    if "sync" not in expect(instruction, "sync", *_VOTES):
        raise CannotRunError
    mode = next(name for name in instruction.modifiers if name != "sync")
    tally, participants = _VOTES[mode], _participants(instruction)
    read, write = reader(instruction.operands[1], BOOL), writer(instruction.operands[0], dtype_of(instruction.types[0]))

    def step(group: Group) -> None:
        voters = participants(group)
        write(group, tally(warp_bits(group.batch.expand(read(group))).repeat(32) & voters, voters))

    return step


def _match(instruction: Instruction) -> Step:
    wants_all, participants = "all" in expect(instruction, "sync", "any", "all"), _participants(instruction)
    read, targets = reader(instruction.operands[1], dtype_of(instruction.types[0])), items(instruction.operands[0])
    write, write_agreed = writer(targets[0], U32), writer(targets[1], BOOL) if len(targets) > 1 else None

    def step(group: Group) -> None:
        values, present = _by_warp(group.batch.expand(read(group))), participants(group)
        peers = warp_bits((values[:, :, None] == values[:, None, :]).reshape(-1)) & present
        write(group, present * (peers == present) if wants_all else peers)
        if write_agreed:
            write_agreed(group, peers == present)

    return step


def _reduce(instruction: Instruction) -> Step:
    name = (expect(instruction, "sync", *_REDUCTIONS) - {"sync"}).pop()
    if is_floating(instruction.types[0]):
        raise CannotRunError
    dtype, participants = dtype_of(instruction.types[0]), _participants(instruction)
    read, write = reader(instruction.operands[1], dtype), writer(instruction.operands[0], dtype)
    limits = np.iinfo(dtype)
    neutral = dtype.type(limits.max if name in ("min", "and") else limits.min if name == "max" else 0)

    def step(group: Group) -> None:
        values, present = _by_warp(group.batch.expand(read(group))), _by_warp(participants(group))
        present = present[:, :1] if (present == present[:, :1]).all() else present
        terms = np.where(present[:, :, None] & LANE_BITS != 0, values[:, None, :], neutral)
        totals = _REDUCTIONS[name].reduce(terms, axis=2, dtype=dtype)
        write(group, totals.repeat(32 // totals.shape[1]))

    return step


def _active_mask(instruction: Instruction) -> Step:
    write = writer(instruction.operands[0], U32)
    return lambda group: write(group, group.lanes.bits.repeat(32))


def _elect(instruction: Instruction) -> Step:
    participants, (leader, chosen) = _participants(instruction), items(instruction.operands[0])
    write_leader, write_chosen = writer(leader, U32), writer(chosen, BOOL)

    def step(group: Group) -> None:
        present = participants(group)
        lowest = bit_length(present & -present) - 1
        write_leader(group, lowest)
        write_chosen(group, lowest == group.batch.lane_ids & 31)

    return step


DECODERS: dict[str, Callable[[Instruction], Step]] = {
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "activemask": _active_mask,
    "elect": _elect,
}
