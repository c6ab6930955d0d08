"""Rewrites of reductions."""

from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = []
