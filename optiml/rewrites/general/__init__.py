"""Rewrites that are not tied to one kind of computation."""

from optiml.rewrites.general import (
    alternatives,
    asynchronous,
    block_shape,
    coalesce,
    constants,
    fuse,
    intrinsics,
    launch_bounds,
    merge_warps,
    parallelise,
    register_accumulator,
    restrict,
    single_precision,
    specialise,
    stencil_tile,
    unroll,
    vectorize,
)
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    fuse.REWRITE,
    single_precision.REWRITE,
    asynchronous.REWRITE,
    parallelise.REWRITE,
    vectorize.REWRITE,
    stencil_tile.REWRITE,
    coalesce.REWRITE,
    merge_warps.REWRITE,
    register_accumulator.REWRITE,
    specialise.REWRITE,
    intrinsics.REWRITE,
    block_shape.REWRITE,
    alternatives.REWRITE,
    constants.REWRITE,
    unroll.REWRITE,
    launch_bounds.REWRITE,
    restrict.REWRITE,
]
