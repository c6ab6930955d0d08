"""Checks the use of Hopper's asynchronous engines: the copy engine (TMA) and wgmma."""

from collections import defaultdict
from typing import Literal

import numpy as np

from optiml.emulator.access import VERBS, Access, Place
from optiml.emulator.hazards.ordering import AGENT, MBARRIER_COLUMNS, THREAD, Ordering
from optiml.emulator.lanes import Lanes
from optiml.emulator.ptx import Instruction
from optiml.emulator.threads import Threads

Queue = Literal["bulk", "wgmma"]
_REMEMBERED_GROUPS = 16


class Engines:
    def __init__(self, threads: Threads, ordering: Ordering) -> None:
        self.threads = threads
        self.ordering = ordering
        self.clock = ordering.clock
        self.accumulators: dict[int, np.ndarray] = {}  # by register: when each warp began the wgmma that writes it
        # By queue: when each warp committed its last groups, the latest first.
        self._commits: dict[Queue, np.ndarray] = defaultdict(
            lambda: np.zeros((ordering.warps, _REMEMBERED_GROUPS), np.int32)
        )
        self._mbarriers: dict[int, int] = {}
        self._proxy_fenced = np.zeros(ordering.warps, np.int64)
        self._visits: np.ndarray | None = None  # [block, column]: the last access to its shared memory from outside

    def agents(self, queue: Queue, warps: np.ndarray) -> np.ndarray:
        """One warp's wait for wgmma speaks for its warpgroup, as CUTLASS assumes."""
        count = self.ordering.cluster_warps
        if queue == "bulk":
            return count + warps % count
        return 2 * count + (warps - warps % self.ordering.block_warps % 4) % count

    def mbarrier_agent(self, offset: int) -> int:
        in_cluster = offset % (self.threads.shared_stride * self.threads.launch.cluster_blocks)
        number = self._mbarriers.setdefault(in_cluster, len(self._mbarriers))
        return 3 * self.ordering.cluster_warps + number % MBARRIER_COLUMNS

    def name_of(self, agent: int) -> str:
        return "a wgmma" if agent // self.ordering.cluster_warps == 2 else "an asynchronous copy"

    def commit(self, queue: Queue, lanes: Lanes) -> None:
        commits, warps = self._commits[queue], lanes.warps
        commits[warps, 1:] = commits[warps, :-1]
        commits[warps, 0] = self.clock.now

    def wait(self, queue: Queue, lanes: Lanes, allowed: int) -> None:
        """Completes all but the last `allowed` groups."""
        knows, warps, agents = self.ordering.knows, lanes.warps, self.agents(queue, lanes.warps)
        completed = self._commits[queue][warps, min(allowed, _REMEMBERED_GROUPS - 1)]
        knows[warps, agents] = np.maximum(knows[warps, agents], completed)
        distinct = {id(times): times for times in self.accumulators.values()}
        busy = {key for key, times in distinct.items() if self._in_flight(times).any()}
        self.accumulators = {slot: times for slot, times in self.accumulators.items() if id(times) in busy}

    def follow_accumulators(self, instruction: Instruction, lanes: Lanes) -> None:
        """After an instruction that uses a register which wgmma may write. Copies are renamings, and cost nothing."""
        pending, active = self.accumulators, lanes.bits != 0
        sources = [pending[slot] for slot in instruction.reads if slot in pending]
        written: np.ndarray | int = 0
        if instruction.opcode == "wgmma":
            written = self.clock.now - 1
        elif instruction.opcode == "mov":
            written = sources[0] if sources else 0
        elif any((early := self._in_flight(times) & active).any() for times in sources):
            text = f"{self.threads.who(early.argmax() * 32)} uses the result of a wgmma before wgmma.wait_group"
            self.threads.note_undefined("asynchronous", instruction.site, text)
        updated: dict[int, np.ndarray] = {}  # a wgmma's registers share one array
        for slot, old in [(slot, pending.get(slot, 0)) for slot in instruction.writes]:
            if id(old) not in updated:
                updated[id(old)] = np.where(active, written, old)
            pending[slot] = updated[id(old)]

    def fence_proxy(self, lanes: Lanes) -> None:
        self._proxy_fenced[lanes.warps] = self.clock.now

    def check_proxy(self, access: Access, writes: np.ndarray, lanes: np.ndarray) -> None:
        """An engine sees an ordinary store only after a proxy fence, by the writer or by the thread that starts it."""
        ordinary = (writes >> 32 > 0) & (writes & THREAD < AGENT)
        times, writers = writes[ordinary] >> 32, (writes[ordinary] & THREAD) - self.ordering.first_thread
        fenced = np.maximum(self._proxy_fenced[writers >> 5], self._proxy_fenced[lanes[ordinary] >> 5])
        for store in map(self.clock.access_at, np.unique(times[times >= fenced]).tolist()):
            if not store.asynchronous:
                text = (
                    f"{access.instruction.opcode} reads shared memory that was stored at {store.instruction.site}, "
                    "with no fence.proxy.async in between"
                )
                self.threads.note_undefined("asynchronous", access.instruction.site, text)

    def visit(self, place: Place, time: int) -> None:
        """Notes the accesses to a block's shared memory that its own threads do not make."""
        blocks, columns = place.offsets // self.threads.shared_stride, place.agents
        if columns is None:
            remote = blocks != place.lanes // self.threads.width
            blocks, columns = np.broadcast_to(blocks, remote.shape)[remote], place.lanes[remote] >> 5
            columns %= self.ordering.cluster_warps
        if self._visits is None:
            self._visits = np.zeros((len(self.threads.block_ids), self.ordering.knows.shape[1]), np.int32)
        self._visits[blocks, columns] = time

    def check_exits(self) -> None:
        """A block's shared memory goes to another block as soon as it exits."""
        if self._visits is None:
            return
        known = self.ordering.knows.reshape(len(self._visits), self.ordering.block_warps, -1).max(axis=1)
        for access in map(
            self.clock.access_at, np.unique(self._visits[(self._visits > 0) & (self._visits >= known)]).tolist()
        ):
            text = (
                f"{access.instruction.opcode} {VERBS[access.kind]} the shared memory of a block that may have exited. "
                "That block must first wait for the operation, or for its cluster"
            )
            self.threads.note_undefined("asynchronous", access.instruction.site, text)

    def _in_flight(self, times: np.ndarray) -> np.ndarray:
        warps = np.arange(self.ordering.warps)
        return (times > 0) & (times >= self.ordering.knows[warps, self.agents("wgmma", warps)])
