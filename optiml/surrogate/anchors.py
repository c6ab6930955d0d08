"""Forecasts beside one another. Similar programs share their forecasts' errors, so one's time corrects the other's.

The errors in log time are taken for a Gaussian process over the forecasts' signatures.
"""

import math
from collections.abc import Sequence

import numpy as np

from optiml.core.records import Forecast

# Parts of an error's variance, each with the distance at which programs share about three quarters of it.
SHARED = ((0.15, math.inf), (0.8, 0.6), (0.045, 0.05))
_TIMING_NOISE = 0.01
_PRIOR_ANCHORS = 4  # how many measurements the calibrated width is worth, against those of the search itself
_NORMAL_90 = 1.645


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    return np.sqrt(squares.clip(0))


def correlation(distance: np.ndarray) -> np.ndarray:
    return np.sum([part * (1 + distance / reach) * np.exp(-distance / reach) for part, reach in SHARED], axis=0)


def ratio_width(a: np.ndarray, b: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """How far a ratio of two forecasts may be off, if they themselves may be off by `a` and `b`."""
    return np.sqrt(a**2 + b**2 - 2 * a * b * correlation(distance))


def speedup(original: Forecast, candidate: Forecast) -> tuple[float, float, float]:
    """The ratio of the two times, with the ends of its 90% interval."""
    ratio, pair = original.milliseconds / candidate.milliseconds, (original, candidate)
    factor = math.exp(math.sqrt(np.array([1, -1]) @ _covariance(pair) @ np.array([1, -1])))
    return ratio, ratio / factor, ratio * factor


class Anchors:
    """The programs that were measured on one workload, each with its forecast."""

    def __init__(self, forecasts: Sequence[Forecast], measured_ms: Sequence[float]) -> None:
        self._length = max(len(each.signature) for each in forecasts)
        self._signatures = _signatures(forecasts, self._length)
        errors = np.log(measured_ms) - np.log([each.milliseconds for each in forecasts])
        self._inverse = np.linalg.inv(_covariance(forecasts) + _TIMING_NOISE**2 * np.eye(len(forecasts)))
        self._weights = self._inverse @ errors
        # The intervals follow how well the anchors have foretold each other.
        surprise = _NORMAL_90**2 * errors @ self._weights
        self._scale = (_PRIOR_ANCHORS + surprise) / (_PRIOR_ANCHORS + len(forecasts))

    def correct(self, forecasts: Sequence[Forecast]) -> np.ndarray:
        """For each, its milliseconds and the ends of their 90% interval."""
        shared = _between(_signatures(forecasts, self._length), self._signatures)
        variance = _spreads(forecasts) ** 2 - ((shared @ self._inverse) * shared).sum(axis=1)
        width = np.sqrt(self._scale * (variance.clip(0) + _TIMING_NOISE**2))
        centre = np.log([each.milliseconds for each in forecasts]) + shared @ self._weights
        return np.exp(np.stack([centre, centre - width, centre + width], axis=1))


def _spreads(forecasts: Sequence[Forecast]) -> np.ndarray:
    return np.array([each.spread or math.log(each.high_ms / each.low_ms) / 2 for each in forecasts])


def _covariance(forecasts: Sequence[Forecast]) -> np.ndarray:
    signatures = _signatures(forecasts, max(len(each.signature) for each in forecasts))
    matrix = _between(signatures, signatures)
    np.fill_diagonal(matrix, _spreads(forecasts) ** 2)
    return matrix


def _signatures(forecasts: Sequence[Forecast], length: int) -> tuple[np.ndarray, np.ndarray]:
    """With their spreads. A forecast with no signature, or with one of another version's length, shares nothing."""
    known = [0 < len(each.signature) == length for each in forecasts]
    rows = [each.signature if is_known else (0.0,) * length for each, is_known in zip(forecasts, known, strict=True)]
    return np.array(rows).reshape(len(rows), length), _spreads(forecasts) * known


def _between(some: tuple[np.ndarray, np.ndarray], others: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    (a, a_spreads), (b, b_spreads) = some, others
    return np.outer(a_spreads, b_spreads) * correlation(distances(a, b))
