"""Rewrites that let threads share data through tiles: see docs/rewrites.md."""

from optiml.rewrites.contraction import matmul_tile, pad_shared, staged_scan, tensor_cores, tiled_transpose
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    tensor_cores.REWRITE,
    matmul_tile.REWRITE,
    staged_scan.REWRITE,
    tiled_transpose.REWRITE,
    pad_shared.REWRITE,
]
