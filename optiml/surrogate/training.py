"""Fitting the model to measurements. Its errors are always judged on operations that a fit did not see."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
from scipy.optimize import least_squares
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import GroupKFold

from optiml.core.errors import InputError
from optiml.surrogate.anchors import distances, ratio_width
from optiml.surrogate.conformal import quantile
from optiml.surrogate.data import Measurement, card_key
from optiml.surrogate.features import Programs
from optiml.surrogate.forest import Forest
from optiml.surrogate.learned import Calibration, Model
from optiml.surrogate.resources import Constants

FOLDS = 5
TREES = 60
_LANDMARKS = 2000
_FITTED_ROWS = 2500  # for the constants
_PRIOR_ROWS = 0.5  # how strongly a constant is drawn to its default
_ORIGINALS_SHARE = 0.25  # of an operation's weight: an original's error is in every one of its speedups
_SMALLEST_ERROR = 0.01  # as a logarithm
_LARGEST_CORRECTION = 0.4  # larger errors have causes of their own, and teach little


def train(measurements: Sequence[Measurement], *, trees: int = TREES) -> Model:
    rows = [each for each in measurements if each.observation.is_complete]
    operations = np.unique([each.operation for each in rows], return_inverse=True)[1]
    if len(set(operations)) < FOLDS:
        raise InputError(f"Training needs traced measurements of at least {FOLDS} operations.")
    weights, programs = _weights(rows, operations), programs_of(rows)
    constants = fit_constants(rows, weights)
    features, signatures = programs.features(constants)
    residuals = np.log([each.milliseconds for each in rows]) - np.log(programs.milliseconds(constants))
    landmarks = np.random.default_rng(0).permutation(len(rows))[:_LANDMARKS]
    folds = list(GroupKFold(FOLDS).split(features, groups=operations))

    errors, distance, spreads = np.zeros((3, len(rows)))
    for seen, unseen in folds:
        forest = _residual_trees(features[seen], residuals[seen], weights[seen], trees)
        errors[unseen] = residuals[unseen] - forest.predict(features[unseen])
        distance[unseen] = distances(signatures[unseen], signatures[np.intersect1d(landmarks, seen)]).min(axis=1)
    clues, sizes = np.column_stack([features, distance]), np.log(np.abs(errors) + _SMALLEST_ERROR)
    for seen, unseen in folds:
        spreads[unseen] = np.exp(_spread_trees(clues[seen], sizes[seen], weights[seen], trees).predict(clues[unseen]))
    usual = max(quantile(distance, operations), 1e-3)
    spreads *= (distance / usual).clip(1)

    original, candidate = pairs_with_original(rows)
    apart = np.linalg.norm(signatures[original] - signatures[candidate], axis=1)
    misses = np.abs(errors[original] - errors[candidate]) / ratio_width(spreads[original], spreads[candidate], apart)
    time = quantile(np.abs(errors) / spreads, operations)
    cards = {card_key(each.card): list(each.card.capability) for each in rows}
    return Model(
        constants,
        _residual_trees(features, residuals, weights, trees),
        _spread_trees(clues, sizes, weights, trees),
        signatures[landmarks],
        Calibration(
            time, quantile(misses, operations[candidate]) if len(misses) else time, usual, [*cards.values()], [*cards]
        ),
    )


def programs_of(rows: Sequence[Measurement]) -> Programs:
    return Programs([each.observation for each in rows], [each.card for each in rows])


def pairs_with_original(rows: Sequence[Measurement]) -> tuple[np.ndarray, np.ndarray]:
    """The positions of originals, and of each candidate that was measured on the same card and workload."""
    keys = [(each.card.name, each.operation, each.workload) for each in rows]
    originals = {key: index for index, key in enumerate(keys) if rows[index].origin == "original"}
    pairs = [(originals[key], index) for index, key in enumerate(keys) if originals.get(key, index) != index]
    original, candidate = np.array(pairs, int).reshape(-1, 2).T
    return original, candidate


def fit_constants(rows: Sequence[Measurement], weights: np.ndarray) -> Constants:
    """Robust least squares on the logarithms of the times, and of the constants, which so stay positive."""
    odds = np.minimum(weights * _FITTED_ROWS / len(rows), 1)
    chosen = (np.random.default_rng(0).random(len(rows)) < odds).nonzero()[0]
    programs, measured = programs_of([rows[i] for i in chosen]), np.log([rows[i].milliseconds for i in chosen])
    start, scale = np.log(astuple(Constants())), np.sqrt(weights[chosen] / odds[chosen] / (weights / odds).mean())

    def misfit(logs: np.ndarray) -> np.ndarray:
        errors = np.log(programs.milliseconds(Constants(*np.exp(logs)))) - measured
        softened = errors / (1 + (errors / 0.1) ** 2) ** 0.25  # large errors count by their size, not its square
        return np.concatenate([scale * softened, np.sqrt(_PRIOR_ROWS) * (logs - start)])

    fitted = least_squares(misfit, start, bounds=(start - 2.5, start + 2.5), ftol=1e-4, max_nfev=25).x
    return Constants(*(float(f"{value:.4g}") for value in np.exp(fitted)))


def _weights(rows: Sequence[Measurement], operations: np.ndarray) -> np.ndarray:
    """Operations count equally. The mean is 1."""
    is_original = np.array([each.origin == "original" for each in rows])
    groups = 2 * operations + is_original
    weights = np.where(is_original, _ORIGINALS_SHARE, 1 - _ORIGINALS_SHARE) / np.bincount(groups)[groups]
    return weights / weights.mean()


def _residual_trees(features: np.ndarray, residuals: np.ndarray, weights: np.ndarray, trees: int) -> Forest:
    ensemble = ExtraTreesRegressor(trees, min_samples_leaf=4, max_features=0.4, random_state=0)
    return Forest.of(ensemble.fit(features, residuals.clip(-_LARGEST_CORRECTION, _LARGEST_CORRECTION), weights))


def _spread_trees(clues: np.ndarray, sizes: np.ndarray, weights: np.ndarray, trees: int) -> Forest:
    ensemble = ExtraTreesRegressor(trees // 2, min_samples_leaf=30, max_features=0.3, random_state=0)
    return Forest.of(ensemble.fit(clues, sizes, weights))
