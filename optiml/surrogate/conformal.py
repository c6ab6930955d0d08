"""The quantile behind every interval."""

import numpy as np

COVERAGE = 0.9


def quantile(scores: np.ndarray, groups: np.ndarray, level: float = COVERAGE) -> float:
    """The score that a new group's are below with this chance. Groups count equally, however many scores they have."""
    members = np.unique(groups, return_inverse=True)[1]
    order = np.argsort(scores)
    shares = np.cumsum((1 / np.bincount(members)[members])[order]) / (members.max() + 1)
    return float(scores[order][min(int(np.searchsorted(shares, level)), len(scores) - 1)])
