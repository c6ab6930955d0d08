"""The bytes of global memory that one launch or copy touches."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from optiml.emulator.memory import Buffer

_UNMERGED_ACCESSES = 256


class Spans(NamedTuple):
    """Sorted ranges of offsets, with a gap between each and the next."""

    starts: np.ndarray
    ends: np.ndarray

    def covers(self, other: "Spans") -> bool:
        at = np.searchsorted(self.starts, other.starts, side="right")
        return bool((other.ends <= np.append(0, self.ends)[at]).all())

    def first_shared_with(self, other: "Spans") -> int | None:
        at = np.searchsorted(self.ends, other.starts, side="right")
        following = np.append(self.starts, np.iinfo(np.int64).max)[at]
        shared = np.maximum(following, other.starts)[following < other.ends]
        return int(shared[0]) if shared.size else None

    def offsets(self) -> np.ndarray:
        lengths = self.ends - self.starts
        return np.arange(lengths.sum()) + (self.ends - lengths.cumsum()).repeat(lengths)


NOWHERE = Spans(np.zeros(0, np.int64), np.zeros(0, np.int64))


def union(*parts: Spans) -> Spans:
    starts, ends = (np.sort(np.concatenate(side)) for side in zip(NOWHERE, *parts, strict=True))
    if not starts.size:
        return NOWHERE
    gaps = starts[1:] > ends[:-1]
    return Spans(starts[np.append(True, gaps)], ends[np.append(gaps, True)])


class Footprint:
    """Unless it is `exact`, it knows only which buffers had which kinds of access."""

    def __init__(self, exact: bool = False) -> None:
        self.exact = exact
        self._parts: dict[tuple[Buffer, str], list[Spans]] = defaultdict(list)

    def add(self, buffer: Buffer, kind: str, offsets: np.ndarray, size: int) -> None:
        parts = self._parts[buffer, kind]
        if self.exact:
            parts.append(Spans(offsets, offsets + size))
            if len(parts) > _UNMERGED_ACCESSES:
                parts[:] = [union(*parts)]

    def buffers(self, *kinds: str) -> set[Buffer]:
        return {buffer for buffer, kind in self._parts if kind in kinds}

    def spans(self, buffer: Buffer, *kinds: str) -> Spans:
        return union(*(part for kind in kinds for part in self._parts.get((buffer, kind), ())))
