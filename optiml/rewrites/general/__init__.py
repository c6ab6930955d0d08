"""Rewrites that are not tied to one kind of computation."""

from optiml.rewrites.general import block_shape, coalesce, register_accumulator
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [coalesce.REWRITE, register_accumulator.REWRITE, block_shape.REWRITE]
