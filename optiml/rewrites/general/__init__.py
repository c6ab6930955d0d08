"""Rewrites that are not tied to one kind of computation."""

from optiml.rewrites.general import (
    alternatives,
    block_shape,
    coalesce,
    constants,
    divisors,
    group_points,
    intrinsics,
    launch_bounds,
    parallelise,
    register_accumulator,
    restrict,
    single_precision,
    specialise,
    stencil_tile,
    tabulate,
    unroll,
    vectorize,
    wide_accesses,
)
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    single_precision.REWRITE,
    parallelise.REWRITE,
    vectorize.REWRITE,
    stencil_tile.REWRITE,
    coalesce.REWRITE,
    register_accumulator.REWRITE,
    group_points.REWRITE,
    tabulate.REWRITE,
    wide_accesses.REWRITE,
    specialise.REWRITE,
    divisors.REWRITE,
    intrinsics.REWRITE,
    block_shape.REWRITE,
    alternatives.REWRITE,
    constants.REWRITE,
    unroll.REWRITE,
    launch_bounds.REWRITE,
    restrict.REWRITE,
]
