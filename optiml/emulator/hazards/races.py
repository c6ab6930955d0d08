"""Finds pairs of accesses to one place that nothing orders, of which one changes the value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from optiml.emulator.access import VERBS, Access, Place
from optiml.emulator.hazards.engines import Engines
from optiml.emulator.hazards.ordering import AGENT, BEFORE_LAUNCH, IN_FLIGHT, THREAD, Ordering
from optiml.emulator.hazards.shadow import Accessors, Read, Shadow, by_cell
from optiml.emulator.lanes import Lanes
from optiml.emulator.memory import Buffer
from optiml.emulator.results import Race
from optiml.emulator.threads import Threads, describe_thread

_STRETCH_SHIFT = 7  # shared memory is summarised in stretches of 128 bytes; a global buffer is one stretch


@dataclass
class _Copy:
    """The lanes of one cp.async that have not yet waited for it."""

    access: Access
    stretches: int
    offsets: np.ndarray
    lanes: np.ndarray
    commits: np.ndarray  # how many groups each lane had committed before


class RaceCheck:
    """The check for one batch. `overlapped` holds the shadows of an earlier kernel that may still be running."""

    def __init__(
        self, batch: Threads, ordering: Ordering, shadows: dict[Buffer, Shadow], overlapped: dict[Buffer, Shadow]
    ) -> None:
        self.batch = batch
        self.ordering = ordering
        self.clock = ordering.clock
        self.engines = Engines(batch, ordering)
        self.is_visited = batch.launch.cluster_blocks > 1  # its shared memory is used by more than each block's threads
        self.shadows = shadows
        self.overlapped = overlapped
        self.awaited = np.zeros(len(batch.block_ids), bool)  # the blocks that have waited for that kernel
        self.shared = Shadow(batch.shared.data.size, sparse=False)
        self.copies: list[_Copy] = []
        self.commits = np.zeros(batch.size, np.int32)

    def read(self, access: Access, place: Place) -> None:
        if place.buffer.space not in ("shared", "global"):
            return
        if place.buffer in self.overlapped:
            self._check_overlap(access, place)
        shadow, stretches = self._shadow(place)
        time = self._tick(access, place)
        if access.strong:
            self.ordering.acquire(place.lanes)
        needs_proxy = access.bulk and shadow is self.shared
        if shadow.written & stretches or needs_proxy:
            cells, each = shadow.cells(place.offsets, len(place.lanes), access.size)
            lanes = by_cell(place.lanes, each)
            if writers := shadow.accessors.get(("write", False)):
                self._check_visible(access, place, shadow, writers, cells, lanes)
                if needs_proxy:
                    self.engines.check_proxy(access, writers.last.take(cells), lanes)
            if not access.strong:
                self._check(access, place, shadow, ("write", True), cells, lanes, None)
        readers, first = (place.lanes, self.ordering.first_thread) if place.agents is None else (place.agents, AGENT)
        shadow.postpone(stretches, Read(place.offsets, readers, access.size, first + (time << 32), access.strong))

    def write(
        self, access: Access, place: Place, changed: np.ndarray, overwritten: Callable[[], np.ndarray] | None = None
    ) -> None:
        """`changed` flags lanes whose value is new, and `overwritten()` those whose value lost to another lane's."""
        if place.buffer in self.overlapped:
            self._check_overlap(access, place)
        shadow, stretches = self._shadow(place)
        time = self._tick(access, place)
        if access.observed:
            self.ordering.acquire(place.lanes)
        shadow.catch_up(stretches)
        shadow.written |= stretches
        cells, each = shadow.cells(place.offsets, len(place.lanes), access.size)
        lanes, changed = by_cell(place.lanes, each), by_cell(changed, each)
        agents = None if place.agents is None else by_cell(place.agents, each)
        if access.bulk:  # its wait is needed even if the data happens to be the same
            changed = np.ones_like(changed)
        for kind, strong in shadow.accessors:
            if not (strong and access.strong):
                self._check(access, place, shadow, (kind, strong), cells, lanes, changed)
        stamps = self.ordering.stamps(time, lanes, agents)
        writers = shadow.of("write", access.strong)
        if access.strong:
            writers.add(cells, stamps)
            self.ordering.release(place.lanes)
            return
        # For plain stores, `other` is an earlier or simultaneous store of the same value.
        if np.count_nonzero(changed) < changed.size:
            writers.other[cells], writers.has_others = self._same_value(writers, cells, changed), True
        elif writers.has_others:
            writers.other[cells] = 0
        writers.last[cells] = stamps
        if writers.add_twins(cells, stamps) and overwritten and (lost := overwritten()).any():
            at = lost.nonzero()[0]
            self._report_pairs(access, place, at, writers.last[cells[at]], "writes a different value")
        if access.asynchronous:
            writers.last[cells] = IN_FLIGHT
            self.copies.append(_Copy(access, stretches, place.offsets, place.lanes, self.commits[place.lanes]))

    def barrier(self, blocks: np.ndarray | None = None) -> None:
        """All threads of the flagged blocks, or of the whole batch, have met."""
        self.ordering.sync_blocks(slice(None) if blocks is None else blocks)
        if blocks is None and not self.is_visited:
            self.shared.forget(self.clock.now)
            for copy in self.copies:
                self.shared.written |= copy.stretches

    def commit_copies(self, lanes: Lanes) -> None:
        self.commits += lanes.mask

    def await_copies(self, lanes: Lanes, allowed: int, agents: np.ndarray | None = None) -> None:
        """Completes all but the lanes' last `allowed` groups of copies, or hands them to each lane's agent."""
        self.is_visited |= agents is not None
        for copy in self.copies:
            done = lanes.mask[copy.lanes] & (copy.commits < self.commits[copy.lanes] - allowed)
            if done.any():
                cells, each = self.shared.cells(copy.offsets[done], int(done.sum()), copy.access.size)
                finished, time = by_cell(copy.lanes[done], each), self.clock.tick(copy.access)
                stamps = self.ordering.stamps(time, finished, None if agents is None else agents[finished])
                self.shared.of("write", False).last[cells] = stamps
                copy.offsets, copy.lanes, copy.commits = copy.offsets[~done], copy.lanes[~done], copy.commits[~done]
        self.copies = [copy for copy in self.copies if copy.lanes.size]

    def await_previous_kernel(self, lanes: Lanes) -> None:
        self.awaited[lanes.index // self.batch.width] = True

    def _tick(self, access: Access, place: Place) -> int:
        time = self.clock.tick(access)
        if place.agents is not None or (self.batch.launch.cluster_blocks > 1 and place.buffer is self.batch.shared):
            self.is_visited = True
            self.engines.visit(place, time)
        return time

    def _check_overlap(self, access: Access, place: Place) -> None:
        early = ~self.awaited[place.lanes // self.batch.width]
        if not early.any():
            return
        rivals = [("write", False), ("write", True)]
        rivals += [] if access.kind == "read" else [("read", False), ("read", True)]
        rivals = [(kind, strong) for kind, strong in rivals if not (strong and access.strong)]
        early &= self.overlapped[place.buffer].touched(place.offsets, len(place.lanes), access.size, rivals)
        if early.any():
            ending = ", which the previous kernel may still be using. Call cudaGridDependencySynchronize() first"
            self._report(access, place, int(early.argmax()), ending)

    def _shadow(self, place: Place) -> tuple[Shadow, int]:
        if place.buffer is self.batch.shared:
            return self.shared, (2 << (place.end - 1 >> _STRETCH_SHIFT)) - (1 << (place.start >> _STRETCH_SHIFT))
        if place.buffer not in self.shadows:
            self.shadows[place.buffer] = Shadow(place.buffer.end, sparse=True)
        return self.shadows[place.buffer], 1

    @staticmethod
    def _same_value(writers: Accessors, cells: np.ndarray, changed: np.ndarray) -> np.ndarray:
        first = writers.other.take(cells)
        return np.where(changed, 0, np.maximum(np.where(first, first, writers.last.take(cells)), BEFORE_LAUNCH))

    def _check_visible(
        self, access: Access, place: Place, shadow: Shadow, writers: Accessors, cells: np.ndarray, lanes: np.ndarray
    ) -> None:
        """A read is safe if any of the threads that stored the value comes before it."""
        stamps = writers.last.take(cells)
        at = self.ordering.unordered(stamps, lanes, shadow.since)
        if not at.size:
            return
        twins = writers.other.take(cells[at])
        racing = twins == 0
        racing[self.ordering.unordered(twins, lanes[at], shadow.since)] = True
        # Only two of the threads that stored one value are remembered; those between them are taken to have too.
        thread, one, another = lanes[at] + self.ordering.first_thread, twins & THREAD, stamps[at] & THREAD
        between = (np.minimum(one, another) <= thread) & (thread <= np.maximum(one, another))
        racing &= ~(between & (twins != 0) & (another < AGENT))
        if racing.any():
            self._report_pairs(access, place, at[racing], stamps[at[racing]], "writes it")

    def _check(
        self,
        access: Access,
        place: Place,
        shadow: Shadow,
        earlier: tuple[str, bool],
        cells: np.ndarray,
        lanes: np.ndarray,
        changed: np.ndarray | None,
    ) -> None:
        accessors = shadow.accessors.get(earlier)
        if accessors is None:
            return
        kind, strong = earlier
        ticketed = strong and access.kind == "write" and shadow is not self.shared
        has_others = accessors.has_others and earlier != ("write", False)
        for slot in (accessors.last, accessors.other) if has_others else (accessors.last,):
            stamps = slot.take(cells)
            at = self.ordering.unordered(stamps, lanes, shadow.since, ticketed)
            if at.size and changed is not None and earlier != ("write", True):
                at = at[changed[at]]
            if at.size:
                deed = "reads it" if kind == "read" else "updates it atomically" if strong else "writes it"
                self._report_pairs(access, place, at, stamps[at], deed)

    def _report_pairs(self, access: Access, place: Place, cells: np.ndarray, stamps: np.ndarray, deed: str) -> None:
        """Of the racing cells, it takes one whose threads lie in different warps if it can."""
        batch, positions = self.batch, cells % len(place.lanes)
        lanes, others = place.lanes[positions], (stamps & THREAD) - self.ordering.first_thread
        same_warp = lanes >> 5 == others >> 5
        at = same_warp.argmin()
        position, stamp = int(positions[at]), int(stamps[at])
        if stamp == IN_FLIGHT:
            self._report(access, place, position, " while a cp.async to it is in flight. Wait for its group first")
            return
        earlier = self.clock.access_at(stamp >> 32)
        if stamp & AGENT:
            engine = self.engines.name_of((stamp & THREAD) - AGENT)
            self._report(
                access, place, position, f", and {engine} {deed} at {earlier.instruction.site}. Nothing waits for that"
            )
            return
        block, thread = divmod(stamp & THREAD, batch.width)
        other = describe_thread(batch.launch, int(self.clock.block_ids[block]), thread)
        pair = f", and {other} {deed} at {earlier.instruction.site}"
        if others[at] // batch.width != lanes[at] // batch.width:
            self._report(access, place, position, f"{pair}. Nothing orders different blocks")
        elif not same_warp[at]:
            self._report(access, place, position, f"{pair}. No __syncthreads() lies between them")
        elif access.volatile or earlier.volatile:  # an old idiom, which must not excuse real races in a program's edits
            text = f"{self._describe(access, place, position)[2]}{pair}. A warp need not run in step: add __syncwarp()"
            batch.note_undefined("lockstep", access.instruction.site, text)
        else:
            self._report(access, place, position, f"{pair}. No __syncthreads() or __syncwarp() lies between them")

    def _report(self, access: Access, place: Place, position: int, ending: str) -> None:
        site, (space, name, deed) = access.instruction.site, self._describe(access, place, position)
        message = f"In {self.batch.launch.kernel.name} at {site}, {deed}{ending}."
        self.batch.findings.races.setdefault((space, name, site), Race(space, name, message, *site))

    def _describe(self, access: Access, place: Place, position: int) -> tuple[Literal["shared", "global"], str, str]:
        """The space, the variable or buffer, and what one lane does there."""
        batch, offset = self.batch, int(place.offsets[position % place.offsets.size])
        space: Literal["shared", "global"] = "shared" if place.buffer is batch.shared else "global"
        if space == "shared":
            name, offset = batch.launch.kernel.shared_variable_at(offset % batch.shared_stride)
        else:
            name, offset = place.buffer.name, offset - place.buffer.start
        return space, name, f"{batch.who(place.lanes[position])} {VERBS[access.kind]} byte {offset} of {space} `{name}`"
