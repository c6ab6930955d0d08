"""The state of a run: batches of blocks that execute side by side, and groups of lanes that execute together.

A register's value is an array with one element for each lane of the batch, or with a single element if it is
uniform. Values are never changed in place, and those of lanes outside the group mean nothing. So each group has
its own list of registers, a branch copies only the list, and arithmetic needs no mask.
"""

import functools
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from optiml.core.records import Card
from optiml.emulator.flow import Block, Graph
from optiml.emulator.kernel import Launch, coordinates
from optiml.emulator.memory import POISON, SHARED_POISON, SHARED_START, WINDOWS, Buffer, Memory
from optiml.emulator.ptx import Site, align
from optiml.emulator.results import Fault, FaultError, FaultKind, OutOfTimeError, Race

if TYPE_CHECKING:
    from optiml.emulator.races import RaceCheck
    from optiml.emulator.shadow import Shadow
    from optiml.emulator.tracing.events import Recorder


@dataclass
class Run:
    """The settings and findings of one call of a program."""

    card: Card
    memory: Memory
    seconds: float
    check_races: bool = False
    sampled: bool = False
    shuffler: np.random.Generator | None = None
    leftovers: int | None = None  # the byte that undefined memory and registers hold, in place of their marks
    started: float = field(default_factory=time.process_time)  # CPU time, so that load changes no verdict
    races: dict[tuple[str, str, Site], Race] = field(default_factory=dict)
    uninitialised: dict[Site, Fault] = field(default_factory=dict)
    chosen: set[tuple[Graph, int, bool]] = field(default_factory=set)  # how each of the graphs' choices came out
    covered: set[tuple[Graph, Block]] = field(default_factory=set)
    unfinished: set[Buffer] = field(default_factory=set)  # written by launches that ran only some blocks
    used: set[tuple[Buffer, str]] = field(default_factory=set)  # by the present launch, with the kind of access
    shadows: dict[Buffer, "Shadow"] = field(default_factory=dict)  # of global memory, for the latest launch
    partial: bool = False
    instructions: int = 0
    steps: int = 0

    def undefined(self, mark: int = POISON) -> int:
        return mark if self.leftovers is None else 0x01010101 * self.leftovers

    def unfinished_inputs(self) -> list[str]:
        """The buffers that the present launch read, and in which an earlier one left gaps."""
        return sorted(buffer.name for buffer, kind in self.used if kind != "write" and buffer in self.unfinished)

    def finish_launch(self, partial: bool) -> None:
        self.partial |= partial
        if partial or self.unfinished_inputs():
            self.unfinished |= {buffer for buffer, kind in self.used if kind != "read"}

    def check_time(self) -> None:
        if time.process_time() - self.started > self.seconds:
            raise OutOfTimeError(f"The emulator did not finish in {self.seconds:g} s.")


class Lanes:
    """A set of the lanes of a batch."""

    def __init__(self, mask: np.ndarray, count: int | None = None) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask)) if count is None else count
        self.full = self.count == mask.size

    @functools.cached_property
    def index(self) -> np.ndarray:
        return self.mask.nonzero()[0]

    @functools.cached_property
    def bits(self) -> np.ndarray:
        """Each warp's active mask."""
        return warp_bits(self.mask)

    def split(self, condition: np.ndarray) -> tuple["Lanes | None", "Lanes | None"]:
        """The lanes where the condition holds, and the others."""
        if condition.size == 1:
            return (self, None) if condition[0] else (None, self)
        chosen = condition if self.full else condition & self.mask
        count = int(np.count_nonzero(chosen))
        if count == self.count:
            return self, None
        if not count:
            return None, self
        return Lanes(chosen, count), Lanes(self.mask ^ chosen, self.count - count)

    def pick(self, values: np.ndarray) -> np.ndarray:
        """The values of these lanes alone."""
        return values if self.full or len(values) == 1 else values.take(self.index, axis=0)

    def spread(self, picked: np.ndarray) -> np.ndarray:
        """The reverse of `pick`."""
        if self.full or len(picked) == 1:
            return picked
        values = np.zeros((self.mask.size, *picked.shape[1:]), picked.dtype)
        values[self.index] = picked
        return values


class Caller(NamedTuple):
    graph: Graph
    block: Block  # which ends in the call
    registers: list[np.ndarray]
    frame: int


@dataclass(slots=True, eq=False)
class Group:
    """Lanes that are at the same place in the program."""

    batch: "Batch"
    graph: Graph
    block: Block
    lanes: Lanes
    registers: list[np.ndarray]
    callers: tuple[Caller, ...] = ()
    path: tuple[int, ...] = ()  # the callers' block numbers
    frame: int = 0  # the local address of the function's stack frame

    def fork(self, lanes: Lanes) -> "Group":
        registers = self.registers.copy()
        return Group(self.batch, self.graph, self.block, lanes, registers, self.callers, self.path, self.frame)

    def absorb(self, other: "Group") -> None:
        mask = other.lanes.mask
        _blend(self.registers, other.registers, mask, self.block.live_slots)
        if self.callers is not other.callers:
            callers = []
            for mine, theirs in zip(self.callers, other.callers, strict=True):
                callers.append(mine._replace(registers=mine.registers.copy()))
                assert mine.block.next
                _blend(callers[-1].registers, theirs.registers, mask, mine.block.next.live_slots)
            self.callers = tuple(callers)
        count = self.lanes.count + other.lanes.count
        live = self.batch.live
        self.lanes = live if count == live.count else Lanes(self.lanes.mask | mask, count)


