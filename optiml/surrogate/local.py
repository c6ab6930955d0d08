"""What this user's own measurements on one card add to the model. It needs no training, so a run's last one counts."""

from collections.abc import Sequence

import numpy as np

from optiml.surrogate.anchors import distances
from optiml.surrogate.conformal import quantile
from optiml.surrogate.data import Measurement
from optiml.surrogate.features import RESOURCES, Programs
from optiml.surrogate.learned import Model

ROWS = 2000  # the newest are used
CALIBRATING_OPERATIONS, CALIBRATING_ROWS = 4, 30
_NEIGHBOURS = 32
_TESTED_ROWS = 200
# As in `anchors.SHARED`, for programs of different runs: nearly all is shared only with the same program.
_SHARED = ((0.25, 1.0), (0.72, 0.1))
_RIDGE = 1.0  # in operations


class Local:
    def __init__(self, model: Model, rows: Sequence[Measurement]) -> None:
        predicted = model.predict(Programs([each.observation for each in rows], [each.card for each in rows]))
        self._signatures = predicted.signatures
        self._errors = np.log([each.milliseconds for each in rows]) - predicted.log_ms
        self._widths = predicted.spread * model.calibration.time
        self._operations = np.unique([each.operation for each in rows], return_inverse=True)[1]
        self._trend = self._fit_trend(np.ones(len(rows), bool))

    def correction(self, signature: np.ndarray) -> tuple[float, float]:
        """What to add to a log time, and the share of its interval's width that is left."""
        return self._correction(signature, self._trend, np.ones(len(self._errors), bool))

    def stretch(self) -> float | None:
        """How much wider the intervals must be to hold on operations left out; None while there are too few."""
        operations = self._operations
        if len(set(operations)) < CALIBRATING_OPERATIONS or len(operations) < CALIBRATING_ROWS:
            return None
        tested = np.random.default_rng(0).permutation(len(operations))[:_TESTED_ROWS]
        trends = {each: self._fit_trend(operations != each) for each in set(operations[tested])}
        scores = []
        for row in tested:
            shift, left = self._correction(
                self._signatures[row], trends[operations[row]], operations != operations[row]
            )
            scores.append(abs(self._errors[row] - shift) / (left * self._widths[row]))
        return max(1.0, quantile(np.array(scores), operations[tested]))

    def _fit_trend(self, known: np.ndarray) -> np.ndarray:
        """How far off each resource is on this card. Operations count equally."""
        design, operations = _design(self._signatures[known]), self._operations[known]
        weighted = design.T / np.bincount(operations)[operations]
        return np.linalg.solve(weighted @ design + _RIDGE * np.eye(design.shape[1]), weighted @ self._errors[known])

    def _correction(self, signature: np.ndarray, trend: np.ndarray, known: np.ndarray) -> tuple[float, float]:
        rows = known.nonzero()[0]
        apart = distances(signature[None], self._signatures)[0]
        rows = rows[np.argsort(apart[rows])[:_NEIGHBOURS]]
        near = self._signatures[rows]
        among = _shared(distances(near, near))
        np.fill_diagonal(among, 1)
        weights = np.linalg.solve(among, _shared(apart[rows]))
        shift = _design(signature[None])[0] @ trend + weights @ (self._errors[rows] - _design(near) @ trend)
        return float(shift), float(np.sqrt(max(1 - weights @ _shared(apart[rows]), 0.25)))


def _shared(distance: np.ndarray) -> np.ndarray:
    return np.sum([part * np.exp(-distance / reach) for part, reach in _SHARED], axis=0)


def _design(signatures: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(signatures)), signatures[:, :RESOURCES] / 2])
