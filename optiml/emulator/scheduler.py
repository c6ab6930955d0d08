"""Runs a batch: always the group that is earliest in the program, so that lanes reconverge where they can."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from optiml.emulator import calls
from optiml.emulator.barriers import Barriers, ClusterBarrier, deadlock
from optiml.emulator.contraction import contracted
from optiml.emulator.flow import Block, Loop, graph_of
from optiml.emulator.hazards.members import Meeting
from optiml.emulator.instructions import decode
from optiml.emulator.instructions.operands import U32, reader
from optiml.emulator.lanes import Lanes, warp_bits
from optiml.emulator.ptx import Instruction, Site
from optiml.emulator.state import Batch, Group

ENDLESS_TRIPS = 200_000  # beyond what the arguments and the data could explain
_TRIPS_PER_CLOCK_READING = 4  # a system call, which costs as much as a short trip
_TRIPS_PER_TURN = 1024  # of a loop that might be waiting, before other groups get a turn
_MBARRIER_TRIPS_PER_TURN = 4  # cuda::barrier counts its tries, so no trip of its loop is like the last


@dataclass(slots=True)
class _Visit:
    """One execution of a loop."""

    trips: int = 0
    seen: tuple[int, int, list[np.ndarray]] | None = None  # lanes, memory changes and registers, one trip ago


@dataclass(frozen=True)
class Sleeper:
    """Lanes whose loop cannot end until memory changes."""

    group: Group
    loop: Loop
    changes: int


class Scheduler:
    def __init__(self, batch: Batch, after_block: Callable[[Group], None] | None = None) -> None:
        self.batch = batch
        self.after_block = after_block
        self.ready: dict[tuple[int, ...], Group] = {}
        self.barriers = Barriers(batch, self.ready.values())
        self.cluster_barrier = ClusterBarrier(batch)
        self.visits: dict[tuple[tuple[int, ...], Loop], _Visit] = {}
        self.sleepers: list[Sleeper] = []
        self.syncing: list[Group] = []  # at a __syncwarp that some of its lanes have yet to reach
        self.held: list[Group] = []  # before a warp-wide instruction, while lanes of their warps sleep or sync
        graph = graph_of(batch.launch.kernel.function)
        self._queue(Group(batch, graph, graph.blocks[0], batch.live, calls.blank_registers(batch, graph)))

    @property
    def stalled(self) -> bool:
        return bool(self.sleepers) and all(each.changes == self.batch.memory.changes for each in self.sleepers)

    def run(self) -> bool:
        """True once every thread has exited, and False if the rest wait for memory to change."""
        ready = self.ready
        while True:
            while ready:
                self._execute(ready.pop(min(ready)))
            if released := self.barriers.release() or self.cluster_barrier.release() or self._finish_warp_syncs():
                for group in released:
                    self._go(group, group.block.next)
            elif self.stalled:
                return False
            elif not self.sleepers and not self.held:
                if waiting := self.barriers.waiting + self.cluster_barrier.waiting:
                    raise deadlock(waiting)
                return True
            else:
                for sleeper in self.sleepers:
                    self._go(sleeper.group, sleeper.loop.header)
                self.sleepers = []
            held, self.held = self.held, []
            for group in held:
                self._queue(group)

    def _queue(self, group: Group) -> None:
        waiting = self.ready.setdefault((*group.path, group.block.number), group)
        if waiting is not group:
            waiting.absorb(group)

    def _go(self, group: Group, block: Block | None) -> None:
        assert block
        if block.only_returns and not group.callers:
            self.batch.retire(group.lanes)
        else:
            group.block = block
            self._queue(group)

    def _execute(self, group: Group) -> None:
        block, batch = group.block, self.batch
        if (self.sleepers or self.syncing) and block.collectives and not self._hold_incomplete_warps(group):
            return
        if block.steps is None:
            block.steps = [decode(each, group.graph) for each in contracted(block.instructions, group.graph)]
        run, length = batch.run, block.work
        run.covered.add((group.graph, block))
        run.steps += length
        run.instructions += length * group.lanes.count
        if batch.recorder:
            batch.recorder.execute(group.graph, block, group.lanes)
        for step in block.steps:
            step(group)
        for slot in group.graph.choices.get(block, ()):
            run.chosen.add((group.graph, slot, group.lanes.split(group.registers[slot])[0] is not None))
        if self.after_block:
            self.after_block(group)
        if block.terminator:
            self._terminate(group, block.terminator)
        elif block.repeats:
            self._repeat(group, block.repeats)
        else:
            if block.enters:
                self.visits[group.path, block.enters] = _Visit()
            self._go(group, block.next)

    def _terminate(self, group: Group, instruction: Instruction) -> None:
        block, opcode = group.block, instruction.opcode
        if guard := instruction.guard:
            taking, skipping = group.lanes.split(group.registers[guard.slot])
            if guard.negated:
                taking, skipping = skipping, taking
            if taking is None:
                self._go(group, block.next)
                return
            if skipping:
                self._go(group.fork(skipping), block.next)
                group.lanes = taking
        if opcode == "bra":
            self._go(group, block.targets[0])
        elif opcode == "brx":
            choice = np.minimum(reader(instruction.operands[0], U32)(group), len(block.targets) - 1)
            for at, target in enumerate(block.targets):
                if lanes := group.lanes.split(choice == at)[0]:
                    self._go(group.fork(lanes), target)
        elif opcode == "call":
            self.batch.run.check_time()
            for callee in calls.call(group, instruction):
                self._queue(callee)
        elif opcode == "ret" and group.callers:
            calls.leave(group)
            self._queue(group)
        elif opcode in ("ret", "exit"):
            self.batch.retire(group.lanes)
        elif "warp" in instruction.modifiers:
            self._sync_warps(group)
        else:
            arrive = self.cluster_barrier.execute if "cluster" in instruction.modifiers else self.barriers.arrive
            for released in arrive(group):
                self._go(released, released.block.next)

    def _sync_warps(self, group: Group) -> None:
        batch, members = self.batch, _members(group)
        if group.lanes.count < batch.live.count:
            absent = (batch.live.bits & ~group.lanes.bits).repeat(32)
            waiting, complete = group.lanes.split(absent & members != 0)
            if waiting:
                self.syncing.append(group.fork(waiting))
            if complete is None:
                return
            group.lanes = complete
        self._pass_warp_sync(group, 0)
        self._go(group, group.block.next)

    def _pass_warp_sync(self, group: Group, also_present: np.ndarray | int) -> None:
        batch, members = self.batch, _members(group)
        assert group.block.terminator
        if batch.members:
            meeting = Meeting(group.block.terminator, group.block, group.path)
            batch.members.meet(meeting, group.lanes, members, also_present)
        if batch.races:
            batch.races.ordering.sync_warps(group.lanes, members)

    def _finish_warp_syncs(self) -> list[Group]:
        """Nothing else can run, so the lanes that are still missing have reached another __syncwarp or never will."""
        if not self.syncing:
            return []
        groups, self.syncing, finished = self.syncing, [], []
        drowsy = self._warps_of([sleeper.group for sleeper in self.sleepers])
        for group in groups:
            waiting, going = group.lanes.split(drowsy)
            if waiting:
                self.syncing.append(group.fork(waiting))
            if going:
                finished.append(group.fork(going))
        for group in finished:
            self._pass_warp_sync(group, np.bitwise_or.reduce([each.lanes.bits for each in finished]))
        return finished

    def _warps_of(self, groups: list[Group]) -> np.ndarray:
        """Flags every lane that shares a warp with one of the groups."""
        mask = np.zeros(self.batch.size, bool)
        for group in groups:
            mask |= group.lanes.mask
        return (warp_bits(mask) != 0).repeat(32)

    def _hold_incomplete_warps(self, group: Group) -> bool:
        """Whether any lanes are left in the group."""
        incomplete = self._warps_of([*self.syncing, *(each.group for each in self.sleepers)])
        if "wgmma" in group.block.collectives:
            warpgroups = self.batch.lane_ids - self.batch.thread_of % 128
            incomplete = np.isin(warpgroups, warpgroups[incomplete])
        held, going = group.lanes.split(incomplete)
        if held:
            self.held.append(group.fork(held))
        group.lanes = going or group.lanes
        return going is not None

    def _repeat(self, group: Group, loop: Loop) -> None:
        batch, memory = self.batch, self.batch.memory
        visit = self.visits.get((group.path, loop)) or self.visits.setdefault((group.path, loop), _Visit())
        visit.trips += 1
        if visit.trips % _TRIPS_PER_CLOCK_READING == 1:
            batch.run.check_time()
        if visit.seen:
            seen, visit.seen, memory.watching = visit.seen, None, False
            if seen[:2] == (group.lanes.count, memory.changes) and _unchanged(group, loop, seen[2]):
                self.sleepers.append(Sleeper(group, loop, memory.changes))
                return
        if loop.polls or visit.trips % 64 == 0:
            visit.seen, memory.watching = (group.lanes.count, memory.changes, group.registers.copy()), True
        if loop.polls and visit.trips % (_MBARRIER_TRIPS_PER_TURN if loop.awaits_mbarrier else _TRIPS_PER_TURN) == 0:
            self.sleepers.append(Sleeper(group, loop, changes=-1))
            return
        if visit.trips % ENDLESS_TRIPS == 0 and not loop.polls and visit.trips > 4 * self._problem_size():
            text = f"{batch.who(group.lanes.index[0])} is still in this loop after {visit.trips} trips"
            raise batch.stop("endless_loop", site_of(loop), text)
        self._go(group, loop.header)

    def _problem_size(self) -> int:
        """The most trips that the kernel's integer arguments or the memory touched so far could call for."""
        launch = self.batch.launch
        sizes = [max(buffer.read_end, buffer.write_end) for buffer in self.batch.memory.buffers]
        for parameter in launch.kernel.function.parameters:
            start = launch.kernel.parameter_offsets[parameter.name]
            value = int.from_bytes(launch.parameters.data[start : start + parameter.nbytes], "little", signed=True)
            if not parameter.floating and abs(value) < 1 << 32:
                sizes.append(abs(value))
        return max(sizes, default=0)


def site_of(loop: Loop) -> Site:
    return loop.code[-1].site


def _members(group: Group) -> np.ndarray:
    assert group.block.terminator
    return reader(group.block.terminator.operands[0], U32)(group)


def _unchanged(group: Group, loop: Loop, before: list[np.ndarray]) -> bool:
    lanes: Lanes = group.lanes
    for slot in loop.carried:
        old, new = lanes.pick(before[slot]), lanes.pick(group.registers[slot])
        bits = f"u{old.itemsize}"
        if old is not new and (old.view(bits) != new.view(bits)).any():
            return False
    return True
