"""A scikit-learn ensemble as plain arrays, which load without pickles and predict without scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one table. A leaf is its own child, and a prediction is the mean of its leaves."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # [node, whether the feature is above the threshold]
    value: np.ndarray

    @staticmethod
    def of(ensemble: Any) -> "Forest":
        """From a fitted ExtraTreesRegressor."""
        trees = [each.tree_ for each in ensemble.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
        children = [
            root + np.where(pair < 0, np.arange(len(pair))[:, None], pair)
            for root, tree in zip(roots, trees, strict=True)
            for pair in [np.stack([tree.children_left, tree.children_right], axis=1)]
        ]
        # Features are float32, so a threshold that is rounded down divides them as before.
        exact = np.concatenate([tree.threshold for tree in trees])
        nearest = exact.astype(np.float32)
        return Forest(
            roots.astype(np.int32),
            np.concatenate([tree.feature.clip(0) for tree in trees]).astype(np.int16),
            np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest),
            np.concatenate(children).astype(np.int32),
            np.concatenate([tree.value.ravel() * (tree.children_left < 0) for tree in trees]).astype(np.float16),
        )

    def predict(self, features: np.ndarray) -> np.ndarray:
        features = features.astype(np.float32)  # as scikit-learn compares them
        rows, nodes = np.arange(len(features))[:, None], np.tile(self.roots, (len(features), 1))
        while True:
            above = features[rows, self.feature[nodes]] > self.threshold[nodes]
            nodes, before = self.children[nodes, above.view(np.int8)], nodes
            if np.array_equal(nodes, before):
                return self.value[nodes].mean(axis=1, dtype=float)
