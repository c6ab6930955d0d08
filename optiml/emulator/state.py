"""The state of a run: batches of blocks that execute side by side, and groups of lanes that execute together.

A register's value is an array with one element for each lane of the batch, or with a single element if it is
uniform. Values are never changed in place, and those of lanes outside the group mean nothing. So each group has
its own list of registers, a branch copies only the list, and arithmetic needs no mask.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from optiml.core.records import Card
from optiml.emulator.access import Addresses
from optiml.emulator.flow import Block, Graph
from optiml.emulator.footprint import Footprint
from optiml.emulator.hazards.members import MemberCheck
from optiml.emulator.hazards.races import RaceCheck
from optiml.emulator.hazards.shadow import Shadow
from optiml.emulator.hazards.streams import Streams
from optiml.emulator.kernel import Launch
from optiml.emulator.lanes import Lanes, select
from optiml.emulator.memory import POISON, SHARED_POISON, WINDOWS, Buffer, Memory
from optiml.emulator.ptx import align
from optiml.emulator.recorder import Recorder
from optiml.emulator.results import FaultError, Findings, OutOfTimeError, seconds_for
from optiml.emulator.sampling import Completeness
from optiml.emulator.threads import Threads

_STEPS_PER_OPERATION = 30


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
    error_seed: int | None = None  # for the errors of approximate instructions; None leaves them out
    findings: Findings = field(default_factory=Findings)
    chosen: set[tuple[Graph, int, bool]] = field(default_factory=set)  # how each of the graphs' choices came out
    covered: set[tuple[Graph, Block]] = field(default_factory=set)
    taken: set[tuple[str, int]] = field(default_factory=set)  # branches of Python source, by file and line
    completeness: Completeness = field(default_factory=Completeness)
    streams: Streams = field(default_factory=Streams)
    footprint: Footprint = field(default_factory=Footprint)  # of the present launch or copy
    shadows: dict[Buffer, Shadow] = field(default_factory=dict)  # of global memory, for the latest launch
    instructions: int = 0
    steps: int = 0
    operations: int = 0  # launches, memsets and copies

    def undefined(self, mark: int = POISON) -> int:
        return mark if self.leftovers is None else 0x01010101 * self.leftovers

    def start_work(self) -> None:
        """Before each launch, memset and copy."""
        self.operations += 1
        self.check_time()
        self.footprint = Footprint(exact=self.sampled or (self.check_races and self.streams.several))

    def finish_work(self, name: str, partial: bool) -> None:
        self.completeness.update(self.footprint, partial)
        if (race := self.streams.submit(name, self.footprint)) and self.check_races:
            self.findings.races.setdefault((race.space, race.buffer, name), race)

    def check_time(self) -> None:
        if seconds_for(self.steps + _STEPS_PER_OPERATION * self.operations, self.instructions) > self.seconds:
            raise OutOfTimeError(f"The emulator did not finish in {self.seconds:g} s of counted work.")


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


@dataclass(slots=True)
class Mbarrier:
    """Its phase ends when no arrivals and no bytes are pending."""

    expected: int
    pending: int
    pending_bytes: int = 0
    phase: int = 0
    gathered: np.ndarray | int = 0  # what the arrivals so far know; see Ordering
    released: np.ndarray | int = 0  # the same, when the last phase ended


class Batch(Threads):
    """Blocks that execute side by side. One with a recorder is traced, and any other is checked."""

    def __init__(self, run: Run, launch: Launch, block_ids: np.ndarray, recorder: Recorder | None = None) -> None:
        super().__init__(launch, block_ids, run.findings, run.undefined(SHARED_POISON))
        self.run = run
        self.memory = run.memory
        self.constants: dict[tuple[str, np.dtype], np.ndarray] = {}  # special registers and addresses
        self.pointers: dict[int, tuple[np.ndarray, Lanes, Addresses]] = {}  # the latest use of each register as one
        self.mbarriers: dict[int, Mbarrier] = {}  # by their offsets in shared memory
        # A fault that waits for the batch to end, because the rest may show the race that caused it.
        self.verdict: FaultError | None = None
        self.recorder = recorder
        self.members = None if recorder else MemberCheck(self)
        self.races: RaceCheck | None = None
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


def _blend(registers: list[np.ndarray], others: list[np.ndarray], mask: np.ndarray, slots: list[int]) -> None:
    for slot in slots:
        mine, theirs = registers[slot], others[slot]
        if mine is not theirs and (mine.size > 1 or theirs.size > 1 or mine.tobytes() != theirs.tobytes()):
            registers[slot] = select(mask, theirs, mine)
