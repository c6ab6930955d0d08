"""The barriers of a batch: __syncthreads and its voting forms, named barriers, and that of a cluster."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from optiml.emulator.instructions.operands import BOOL, U32, assign, reader
from optiml.emulator.lanes import Lanes
from optiml.emulator.ptx import Immediate, Instruction, Operand
from optiml.emulator.results import FaultError
from optiml.emulator.state import Batch, Group


class Barriers:
    """Threads that have exited count as arrived, as on the hardware."""

    def __init__(self, batch: Batch, ready: Iterable[Group]) -> None:
        self.batch = batch
        self.ready = ready  # a live view of the groups that wait only for their turn
        self.shape = (len(batch.block_ids), batch.width // 32)
        self.waiting: list[Group] = []  # each still in the block that ends with its barrier
        self.barrier_of = np.full(batch.size, -1)  # by lane
        self.votes = np.zeros(batch.size, bool)
        # By barrier and block: the warps that it waits for (0 for all), and those that arrived without waiting.
        self.expected: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(self.shape[0], np.int64))
        self.passed: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(self.shape[0], np.int64))
        self.knowledge: dict[int, np.ndarray] = {}  # by barrier, as [block, column]; see Ordering

    def arrive(self, group: Group) -> list[Group]:
        """The groups that can go on."""
        batch, instruction = self.batch, _barrier(group)
        operands = instruction.operands
        if len(operands) == 1 and isinstance(operands[0], Immediate) and group.lanes.count == batch.live.count:
            if batch.races:
                batch.races.barrier()
            if batch.members:
                batch.members.pass_barrier(instruction, group.lanes)
            return [group]
        if batch.recorder and len(operands) == 2:  # warps with roles of their own skip through different loops
            return [group]
        if _is_for_whole_block(instruction) and not batch.recorder:
            self._note_skipping(group)
        mask = group.lanes.mask
        if "red" in instruction.modifiers:
            self.votes[mask] = self._values(group, operands[-1], BOOL)[mask]
            operands = operands[1:-1]
        names = self._values(group, operands[0], U32)
        for name in np.unique(names[mask]).tolist():
            arriving = mask & (names == name)
            counts = self._values(group, operands[1], U32)[arriving] if len(operands) > 1 else 0
            self.expected[name][batch.block_of[arriving]] = counts // 32
            if "arrive" in instruction.modifiers:
                warps = arriving.reshape(*self.shape, 32).any(axis=2)
                self.passed[name] += warps.sum(axis=1)
                self._contribute(name, warps)
            else:
                self.barrier_of[arriving] = name
        if "arrive" in instruction.modifiers:
            return [group, *self.release()]
        self.waiting.append(group)
        return self.release()

    def release(self) -> list[Group]:
        if not self.waiting:
            return []
        batch = self.batch
        barrier_of, live = self.barrier_of.reshape(*self.shape, 32), batch.live.mask.reshape(*self.shape, 32)
        names = np.where(((barrier_of >= 0) | ~live).all(axis=2), barrier_of.max(axis=2), -1)  # by warp
        live_warps = live.any(axis=2).sum(axis=1)
        freed = np.zeros(self.shape, bool)
        for name in np.unique(names[names >= 0]).tolist():
            here, expected, passed = names == name, self.expected[name], self.passed[name]
            arrived = here.sum(axis=1)
            everyone = (arrived == live_warps) & (arrived > 0)
            done = everyone | (expected > 0) & (arrived > 0) & (arrived + passed >= expected)
            if done.any():
                freed |= here & done[:, None]
                self._order(name, here & done[:, None], everyone, live_warps)
                batch.memory.changes += bool((done & ~everyone).any())
                passed[done] = 0
        return self._free(freed.repeat(32) & (self.barrier_of >= 0)) if freed.any() else []

    def _values(self, group: Group, operand: Operand, dtype: np.dtype) -> np.ndarray:
        return self.batch.expand(reader(operand, dtype)(group))

    def _contribute(self, name: int, warps: np.ndarray) -> None:
        if self.batch.races:
            chosen = np.flatnonzero(warps)
            vectors = self.batch.races.ordering.knowledge(chosen)
            known = self.knowledge.setdefault(name, np.zeros((self.shape[0], vectors.shape[1]), vectors.dtype))
            np.maximum.at(known, chosen // self.shape[1], vectors)

    def _order(self, name: int, warps: np.ndarray, everyone: np.ndarray, live_warps: np.ndarray) -> None:
        races = self.batch.races
        if races is None:
            return
        if everyone.any():
            races.barrier(None if (everyone | (live_warps == 0)).all() else everyone)
        if warps[~everyone].any():
            self._contribute(name, warps)
            chosen = np.flatnonzero(warps)
            races.ordering.learn(chosen, self.knowledge[name][chosen // self.shape[1]])

    def _free(self, freed: np.ndarray) -> list[Group]:
        self.barrier_of[freed] = -1
        leaving, self.waiting = _part(self.waiting, freed)
        if len(leaving) > 1:
            self.batch.memory.changes += 1
            self._check_meeting(leaving)
        for group in leaving:
            if self.batch.members:
                self.batch.members.pass_barrier(_barrier(group), group.lanes)
            if "red" in _barrier(group).modifiers:
                self._tally(group, freed)
        return leaving

    def _check_meeting(self, groups: list[Group]) -> None:
        """Whole warps may meet at different named barriers, but the lanes of one warp may not."""
        for at, group in enumerate(groups):
            mine = _barrier(group)
            for other in groups[:at] if mine.opcode == "bar" or "aligned" in mine.modifiers else ():
                split = (group.lanes.bits != 0) & (other.lanes.bits != 0)
                if _barrier(other) is not mine and split.any():
                    lane = (group.lanes.mask & split.repeat(32)).argmax()
                    text = (
                        f"{self.batch.who(lane)} waits at this barrier while others of its warp wait at the one at "
                        f"{_barrier(other).site}. All threads must reach the same __syncthreads()"
                    )
                    raise self.batch.stop("barrier", mine.site, text)
                # The compiler may copy a barrier, and the copies keep its place in the source.
                theirs = _barrier(other)
                if theirs.site != mine.site and _is_for_whole_block(mine):
                    self._note_divergence(group, other, f"waits at the one at {theirs.site}")

    def _note_skipping(self, group: Group) -> None:
        """The earliest group runs first, so lanes that branched round this barrier now stand where the paths join."""
        for other in self.ready:
            if other.path == group.path and group.block.reaches(other.block):
                self._note_divergence(group, other, "branches round it")

    def _note_divergence(self, group: Group, other: Group, deed: str) -> None:
        batch = self.batch
        mine, theirs = (each.lanes.mask.reshape(self.shape[0], -1) for each in (group, other))
        for block in np.flatnonzero(mine.any(axis=1) & theirs.any(axis=1))[:1]:
            waiting, absent = (batch.who(block * batch.width + mask[block].argmax()) for mask in (mine, theirs))
            text = f"{waiting} waits at this barrier while {absent} {deed}. All must reach the same __syncthreads()"
            batch.note_undefined("divergent_barrier", _barrier(group).site, text)

    def _tally(self, group: Group, freed: np.ndarray) -> None:
        instruction = _barrier(group)
        voters = freed.reshape(self.shape[0], -1).sum(axis=1)
        ayes = (freed & self.votes).reshape(self.shape[0], -1).sum(axis=1).astype(np.uint32)
        result = (
            ayes if "popc" in instruction.modifiers else ayes > 0 if "or" in instruction.modifiers else ayes == voters
        )
        assign(group, instruction.operands[0], result.repeat(self.batch.width))


class ClusterBarrier:
    """barrier.cluster, whose arrival and wait are two instructions."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.waiting: list[Group] = []
        self.cluster_lanes = batch.width * batch.launch.cluster_blocks
        self.arrivals = np.zeros(batch.size, np.int32)
        self.knowledge: dict[int, np.ndarray | int] = defaultdict(int)  # by cluster; see Ordering

    def execute(self, group: Group) -> list[Group]:
        """The groups that can go on."""
        batch = self.batch
        if batch.recorder:  # a trace runs blocks without their clusters
            return [group]
        if "wait" in _barrier(group).modifiers:
            self.waiting.append(group)
            return self.release()
        self.arrivals += group.lanes.mask
        for cluster, warps in self._by_cluster(group.lanes) if batch.races else ():
            assert batch.races
            brought = batch.races.ordering.knowledge(warps).max(axis=0)
            self.knowledge[cluster] = np.maximum(self.knowledge[cluster], brought)
        return [group]

    def release(self) -> list[Group]:
        if not self.waiting:
            return []
        batch, arrivals = self.batch, np.where(self.batch.live.mask, self.arrivals, np.iinfo(np.int32).max)
        complete = arrivals.reshape(-1, self.cluster_lanes).min(axis=1).repeat(self.cluster_lanes)
        leaving, self.waiting = _part(self.waiting, (self.arrivals <= complete) & (self.arrivals > 0))
        for group in leaving:
            for cluster, warps in self._by_cluster(group.lanes) if batch.races else ():
                assert batch.races
                batch.races.ordering.learn(warps, self.knowledge[cluster])
        return leaving

    def _by_cluster(self, lanes: Lanes) -> list[tuple[int, np.ndarray]]:
        clusters = lanes.warps * 32 // self.cluster_lanes
        return [(cluster, lanes.warps[clusters == cluster]) for cluster in np.unique(clusters).tolist()]


def deadlock(waiting: list[Group]) -> FaultError:
    group, sites = waiting[0], sorted({str(_barrier(each).site) for each in waiting})
    text = (
        f"{group.batch.who(group.lanes.index[0])} waits at a barrier that too few threads reach "
        f"(threads wait at {', '.join(sites)})"
    )
    return group.batch.stop("barrier", _barrier(group).site, text)


def _part(groups: list[Group], freed: np.ndarray) -> tuple[list[Group], list[Group]]:
    """Those lanes of the groups that are freed, and the rest."""
    leaving, staying = [], []
    for group in groups:
        going, rest = group.lanes.split(freed)
        if going:
            leaving.append(group.fork(going))
        if rest:
            group.lanes = rest
            staying.append(group)
    return leaving, staying


def _is_for_whole_block(barrier: Instruction) -> bool:
    """Whether all threads must execute this very instruction: it is aligned, and names no number of them."""
    is_aligned = barrier.opcode == "bar" or "aligned" in barrier.modifiers
    return is_aligned and len(barrier.operands) == (3 if "red" in barrier.modifiers else 1)


def _barrier(group: Group) -> Instruction:
    assert group.block.terminator
    return group.block.terminator
