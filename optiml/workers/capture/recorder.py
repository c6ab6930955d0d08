"""What is kept of one process's allocations and launches, on either device."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from optiml.workers.capture.records import Launched, Observation, Piece, Plan, Snapshot, Total, Wanted, WantedPointer

NEVER = 1 << 63
WHOLE_BYTES = 128 << 20  # of a larger allocation, only what the launch points to is saved, and of floats a part
_WHOLE_INTEGER_BYTES = 512 << 20
_PART_ELEMENTS = 4096 * 3 * 3 * 5 * 7  # whole pages, and whole rows for most short lengths of row
_MOST_SAVED_BYTES = 16 << 30  # of all launches together
_CHUNK_BYTES = 16 << 20
_EVERY_LAUNCH = 48  # of a kernel; later ones are looked at ever more rarely
_NUDGED_LAUNCHES = {0, *(4**power for power in range(16))}
_MOST_CLEARED, _MOST_FINALS = 4096, 256
_WINDOWS, _WINDOW_BYTES = 64, 512 << 10


class Memory(Protocol):
    def fetch(self, address: int, nbytes: int) -> bytes: ...

    def store(self, address: int, data: bytes) -> None: ...

    def variable(self, symbol: str) -> tuple[int, int]: ...


class PlanComplete(Exception):
    """The rest of the run has nothing that is wanted."""


class _Unsaved(Exception):
    pass


@dataclass
class _Allocation:
    number: int  # -1 for one that the run which this one is compared with did not make
    address: int
    nbytes: int
    is_used: bool = False  # by a launch that was looked at


def windows(nbytes: int) -> list[slice]:
    """The parts of an allocation that two runs compare: all of 32 MiB, else as much, spread from end to end."""
    if nbytes <= _WINDOWS * _WINDOW_BYTES:
        return [slice(0, nbytes)]
    starts = [(nbytes - _WINDOW_BYTES) * at // (_WINDOWS - 1) for at in range(_WINDOWS)]
    return [slice(start, start + _WINDOW_BYTES) for start in starts]


class Recorder:
    def __init__(self, plan: Plan, seen: Observation, process: int, memory: Memory) -> None:
        self.plan, self.seen, self.process, self.memory = plan, seen, process, memory
        self._live: list[_Allocation] = []  # by address
        self._nudged: set[tuple[int, int]] = set()
        self._saved_bytes = 0

    def allocated(self, address: int, nbytes: int) -> bool:
        """Whether it is to be cleared. A patch may add allocations, so the others are known by their sizes."""
        number, expected = len(self.seen.allocations), self.plan.allocations
        if expected is not None and expected[number : number + 1] != (nbytes,):
            number = -1
        else:
            self.seen.allocations.append(nbytes)
        bisect.insort(self._live, _Allocation(number, address, nbytes), key=lambda each: each.address)
        return 0 <= number < _MOST_CLEARED

    def freeing(self, address: int) -> None:
        if (own := self._find(address)) is None:
            return
        self._live.remove(own)
        is_first_run = self.plan.allocations is None and not self.plan.wanted
        is_new = is_first_run and own.is_used and own.number < _MOST_CLEARED and len(self.seen.finals) < _MOST_FINALS
        if is_new or own.number in self.plan.finals:
            self._save_final(own)

    def freeing_all(self) -> None:
        for own in sorted(self._live, key=lambda each: each.number):
            self.freeing(own.address)

    def launching(self, launch: Launched) -> int:
        """Returns the ordinal of the kernel's next launch that matters."""
        words = (np.frombuffer(each, np.uint64, len(each) // 8).tolist() for each in launch.arguments)
        homes = {word: own for word in itertools.chain(*words) if (own := self._find(word))}
        launch = replace(launch, places={word: (own.number, word - own.address) for word, own in homes.items()})
        if launch.key in self.plan.wanted:
            self.seen.snapshots.append(self._snapshot(launch, self.plan.wanted[launch.key]))
            if len(self.seen.snapshots) == len(self.plan.wanted):
                raise PlanComplete
        if launch.symbol not in self.plan.sampled:
            later = (key[2] for key in self.plan.wanted if key[:2] == launch.key[:2] and key > launch.key)
            return min(later, default=NEVER)
        for own in homes.values():
            own.is_used = True
            self._nudge(own, launch.ordinal)
        self.seen.launches.append(launch)
        # An odd step does not keep meeting the same launch of a loop that has an even number of them.
        return launch.ordinal + (1 if launch.ordinal < _EVERY_LAUNCH else launch.ordinal // 8 | 1)

    def timed(self, symbol: str, launches: int, ms: float) -> None:
        self.seen.totals[symbol] = self.seen.totals.get(symbol, Total()) + Total(launches, ms)

    def finish(self, counts: dict[str, int], times: dict[tuple[str, int], float]) -> None:
        """With each kernel's number of launches, and the times of those that were looked at, by ordinal."""
        following = dict(counts)
        for at, launch in reversed(list(enumerate(self.seen.launches))):
            if launch.process == self.process:
                ms, later = times.get((launch.symbol, launch.ordinal), 0.0), following.get(launch.symbol, 0)
                self.seen.launches[at] = replace(launch, ms=ms, stands_for=max(1, later - launch.ordinal))
                following[launch.symbol] = launch.ordinal

    def _find(self, address: int) -> _Allocation | None:
        at = bisect.bisect(self._live, address, key=lambda each: each.address) - 1
        return self._live[at] if at >= 0 and address < self._live[at].address + self._live[at].nbytes else None

    def _save_final(self, own: _Allocation) -> None:
        with self.seen.final(own.number).open("wb") as file:
            for window in windows(own.nbytes):
                if not (data := self.memory.fetch(own.address + window.start, window.stop - window.start)):
                    return
                file.seek(window.start)
                file.write(data)
        self.seen.finals.add(own.number)

    def _nudge(self, own: _Allocation, ordinal: int) -> None:
        """As another order of operations would, before a kernel's launches 0, 1, 4, 16 and so on."""
        if ordinal not in _NUDGED_LAUNCHES or (own.number, ordinal) in self._nudged:
            return
        self._nudged.add((own.number, ordinal))
        random = np.random.default_rng([abs(own.number), ordinal])
        for floats in (each for each in self.plan.nudged if each.allocation == own.number):
            dtype, address = np.dtype(floats.dtype), own.address + floats.offset
            values = np.frombuffer(self.memory.fetch(address, floats.nbytes - floats.nbytes % dtype.itemsize), dtype)
            is_ordinary = np.isfinite(values) & (np.abs(values) >= np.finfo(dtype).tiny)
            steps = np.where(is_ordinary, random.integers(-1, 2, values.size, np.int8), 0)
            self.memory.store(address, (values.view(f"i{dtype.itemsize}") + steps).tobytes())

    def _snapshot(self, launch: Launched, wanted: Wanted) -> Snapshot:
        try:
            pointers = {launch.address(each.argument, each.offset): each for each in wanted.pointers}
            pieces = self._pieces({at: each for at, each in pointers.items() if at}, wanted.counts)
            saved = tuple(replace(e, file=self._save(*_part_of(e, pointers.get(e.address)))) for e in pieces)
            places = {symbol: self.memory.variable(symbol) for symbol in wanted.variables}
            variables = {symbol: self._save(*place) for symbol, place in places.items() if all(place)}
        except _Unsaved as reason:
            return Snapshot(launch, problem=str(reason))
        return Snapshot(launch, saved, variables)

    def _pieces(self, addresses: dict[int, WantedPointer], counts: Sequence[int]) -> list[Piece]:
        """In a large allocation, one ends where another launch points, unless a count says that it may go further."""
        homes = {address: self._find(address) for address in addresses}
        if None in homes.values():
            raise _Unsaved("it is given memory that came from none of cudaMalloc, its Async, Pitch and Managed forms")
        pieces = []
        for own in {own.address: own for own in homes.values() if own}.values():
            starts = {address - own.address for address in addresses if homes[address] is own}
            is_whole = own.nbytes <= WHOLE_BYTES
            sizes = ((start, addresses[own.address + start].element_bytes) for start in starts)
            reaches = [range(start, start + count * size) for start, size in sizes for count in counts]
            others = () if is_whole else self.plan.cuts.get(own.number, ())
            ends = (at for at in others if not any(at in each and each.stop <= own.nbytes for each in reaches))
            cuts = sorted({0, own.nbytes, *starts, *ends})
            spans = [(start, end) for start, end in itertools.pairwise(cuts) if is_whole or start in starts]
            pieces += [Piece(own.address + start, end - start, own.number, "") for start, end in spans]
        return sorted(pieces, key=lambda piece: piece.address)

    def _save(self, address: int, nbytes: int) -> str:
        self._saved_bytes += nbytes
        if self._saved_bytes > _MOST_SAVED_BYTES:
            raise _Unsaved(f"the buffers pass the {_MOST_SAVED_BYTES >> 30} GiB that are saved. Use a smaller input")
        path = self.plan.folder / f"{sum(1 for _ in self.plan.folder.iterdir())}.npy"
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (nbytes,)})
            saved = sum(file.write(self.memory.fetch(*chunk)) for chunk in _chunks(address, nbytes))
        if not saved or saved < nbytes:
            raise _Unsaved("its memory could not be read")
        return str(path)


def _part_of(piece: Piece, pointer: WantedPointer | None) -> tuple[int, int]:
    """The address and the size of what is saved of it."""
    if pointer is None or piece.nbytes <= (_WHOLE_INTEGER_BYTES if pointer.has_integers else WHOLE_BYTES):
        return piece.address, piece.nbytes
    nbytes = _PART_ELEMENTS * pointer.element_bytes
    return piece.address + piece.nbytes // nbytes // 2 * nbytes, min(nbytes, piece.nbytes)


def _chunks(address: int, nbytes: int) -> Iterator[tuple[int, int]]:
    return ((address + done, min(_CHUNK_BYTES, nbytes - done)) for done in range(0, nbytes, _CHUNK_BYTES))
