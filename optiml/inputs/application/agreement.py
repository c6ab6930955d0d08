"""Whether two runs of a whole program did the same.

Each launcher has passed the strict check by then. This looks for what only the whole run shows, and since rounding
builds up over thousands of launches, its bounds are wider.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from optiml.core.records import Precision
from optiml.core.signature import numpy_dtype
from optiml.inputs.application.record import Recording
from optiml.source import Source
from optiml.verify.tolerance import typical_magnitude

_NUMBER = re.compile(r"[-+]?(0x[\da-f]+|\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_FLOATS = {"bfloat16": "bfloat16", "half": "float16", "double": "float64", "float": "float32"}
_RELATIVE = {"float64": 1e-9, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
_FAST = 2e-2
_NOISE_FACTOR = 8
_CHUNK = 1 << 22


@dataclass(frozen=True)
class Gap:
    """How far two versions of a buffer are apart."""

    floats: float = 0.0  # the largest difference, relative to the value plus the typical value
    others: int = 0  # how many differ, of the integers and the non-finite values


def output_difference(before: Recording, after: Recording, again: Callable[[], Recording]) -> str:
    """Numbers do not count, since most programs print their own times. `again` runs the original once more."""
    old, new = _lines(before), _lines(after)
    if old.keys() == new.keys():
        return ""
    other = _lines(again())
    added = [line for key, line in new.items() if key not in old and old.keys() == other.keys()]
    missing = [line for key, line in old.items() if key in other and key not in new]
    return f'it prints "{added[0]}"' if added else f'it no longer prints "{missing[0]}"' if missing else ""


def _lines(recording: Recording) -> dict[str, str]:
    return {"".join(_NUMBER.sub("0", line).split()): line.strip()[:200] for line in recording.output.splitlines()}


@dataclass(frozen=True)
class Buffers:
    """Compares the device's buffers, as they were when they were freed or the program ended."""

    source: Source
    names: dict[int, str]  # by allocation
    precision: Precision
    ignored: Collection[str]

    def difference(self, before: Recording, after: Recording, noisy: Callable[[], Recording]) -> tuple[str, list[str]]:
        """What is wrong, and the buffers that cannot tell. `noisy` is a run of the original with other rounding."""
        unsteady = []
        for number in self.compared(before):
            name, dtype = self.names.get(number, f"allocation {number + 1}"), self._dtype(before.finals[number])
            gap = self._gap(before, after, number)
            if gap is None:
                return f"`{name}` is gone, or has another size", []
            relative = _FAST if self.precision == "fast" and dtype == "float32" else _RELATIVE.get(dtype, 0.0)
            relative *= self.precision != "exact"
            if gap.floats <= relative and not gap.others:
                continue
            noise = self._gap(before, noisy(), number) or Gap()
            if gap.floats > relative + _NOISE_FACTOR * noise.floats:
                return f"`{name}` ends up different, by up to {gap.floats:.2g} of its values' size", []
            if gap.others > _NOISE_FACTOR * noise.others:
                return f"`{name}` ends up different in {gap.others} places", []
            unsteady.append(name)
        return "", unsteady

    def compared(self, recording: Recording) -> list[int]:
        saved = (number for number in sorted(recording.finals) if (recording.folder / f"final-{number}").exists())
        return [number for number in saved if self.names.get(number) not in self.ignored]

    def _dtype(self, type: str) -> str:
        """A struct is read as words of the first type in _FLOATS that it holds."""
        words = [type]
        for word in words:
            members = self.source.member_types(word.rstrip("*").split("<")[0].rpartition("::")[2]).values()
            words += {self.source.aliases.get(each.name, each).name for each in members} - set(words)
        return next((dtype for word, dtype in _FLOATS.items() if any(word in each for each in words)), "uint8")

    def _gap(self, a: Recording, b: Recording, number: int) -> Gap | None:
        paths = [each.folder / f"final-{number}" for each in (a, b)]
        if not paths[1].exists() or paths[0].stat().st_size != paths[1].stat().st_size:
            return None
        dtype = numpy_dtype(self._dtype(a.finals[number]))
        raw = [np.memmap(path, np.uint8, "r") for path in paths]
        old, new = (each[: each.size // dtype.itemsize * dtype.itemsize].view(dtype) for each in raw)
        with np.errstate(all="ignore"):
            sample = np.abs(old[:: old.size // _CHUNK * 61 + 1].astype(np.float64))
            typical = typical_magnitude(sample[np.isfinite(sample) & (sample > _least_normal(dtype))])
            gaps = [_gap(old[at : at + _CHUNK], new[at : at + _CHUNK], typical) for at in range(0, old.size, _CHUNK)]
        return Gap(max((each.floats for each in gaps), default=0.0), sum(each.others for each in gaps))


def _gap(old: np.ndarray, new: np.ndarray, typical: float) -> Gap:
    bits = f"u{old.itemsize}"
    differing = np.flatnonzero(old.view(bits) != new.view(bits))
    if old.dtype == np.uint8:
        return Gap(others=differing.size)
    a, b = old[differing].astype(np.float64), new[differing].astype(np.float64)
    # An integer in a struct of floats looks like a denormal number or a NaN.
    size = np.maximum(np.abs(a), np.abs(b))
    is_float = np.isfinite(size) & (size >= _least_normal(old.dtype))
    errors = np.abs(a - b)[is_float] / (np.abs(a[is_float]) + (typical or size[is_float]))
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return Gap(float(errors.max(initial=0)), int(np.count_nonzero(~is_float & ~is_same)))


def _least_normal(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).tiny) if dtype.itemsize >= 4 else 0.0
