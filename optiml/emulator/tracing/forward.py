"""Skips through loops whose counters move by constant steps.

Two trips show the steps and so the trip count. The loop then jumps to its middle, runs a few trips whose cost
stands for all the skipped ones (which is exact if the cost changes linearly), and jumps to its last trip.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optiml.emulator.flow import Loop
from optiml.emulator.instructions.operands import S64, dtype_of, reader
from optiml.emulator.lanes import Lanes
from optiml.emulator.recorder import Recorder
from optiml.emulator.state import Group
from optiml.emulator.tracing.induction import Condition, induction_of

_NEVER = 1 << 62
_PATIENCE = 32  # trips to wait for a loop that may also end for reasons that cannot be foreseen
_SAMPLE_INSTRUCTIONS = 256  # how much a loop with branches in it may spend on a fairer sample


class Stretch(NamedTuple):
    """Executed blocks `start` to `end`, which stand for `factor` times as much in each warp."""

    start: int
    end: int
    factor: np.ndarray
    density: np.ndarray  # the share of that which the warp's average lane takes part in


class _Trip(NamedTuple):
    end: int
    registers: list[np.ndarray]
    sides: dict[Condition, tuple[Lanes, list[np.ndarray]]]


@dataclass
class _Jump:
    """The second jump, to be made when the sample has run."""

    steps: dict[int, np.ndarray]
    trips: np.ndarray
    sample: Stretch
    countdown: int


class Skipper:
    """Watches all the loops of a traced batch."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.samples: list[Stretch] = []  # trips whose cost stands for that of the skipped ones
        self.advances: list[Stretch] = []  # trips whose new addresses stand for those of the skipped ones
        self._watches: dict[tuple[tuple[int, ...], Loop], Watch] = {}

    def after_block(self, group: Group) -> None:
        block = group.block
        if block.enters:
            self._watches[group.path, block.enters] = Watch(group, block.enters, self.samples, self.advances)
        elif block.loop and (watch := self._watches.get((group.path, block.loop))):
            if block.repeats:
                watch.end_trip(group, len(self.recorder.executed))
            else:
                watch.observe(group)


