"""Rewrites that let threads share data through tiles: see docs/rewrites.md."""

from optiml.rewrites.contraction import (
    matmul_tile,
    pad_shared,
    staged_rows,
    staged_scan,
    tensor_cores,
    tiled_transpose,
    warpgroups,
)
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    warpgroups.REWRITE,
    tensor_cores.REWRITE,
    matmul_tile.REWRITE,
    staged_rows.REWRITE,
    staged_scan.REWRITE,
    tiled_transpose.REWRITE,
    pad_shared.REWRITE,
]
