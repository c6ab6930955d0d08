"""Every built-in rewrite. Of two moves with one prior, the earlier rewrite's comes first."""

from optiml.rewrites.arithmetic import (
    divisors,
    intrinsics,
    round_near_zero,
    sincos,
    single_precision,
    tabulate,
    wide_sums,
)
from optiml.rewrites.atomics import aggregate_atomics, privatise_atomics, warp_atomics
from optiml.rewrites.contraction import register_tiles, tensor_cores, warpgroups
from optiml.rewrites.fusion import attention, fuse, recompute
from optiml.rewrites.host import asynchronous, batch_steps, direct_buffers, finish_on_device
from optiml.rewrites.knobs import alternatives, constants, launch_bounds, restrict, unroll
from optiml.rewrites.phases import merge_warps, pack_blocks
from optiml.rewrites.pointwise import (
    block_shape,
    coalesce,
    group_points,
    parallelise,
    register_accumulator,
    register_tile,
    specialise,
    vectorize,
    wide_accesses,
)
from optiml.rewrites.reduction import lanes_per_column, lanes_per_row, look_ahead, shuffle_trees
from optiml.rewrites.rewrite import Rewrite
from optiml.rewrites.staging import (
    pad_shared,
    staged_rows,
    staged_scan,
    staged_segments,
    staged_window,
    tabulate_axes,
    tiled_transpose,
)
from optiml.rewrites.time_steps import tiled

REWRITES: list[Rewrite] = [
    attention.REWRITE,
    fuse.REWRITE,
    recompute.REWRITE,
    tiled.REWRITE,
    warpgroups.REWRITE,
    tensor_cores.REWRITE,
    register_tiles.REWRITE,
    staged_rows.REWRITE,
    staged_scan.REWRITE,
    staged_segments.REWRITE,
    tiled_transpose.REWRITE,
    pad_shared.REWRITE,
    aggregate_atomics.REWRITE,
    privatise_atomics.REWRITE,
    lanes_per_row.REWRITE,
    lanes_per_column.REWRITE,
    look_ahead.REWRITE,
    shuffle_trees.REWRITE,
    merge_warps.REWRITE,
    pack_blocks.REWRITE,
    warp_atomics.REWRITE,
    direct_buffers.REWRITE,
    finish_on_device.REWRITE,
    batch_steps.REWRITE,
    asynchronous.REWRITE,
    single_precision.REWRITE,
    parallelise.REWRITE,
    vectorize.REWRITE,
    staged_window.REWRITE,
    register_tile.REWRITE,
    coalesce.REWRITE,
    register_accumulator.REWRITE,
    group_points.REWRITE,
    tabulate.REWRITE,
    tabulate_axes.REWRITE,
    wide_accesses.REWRITE,
    specialise.REWRITE,
    divisors.REWRITE,
    intrinsics.REWRITE,
    sincos.REWRITE,
    wide_sums.REWRITE,
    round_near_zero.REWRITE,
    block_shape.REWRITE,
    alternatives.REWRITE,
    constants.REWRITE,
    unroll.REWRITE,
    launch_bounds.REWRITE,
    restrict.REWRITE,
]