class Watch:
    """One execution of a loop."""

    def __init__(self, group: Group, loop: Loop, samples: list[Stretch], advances: list[Stretch]) -> None:
        self.loop = loop
        self.induction = induction_of(loop)
        self.samples, self.advances = samples, advances
        self.history = [_Trip(0, group.registers.copy(), {})]
        self.sides: dict[Condition, tuple[Lanes, list[np.ndarray]]] = {}
        self.trips = 0
        self.next_attempt = _PATIENCE if self.induction.has_other_exits else 2
        self.jump: _Jump | None = None

    def observe(self, group: Group) -> None:
        for condition in self.induction.conditions.get(group.block, ()):
            dtype, sides = dtype_of(condition.comparison.types[0]), condition.comparison.operands[1:]
            self.sides[condition] = group.lanes, [reader(side, dtype)(group) for side in sides]

    def end_trip(self, group: Group, position: int) -> None:
        self.trips += 1
        self.history = [*self.history[-2:], _Trip(position, group.registers.copy(), self.sides)]
        self.sides = {}
        if self.jump:
            self.jump.countdown -= 1
            if not self.jump.countdown:
                _advance(group, self.jump.steps, self.jump.trips)
                self.samples.append(self.jump.sample._replace(end=position))
                self.jump, self.next_attempt = None, self.trips + 5
        elif self.trips >= self.next_attempt and self.induction.conditions:
            self.next_attempt = self.trips + 1 + self.trips // 4
            self._attempt(group, position)

    def _attempt(self, group: Group, position: int) -> None:
        lanes, (window, tail) = group.lanes, _trips_to_run(self.loop)
        steps = self._steps(lanes)
        limits = [self._trips_left(condition, lanes, steps) for condition in self.history[-1].sides]
        left = np.min(np.broadcast_arrays(_NEVER, *limits), axis=0)
        self._refuse_overflow(group, left + (len(limits) == 1))  # a lone condition is also tested when it fails
        left = np.maximum(left - tail, 0)
        left = np.where(lanes.mask, left, 0).reshape(-1, 32)
        longest = left.max(axis=1)
        if not window + 2 <= longest.max() < _NEVER - tail:
            return
        skipped = np.maximum(left - window, 0)
        # A warp makes the first jump as one, so that its lanes' addresses keep their pattern.
        first = np.where(lanes.mask.reshape(-1, 32), skipped, _NEVER).min(axis=1, keepdims=True) // 2
        first = np.minimum(first, skipped)
        active = np.bitwise_count(lanes.bits)
        density = np.where(longest > window, left.sum(axis=1) / np.maximum(longest * active, 1), 1)
        sample = Stretch(position, position, np.maximum(longest / window, 1), density)
        self.advances.append(Stretch(self.history[-2].end, position, 1 + skipped.max(axis=1), density))
        self.jump = _Jump(steps, (skipped - first).reshape(-1), sample, window)
        _advance(group, steps, first.reshape(-1))

    def _refuse_overflow(self, group: Group, trips: np.ndarray) -> None:
        """A 32-bit counter never reaches a 64-bit bound that lies beyond its type."""
        for conversion in (each for condition in self.history[-1].sides for each in condition.widened):
            before, now = (trip.registers[conversion.writes[0]].view(S64) for trip in self.history[-2:])
            last, limits = now + (now - before) * trips.astype(float), np.iinfo(dtype_of(conversion.types[1]))
            wraps = group.lanes.mask & (trips < _NEVER) & ((last < limits.min) | (last > limits.max))
            if wraps.any():
                text = f"{group.batch.who(wraps.argmax())} has a 32-bit counter that wraps before this loop can end"
                raise group.batch.stop("endless_loop", conversion.site, text)

    def _steps(self, lanes: Lanes) -> dict[int, np.ndarray]:
        """The counters that moved by the same amount in both of the last two trips."""
        steps = {}
        for slot in self.induction.counters:
            a, b, c = (trip.registers[slot].view(f"i{trip.registers[slot].itemsize}") for trip in self.history)
            if not lanes.pick(c - b != b - a).any():
                steps[slot] = c - b
        return steps

    def _trips_left(self, condition: Condition, lanes: Lanes, steps: dict[int, np.ndarray]) -> np.ndarray | int:
        """How many more times the condition will hold, for each lane."""
        if condition not in self.history[-2].sides or not condition.inputs.issubset(steps):
            return _NEVER
        (earlier, before), (later, now) = (trip.sides[condition] for trip in self.history[-2:])
        if (lanes.mask > (earlier.mask & later.mask)).any():
            return _NEVER
        for loaded, old, new in zip(condition.loaded, before, now, strict=True):
            if loaded and lanes.pick(old != new).any():
                return _NEVER
        gap = now[0].astype(S64) - now[1].astype(S64)
        change = gap - (before[0].astype(S64) - before[1].astype(S64))
        if condition.relation == "eq":
            return np.where(change == 0, _NEVER, 0)
        if condition.relation == "ne":
            signed = f"i{now[0].itemsize}"  # equality does not care about wrapping around
            gap, change = gap.astype(signed).astype(S64), change.astype(signed).astype(S64)
            meets = (change != 0) & (gap % change == 0) & (-gap // change >= 0)
            return np.where(meets, np.maximum(-gap // change - 1, 0), _NEVER)
        if condition.relation in ("gt", "ge"):
            gap, change = -gap, -change
        room = -gap - (condition.relation in ("lt", "gt"))
        return np.where(change > 0, np.maximum(room // change, 0), _NEVER)


@functools.lru_cache(maxsize=1024)
def _trips_to_run(loop: Loop) -> tuple[int, int]:
    """In the middle, and before the last: a loop that prefetches reaches the end of its data some trips early."""
    branches = sum(bool(block.terminator and block.terminator.guard) for block in loop.blocks)
    tail = 3 if any(instruction.opcode == "cp" for instruction in loop.code) else int(branches > 1)
    if branches < 2 or any(block.enters for block in loop.blocks):
        return 1, tail
    return 1 << min(max(_SAMPLE_INSTRUCTIONS // len(loop.code), 1).bit_length() - 1, 3), tail


def _advance(group: Group, steps: dict[int, np.ndarray], trips: np.ndarray) -> None:
    picked = group.lanes.pick(trips)
    trips = picked[:1] if (picked == picked[0]).all() else trips
    for slot, step in steps.items():
        group.registers[slot] = group.registers[slot].view(step.dtype) + step * trips.astype(step.dtype)
