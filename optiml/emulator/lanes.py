"""Sets of lanes. A lane is a thread, numbered within its batch."""

import functools

import numpy as np

WHOLE_WARP = 0xFFFFFFFF
LANE_BITS = np.uint32(1) << np.arange(32, dtype=np.uint32)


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

    @functools.cached_property
    def warps(self) -> np.ndarray:
        """Those with any lane in the set."""
        return self.bits.nonzero()[0]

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


def warp_bits(flags: np.ndarray) -> np.ndarray:
    """A flag for each lane, as 32 bits for each warp."""
    return np.packbits(flags, bitorder="little").view(np.uint32)


def select(mask: np.ndarray, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(mask, chosen, other if other.dtype is chosen.dtype else other.view(chosen.dtype))
