"""Rewrites of reductions: see docs/rewrites.md."""

from optiml.rewrites.reduction import (
    aggregate_atomics,
    lanes_per_column,
    lanes_per_row,
    look_ahead,
    privatise_atomics,
    shuffle_trees,
)
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    aggregate_atomics.REWRITE,
    privatise_atomics.REWRITE,
    lanes_per_row.REWRITE,
    lanes_per_column.REWRITE,
    look_ahead.REWRITE,
    shuffle_trees.REWRITE,
]
