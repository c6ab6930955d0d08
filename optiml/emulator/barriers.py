"""The block barriers of a batch: __syncthreads and its voting forms, and named barriers."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from optiml.emulator.instructions.operands import BOOL, U32, assign, reader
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
        self.knowledge: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(self.shape, np.int64))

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

    def deadlock(self) -> FaultError:
        group = self.waiting[0]
        sites = sorted({str(_barrier(each).site) for each in self.waiting})
        text = (
            f"{self.batch.who(group.lanes.index[0])} waits at a barrier that too few threads of its block reach "
            f"(threads wait at {', '.join(sites)})"
        )
        return self.batch.stop("barrier", _barrier(group).site, text)

    def _values(self, group: Group, operand: Operand, dtype: np.dtype) -> np.ndarray:
        return self.batch.expand(reader(operand, dtype)(group))

    def _contribute(self, name: int, warps: np.ndarray) -> None:
        if self.batch.races:
            self.knowledge[name] = np.maximum(self.knowledge[name], self.batch.races.ordering.knowledge(warps))

    def _order(self, name: int, warps: np.ndarray, everyone: np.ndarray, live_warps: np.ndarray) -> None:
        races = self.batch.races
        if races is None:
            return
        races.barrier(None if (everyone | (live_warps == 0)).all() else everyone)
        if warps[~everyone].any():
            self._contribute(name, warps)
            races.ordering.learn(warps, self.knowledge[name])

    def _free(self, freed: np.ndarray) -> list[Group]:
        self.barrier_of[freed] = -1
        leaving, staying = [], []
        for group in self.waiting:
            going, rest = group.lanes.split(freed)
            if going:
                leaving.append(group.fork(going))
            if rest:
                group.lanes = rest
                staying.append(group)
        self.waiting = staying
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
                if (theirs.site, theirs.column) != (mine.site, mine.column) and _is_for_whole_block(mine):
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


def _is_for_whole_block(barrier: Instruction) -> bool:
    """Whether all threads must execute this very instruction: it is aligned, and names no number of them."""
    is_aligned = barrier.opcode == "bar" or "aligned" in barrier.modifiers
    return is_aligned and len(barrier.operands) == (3 if "red" in barrier.modifiers else 1)


def _barrier(group: Group) -> Instruction:
    assert group.block.terminator
    return group.block.terminator
