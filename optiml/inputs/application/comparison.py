"""Whether two runs of an application did the same.

Each winner has passed the strict check by then. This looks for what only the whole run shows, and since rounding
builds up over thousands of launches, its bounds are wider.
"""

import itertools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from optiml.core.records import Precision
from optiml.core.signature import Lane, numpy_dtype
from optiml.verify.tolerance import typical_magnitude
from optiml.workers.capture.recorder import windows
from optiml.workers.capture.records import Observation

_NUMBER = re.compile(r"[-+]?(0x[\da-f]+|\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_SCRATCH = re.compile(r"/\S*optiml-\w+/\d+")  # the folder that a run is given
_RELATIVE = {"float64": 1e-9, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
_FAST = 2e-2
_NOISE_FACTOR = 8
_SAMPLE_STEP = 61
_THREADS = 8

Again = Callable[[], Observation]


@dataclass(frozen=True)
class Region:
    """The part of an allocation from one kernel's pointer to the next, with the numbers in each of its elements."""

    name: str
    allocation: int
    start: int
    end: int
    element_bytes: int
    lanes: tuple[Lane, ...]
    may_be_written: bool
    users: frozenset[tuple[str, str]] = frozenset()  # the symbols of kernels, each with the path of a pointer to it


@dataclass(frozen=True)
class Gap:
    """How far two versions of a buffer are apart."""

    floats: float = 0.0  # the largest difference, relative to the value plus the typical value
    others: int = 0  # how many differ, of the integers and the non-finite values


def output_difference(before: Observation, after: Observation, again: Again) -> str:
    """Numbers do not count, since most programs print their own times. `again` runs the original once more."""
    old, new = _lines(before), _lines(after)
    if old.keys() == new.keys():
        return ""
    other = _lines(again())
    added = [line for key, line in new.items() if key not in old and old.keys() == other.keys()]
    missing = [line for key, line in old.items() if key in other and key not in new]
    return f'it prints "{added[0]}"' if added else f'it no longer prints "{missing[0]}"' if missing else ""


def compared(regions: Sequence[Region], before: Observation) -> list[Region]:
    return [each for each in regions if each.may_be_written and each.lanes and each.allocation in before.finals]


def buffer_difference(
    regions: Sequence[Region], precision: Precision, before: Observation, after: Observation, noisy: Again
) -> tuple[str, list[str]]:
    """What is wrong, and the buffers that cannot tell. `noisy` is a run of the original with other rounding."""
    lock = threading.Lock()

    def other() -> Observation:
        with lock:
            return noisy()

    def judged(region: Region) -> tuple[str, bool]:
        if region.allocation not in after.finals:
            return f"`{region.name}` is gone, or has another size" if region.allocation in other().finals else "", True
        is_unsteady = False
        for lane in region.lanes:
            relative = _FAST if precision == "fast" and lane.dtype == "float32" else _RELATIVE.get(lane.dtype, 0.0)
            relative = 0.0 if precision == "exact" else relative
            gap = _gap(region, lane, before, after)
            if gap.floats <= relative and not gap.others:
                continue
            noise = _gap(region, lane, before, other()) if region.allocation in other().finals else gap
            if gap.floats > relative + _NOISE_FACTOR * noise.floats:
                return f"`{region.name}` ends up different, by up to {gap.floats:.2g} of its values' size", True
            if gap.others > _NOISE_FACTOR * noise.others:
                return f"`{region.name}` ends up different in {gap.others} places", True
            is_unsteady = True
        return "", is_unsteady

    with ThreadPoolExecutor(_THREADS) as threads:
        found = list(zip(own := compared(regions, before), threads.map(judged, own), strict=True))
    wrong = next((wrong for _, (wrong, _) in found if wrong), "")
    return wrong, [] if wrong else list(dict.fromkeys(region.name for region, (_, is_unsteady) in found if is_unsteady))


def _lines(seen: Observation) -> dict[str, str]:
    lines = _SCRATCH.sub("", seen.output).splitlines()
    return {"".join(_NUMBER.sub("0", line).split()): line.strip()[:200] for line in lines}


def _gap(region: Region, lane: Lane, a: Observation, b: Observation) -> Gap:
    old, new = (list(_values(region, lane, each)) for each in (a, b))
    if not lane.is_float:
        return Gap(others=sum(int(np.count_nonzero(x != y)) for x, y in zip(old, new, strict=True)))
    with np.errstate(all="ignore"):
        samples = itertools.chain([np.zeros(0)], (each[::_SAMPLE_STEP].ravel().astype(np.float64) for each in old))
        sample = np.abs(np.concatenate(list(samples)))
        typical = typical_magnitude(sample[np.isfinite(sample) & (sample > 0)])
        gaps = [_float_gap(x, y, typical) for x, y in zip(old, new, strict=True)]
    return Gap(max((each.floats for each in gaps), default=0.0), sum(each.others for each in gaps))


def _float_gap(old: np.ndarray, new: np.ndarray, typical: float) -> Gap:
    differing = old != new
    a, b = old[differing].astype(np.float64), new[differing].astype(np.float64)
    size = np.maximum(np.abs(a), np.abs(b))
    is_finite = np.isfinite(size)
    errors = np.abs(a - b)[is_finite] / (np.abs(a[is_finite]) + (typical or size[is_finite]))
    return Gap(float(errors.max(initial=0)), int(np.count_nonzero(~is_finite & ~(np.isnan(a) & np.isnan(b)))))


def _values(region: Region, lane: Lane, seen: Observation) -> Iterator[np.ndarray]:
    """A lane of the whole elements in each part that was saved."""
    data, dtype, size = (
        np.memmap(seen.final(region.allocation), np.uint8, "r"),
        numpy_dtype(lane.dtype),
        region.element_bytes,
    )
    for window in windows(data.size):
        first = -(-max(window.start - region.start, 0) // size)
        count = (min(window.stop, region.end) - region.start) // size - first
        if count > 0:
            offset = region.start + first * size + lane.offset
            yield np.ndarray((count, lane.width), dtype, data, offset, (size, dtype.itemsize))
