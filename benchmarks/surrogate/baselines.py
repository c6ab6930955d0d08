"""Forecasters to compare with. Like the surrogate, they know nothing of the operation that they are asked about."""

import functools
import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks.surrogate.folds import fold_of, measurements
from benchmarks.surrogate.trees import Tree
from optiml.core.records import Forecast
from optiml.surrogate import Observation, Surrogate
from optiml.surrogate.conformal import quantile
from optiml.surrogate.data import Measurement
from optiml.surrogate.training import pairs_with_original

Key = tuple[str, str, str]


def key_of(row: Measurement) -> Key:
    return row.operation, row.workload, row.program


@functools.cache
def static_forecasts(fold: int) -> tuple[dict[Key, float], float]:
    """Trees on the PTX's opcode counts, the launches' geometry and the buffers' size.

    The log time of each of the fold's rows, and the width of a speedup's 90% interval.
    """
    opcodes = [name for name, _ in Counter(name for row in measurements() for name in row.static).most_common(40)]
    seen, unseen = _split(fold)
    features, times = _static_features(seen, opcodes), np.log([row.milliseconds for row in seen])
    trees = ExtraTreesRegressor(40, min_samples_leaf=2, max_features=0.4, random_state=0)
    errors = times - cross_val_predict(trees, features, times, groups=[r.operation for r in seen], cv=GroupKFold(3))
    predicted = trees.fit(features, times).predict(_static_features(unseen, opcodes))
    return dict(zip(map(key_of, unseen), predicted, strict=True)), _width(seen, errors)


@functools.cache
def random_forecasts(fold: int) -> tuple[dict[Key, float], float]:
    """Each candidate gets the speedup of a random one among the other operations'."""
    (seen, unseen), draw = _split(fold), random.Random(fold)
    times = np.log([row.milliseconds for row in seen])
    original, candidate = pairs_with_original(seen)
    gains = (times[original] - times[candidate]).tolist()

    def guesses(rows: list[Measurement]) -> list[float]:
        return [0.0 if row.origin == "original" else -draw.choice(gains) for row in rows]

    return dict(zip(map(key_of, unseen), guesses(unseen), strict=True)), _width(seen, times - guesses(seen))


class FromStaticCounts:
    """Stands in for the surrogate in a replay. Only the times and their intervals are the baseline's."""

    forecasts = staticmethod(static_forecasts)

    def __init__(self, surrogate: Surrogate, tree: Tree) -> None:
        self.surrogate = surrogate
        times, self.width = self.forecasts(fold_of(tree.operation))
        timed = {digest: each for digest, each in tree.programs.items() if each.milliseconds}
        self.log_ms = {id(each.observation): times[tree.operation, tree.workload, key] for key, each in timed.items()}

    def forecast(self, seen: Observation) -> Forecast:
        found, ms, spread = self.surrogate.forecast(seen), math.exp(self.log_ms[id(seen)]), self.width / math.sqrt(2)
        # Signatures far apart: it knows no likeness between programs.
        signature = (1000 * random.Random(ms).random(),)
        low, high, launches = ms / math.exp(spread), ms * math.exp(spread), ()
        return replace(
            found, milliseconds=ms, low_ms=low, high_ms=high, kernel_ms=launches, spread=spread, signature=signature
        )


class AtRandom(FromStaticCounts):
    forecasts = staticmethod(random_forecasts)


def _split(fold: int) -> tuple[list[Measurement], list[Measurement]]:
    rows = [row for row in measurements() if row.static]
    return [row for row in rows if fold_of(row.operation) != fold], [r for r in rows if fold_of(r.operation) == fold]


def _width(rows: list[Measurement], errors: np.ndarray) -> float:
    original, candidate = pairs_with_original(rows)
    return quantile(np.abs(errors[original] - errors[candidate]), np.array([rows[i].operation for i in candidate]))


def _static_features(rows: list[Measurement], opcodes: list[str]) -> np.ndarray:
    def features(row: Measurement) -> list[float]:
        kernels = row.observation.profile.kernels if row.observation.profile else ()
        threads = [math.prod(each.grid) * math.prod(each.block) * each.count for each in kernels]
        largest = kernels[int(np.argmax(threads))] if kernels else None
        launch = [*largest.grid, *largest.block] if largest else [0] * 6
        launch += [largest.counters.get(name, 0) if largest else 0 for name in ("registers", "shared_bytes")]
        sizes = [row.observation.buffer_bytes, sum(threads), row.observation.buffer_bytes / (sum(threads) + 1)]
        return [*sizes, len(kernels), *launch, *(row.static.get(name, 0) for name in opcodes)]

    return np.log1p([features(row) for row in rows])
