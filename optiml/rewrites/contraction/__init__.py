"""Rewrites of contractions."""

from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = []
