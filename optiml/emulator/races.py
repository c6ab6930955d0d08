"""Finds pairs of accesses to one place that nothing orders, of which one changes the value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from optiml.emulator.access import VERBS, Access, Place
from optiml.emulator.memory import Buffer
from optiml.emulator.ordering import BEFORE_LAUNCH, IN_FLIGHT, THREAD, Clock, Ordering
from optiml.emulator.ptx import Site
from optiml.emulator.results import Race
from optiml.emulator.shadow import Accessors, Read, Shadow, by_cell
from optiml.emulator.state import Batch, Lanes, describe_thread

_STRETCH_SHIFT = 7  # shared memory is summarised in stretches of 128 bytes; a global buffer is one stretch


@dataclass
class _Copy:
    """The lanes of one cp.async that have not yet waited for it."""

    site: Site
    size: int
    stretches: int
    offsets: np.ndarray
    lanes: np.ndarray
    commits: np.ndarray  # how many groups each lane had committed before


class RaceCheck:
    """The check for one batch. `overlapped` holds the shadows of an earlier kernel that may still be running."""

    def __init__(self, batch: Batch, clock: Clock, first_block: int, overlapped: dict[Buffer, Shadow]) -> None:
        self.batch = batch
        self.clock = clock
        self.ordering = Ordering(batch, clock, first_block)
        self.shadows = batch.run.shadows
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
        time = self.clock.tick(access.instruction.site)
        if access.strong:
            self.ordering.acquire(place.lanes)
        if shadow.written & stretches:
            cells, each = shadow.cells(place.offsets, len(place.lanes), access.size)
            lanes = by_cell(place.lanes, each)
            if writers := shadow.accessors.get(("write", False)):
                self._check_visible(access, place, shadow, writers, cells, lanes)
            if not access.strong:
                self._check(access, place, shadow, ("write", True), cells, lanes, None)
        stamp = self.ordering.first_thread + (time << 32)
        shadow.postpone(stretches, Read(place.offsets, place.lanes, access.size, stamp, access.strong))

    def write(
        self, access: Access, place: Place, changed: np.ndarray, overwritten: Callable[[], np.ndarray] | None = None
    ) -> None:
        """`changed` flags lanes whose value is new, and `overwritten()` those whose value lost to another lane's."""
        if place.buffer in self.overlapped:
            self._check_overlap(access, place)
        shadow, stretches = self._shadow(place)
        time = self.clock.tick(access.instruction.site)
        if access.observed:
            self.ordering.acquire(place.lanes)
        shadow.catch_up(stretches)
        shadow.written |= stretches
        cells, each = shadow.cells(place.offsets, len(place.lanes), access.size)
        lanes, changed = by_cell(place.lanes, each), by_cell(changed, each)
        for kind, strong in shadow.accessors:
            if not (strong and access.strong):
                self._check(access, place, shadow, (kind, strong), cells, lanes, changed)
        stamps = self.ordering.stamps(time, lanes)
        writers = shadow.of("write", access.strong)
        if access.strong:
            writers.add(cells, stamps)
            self.ordering.release(place.lanes)
            return
        # For plain stores, `other` is an earlier or simultaneous store of the same value.
        all_new = np.count_nonzero(changed) == changed.size
        writers.other[cells] = 0 if all_new else self._same_value(writers, cells, changed)
        writers.last[cells] = stamps
        if writers.add_twins(cells, stamps) and overwritten and (lost := overwritten()).any():
            at = int(lost.argmax())
            self._report_pair(access, place, at, int(writers.last[cells[at]]), "writes a different value")
        if access.asynchronous:
            writers.last[cells] = IN_FLIGHT
            site, commits = access.instruction.site, self.commits[place.lanes]
            self.copies.append(_Copy(site, access.size, stretches, place.offsets, place.lanes, commits))

    def barrier(self, blocks: np.ndarray | None = None) -> None:
        """All threads of the flagged blocks, or of the whole batch, have met."""
        self.ordering.sync_blocks(slice(None) if blocks is None else blocks)
        if blocks is None:
            self.shared.forget(self.clock.now)
            for copy in self.copies:
                self.shared.written |= copy.stretches

    def commit_copies(self, lanes: Lanes) -> None:
        self.commits += lanes.mask

    def await_copies(self, lanes: Lanes, allowed: int) -> None:
        """Completes all but the lanes' last `allowed` groups of copies."""
        for copy in self.copies:
            done = lanes.mask[copy.lanes] & (copy.commits < self.commits[copy.lanes] - allowed)
            if done.any():
                finished = copy.lanes[done]
                cells, each = self.shared.cells(copy.offsets[done], len(finished), copy.size)
                stamps = self.ordering.stamps(self.clock.tick(copy.site), by_cell(finished, each))
                self.shared.of("write", False).last[cells] = stamps
                copy.offsets, copy.lanes, copy.commits = copy.offsets[~done], copy.lanes[~done], copy.commits[~done]
        self.copies = [copy for copy in self.copies if copy.lanes.size]

    def await_previous_kernel(self, lanes: Lanes) -> None:
        self.awaited[lanes.index // self.batch.width] = True

    def _check_overlap(self, access: Access, place: Place) -> None:
        early = ~self.awaited[place.lanes // self.batch.width]
        if not early.any():
            return
        rivals = [("write", False), ("write", True)] + [("read", False), ("read", True)] * (access.kind != "read")
        rivals = [(kind, strong) for kind, strong in rivals if not (strong and access.strong)]
        early &= self.overlapped[place.buffer].touched(place.offsets, len(place.lanes), access.size, rivals)
        if early.any():
            ending = ", which the previous kernel may still be using. Call cudaGridDependencySynchronize() first."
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
        racing &= ~(between & (twins != 0) & (stamps[at] != IN_FLIGHT))
        if racing.any():
            first = int(at[racing.argmax()])
            self._report_pair(access, place, first % len(place.lanes), int(stamps[first]), "writes it")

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
        for slot in (accessors.last,) if earlier == ("write", False) else (accessors.last, accessors.other):
            stamps = slot.take(cells)
            at = self.ordering.unordered(stamps, lanes, shadow.since, ticketed)
            if at.size and changed is not None and earlier != ("write", True):
                at = at[changed[at]]
            if at.size:
                deed = "reads it" if kind == "read" else "updates it atomically" if strong else "writes it"
                self._report_pair(access, place, int(at[0]) % len(place.lanes), int(stamps[at[0]]), deed)
                return

    def _report_pair(self, access: Access, place: Place, position: int, stamp: int, deed: str) -> None:
        if stamp == IN_FLIGHT:
            self._report(access, place, position, " while a cp.async to it is in flight. Wait for its group first.")
            return
        batch, lane = self.batch, int(place.lanes[position])
        block, thread = divmod(stamp & THREAD, batch.width)
        other = describe_thread(batch.launch, int(self.clock.block_ids[block]), thread)
        other_lane = (stamp & THREAD) - self.ordering.first_thread
        if other_lane // batch.width != lane // batch.width:
            missing = "Nothing orders different blocks"
        else:
            missing = f"No __syncthreads(){' or __syncwarp()' * (other_lane >> 5 == lane >> 5)} lies between them"
        self._report(access, place, position, f", and {other} {deed} at {self.clock.sites[stamp >> 32]}. {missing}.")

    def _report(self, access: Access, place: Place, position: int, ending: str) -> None:
        batch, site = self.batch, access.instruction.site
        offset = int(place.offsets[position % place.offsets.size])
        space: Literal["shared", "global"] = "shared" if place.buffer is batch.shared else "global"
        if space == "shared":
            name, offset = batch.launch.kernel.shared_variable_at(offset % batch.shared_stride)
        else:
            name, offset = place.buffer.name, offset - place.buffer.start
        deed = f"{batch.who(place.lanes[position])} {VERBS[access.kind]} byte {offset} of {space} `{name}`"
        message = f"In {batch.launch.kernel.name} at {site}, {deed}{ending}"
        batch.run.races.setdefault((space, name, site), Race(space, name, message, *site))
