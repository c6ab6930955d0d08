"""How far a value may be from the truth. This sees only numbers.

    a * (its own noise + the largest noise among elements no larger) + b * eps * |truth| + c * eps * typical

For float and double, a, b and c are 8, 16 and 64. For half, bf16, and float under `precision="fast"`, 3, 2 and 2.
Noise is the original's distance from the truth, and how far its output moves when its inputs move by a last bit.
Typical is the upper quartile of the output's magnitudes, sentinels aside. It allows for cancellation.
"""

from dataclasses import dataclass

import numpy as np

from optiml.core.records import Precision

BINADES = 320
_POOLED = 32  # the smallest values share their noise, so that no bound rests on a handful of samples
_GAP = 64.0  # a ratio between neighbours that separates two populations
_TF32_BIT = 13
_FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}
_SMALLEST_EXPONENT = {"bfloat16": -126, "float16": -24, "float32": -126, "float64": -1022}  # below it, zero will do


@dataclass(frozen=True)
class Tolerance:
    """A value passes if |error| <= by_binade[binade(truth)] + relative * |truth| + noise_factor * (its own noise)."""

    by_binade: np.ndarray
    relative: float
    noise_factor: float

    def at(self, truth: float, noise: float) -> float:
        return float(self.by_binade[binade(np.array(truth))] + self.relative * abs(truth) + self.noise_factor * noise)


def fixed(relative: float, absolute: float) -> Tolerance:
    return Tolerance(np.full(BINADES, absolute), relative, 0.0)


def last_bit(dtype: str, precision: Precision) -> int:
    return _TF32_BIT if precision == "fast" and dtype == "float32" else 0


def derived(dtype: str, precision: Precision, truth: np.ndarray, noise: np.ndarray) -> Tolerance:
    """From samples of the true values, and of how far the original's rounding moves each."""
    if "float" not in dtype:
        return Tolerance(np.zeros(BINADES), 0.0, 2.0)  # an integer may move only if the original's does
    epsilon = 2.0 ** (last_bit(dtype, precision) - _FRACTION_BITS[dtype])
    # In units of the last place. With ten bits there is no room for a wide margin.
    relative, of_typical, noise_factor = (16, 64, 8) if epsilon < 1e-6 else (2, 2, 3)
    known = np.isfinite(truth) & np.isfinite(noise)
    magnitude, noise = np.abs(truth[known]), noise[known]
    typical = typical_magnitude(magnitude)
    underflow = 4 * 2.0 ** _SMALLEST_EXPONENT[dtype]
    pooled = _pooled(magnitude, noise, epsilon * (magnitude + typical) + underflow)
    return Tolerance(
        noise_factor * pooled + of_typical * epsilon * typical + underflow, relative * epsilon, noise_factor
    )


def binade(values: np.ndarray) -> np.ndarray:
    return np.where(values == 0, 0, np.clip(np.frexp(values)[1] + BINADES // 2, 0, BINADES - 1))


def typical_magnitude(magnitudes: np.ndarray) -> float:
    """The upper quartile, leaving out sentinels such as the -1e30 of a mask, which would excuse any error."""
    distinct = np.unique(magnitudes[magnitudes > 0])
    if not distinct.size:
        return 0.0
    gaps = np.flatnonzero(distinct[1:] / _GAP > distinct[:-1]) + 1
    gaps = gaps[gaps >= max(4, distinct.size // 8)]
    return float(np.quantile(distinct[: gaps[0]] if gaps.size else distinct, 0.75, method="lower"))


def _pooled(magnitude: np.ndarray, noise: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """For each binade, the largest noise among values no larger. Small values so keep small bounds."""
    pooled = np.zeros(BINADES)
    if not noise.any():
        return pooled
    # Rounding errors form a continuum. Beyond a gap lie jumps, where a comparison came out the other way:
    # those excuse their own element only.
    ratio = noise / rounding
    start = max(1.0, float(np.median(ratio)))
    ladder = np.concatenate([[start], np.sort(ratio[ratio > start])])
    gaps = np.flatnonzero(ladder[1:] / _GAP > ladder[:-1])
    smooth = ratio <= ladder[gaps[0] if gaps.size else -1]
    bins = binade(magnitude)
    np.maximum.at(pooled, bins[smooth], noise[smooth])
    pooled = np.maximum.accumulate(pooled)
    nonzero = np.sort(bins[bins > 0])
    if nonzero.size:
        shared = nonzero[min(_POOLED, nonzero.size // 4)]
        pooled[:shared] = pooled[shared]
    return pooled
