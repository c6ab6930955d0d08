"""Forecasts of speedups beside their measurements."""

from dataclasses import dataclass

import numpy as np

from optiml.surrogate.conformal import quantile


def by_operation(values: np.ndarray, operations: np.ndarray) -> float:
    return float(np.mean([values[operations == each].mean() for each in set(operations)]))


@dataclass(frozen=True)
class Scored:
    """Speedups as logarithms, one for each candidate."""

    operations: np.ndarray
    measured: np.ndarray
    predicted: np.ndarray
    width: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return np.abs(self.predicted - self.measured)

    def error_factor(self, level: float) -> float:
        return float(np.exp(quantile(self.errors, self.operations, level)))

    def coverage(self) -> float:
        return by_operation(self.errors <= self.width, self.operations)

    def where(self, chosen: np.ndarray) -> "Scored":
        return Scored(self.operations[chosen], self.measured[chosen], self.predicted[chosen], self.width[chosen])