class Batch:
    """Some blocks of a launch, each padded to whole warps, with their shared and local memory."""

    def __init__(self, run: Run, launch: Launch, block_ids: np.ndarray) -> None:
        self.run = run
        self.memory = run.memory
        self.launch = launch
        self.block_ids = block_ids
        self.width = launch.width
        self.size = len(block_ids) * self.width
        self.lane_ids = np.arange(self.size)
        self.block_of = np.arange(len(block_ids)).repeat(self.width)
        self.thread_of = self.lane_ids - self.block_of * self.width
        self.live = Lanes(self.thread_of < launch.threads)
        self.constants: dict[tuple[str, np.dtype], np.ndarray] = {}  # special registers and addresses
        self.elsewhere: dict[tuple[int, ...], Group] = {}  # the groups that wait for their turn
        # A fault that waits for the batch to end, because the rest may show the race that caused it.
        self.verdict: FaultError | None = None
        self.races: RaceCheck | None = None
        self.recorder: Recorder | None = None
        self.shared_stride = align(max(launch.shared_bytes, 1), 32)
        data = np.full(len(block_ids) * self.shared_stride // 4, run.undefined(SHARED_POISON), np.uint32).view(np.uint8)
        self.shared = Buffer("shared memory", "shared", WINDOWS["shared"] + SHARED_START, launch.shared_bytes, data)
        if len(block_ids) > 1:
            self.shared.bases = self.block_of * self.shared_stride
        self.local = Buffer("local memory", "local", WINDOWS["local"], 0, np.empty(0, np.uint8))
        self.reserve_stack(launch.kernel.function.body.frame_bytes)

    @property
    def stacks(self) -> np.ndarray:
        """Local memory, with a row for each lane."""
        return self.local.data.reshape(self.size, -1)

    def reserve_stack(self, nbytes: int) -> None:
        if nbytes > self.local.nbytes:
            stride = align(nbytes, 32)
            stacks = np.full((self.size, stride // 4), self.run.undefined(), np.uint32).view(np.uint8)
            stacks[:, : self.stacks.shape[1]] = self.stacks
            self.local = Buffer("local memory", "local", WINDOWS["local"], nbytes, stacks.reshape(-1))
            self.local.bases = self.lane_ids * stride

    def buffer_at(self, address: int) -> Buffer | None:
        if address < WINDOWS["shared"] // 2:
            return self.memory.find(address)
        return {1: self.shared, 2: self.local}.get((address + (1 << 40)) >> 56)

    def expand(self, values: np.ndarray) -> np.ndarray:
        """A register's value with an element for every lane, even if it is uniform."""
        return values.repeat(self.size) if values.size == 1 else values

    def retire(self, lanes: Lanes) -> None:
        self.live = Lanes(self.live.mask ^ lanes.mask, self.live.count - lanes.count)

    def who(self, lane: int | np.integer) -> str:
        return describe_thread(self.launch, int(self.block_ids[lane // self.width]), int(lane % self.width))

    def fault(self, kind: FaultKind, site: Site, text: str) -> Fault:
        return Fault(kind, f"In {self.launch.kernel.name} at {site}, {text}.", *site)

    def stop(self, kind: FaultKind, site: Site, text: str) -> FaultError:
        return FaultError(self.fault(kind, site, text))


def describe_thread(launch: Launch, block: int, thread: int) -> str:
    def spell(linear: int, shape: tuple[int, int, int]) -> str:
        position = coordinates(linear, shape)
        return str(position if shape[2] > 1 else position[:2] if shape[1] > 1 else position[0])

    return f"thread {spell(thread, launch.block)} of block {spell(block, launch.grid)}"


def warp_bits(flags: np.ndarray) -> np.ndarray:
    """A flag for each lane, as 32 bits for each warp."""
    return np.packbits(flags, bitorder="little").view(np.uint32)


def select(mask: np.ndarray, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(mask, chosen, other if other.dtype is chosen.dtype else other.view(chosen.dtype))


def _blend(registers: list[np.ndarray], others: list[np.ndarray], mask: np.ndarray, slots: list[int]) -> None:
    for slot in slots:
        mine, theirs = registers[slot], others[slot]
        if mine is not theirs and (mine.size > 1 or theirs.size > 1 or mine.tobytes() != theirs.tobytes()):
            registers[slot] = select(mask, theirs, mine)
