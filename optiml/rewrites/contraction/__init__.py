"""Rewrites that let threads share data through tiles: see docs/rewrites-contraction.md."""

from optiml.rewrites.contraction import padding, register_tiles, staged_scan, tensor_cores, tiled_transpose
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    tensor_cores.REWRITE,
    register_tiles.REWRITE,
    staged_scan.REWRITE,
    tiled_transpose.REWRITE,
    padding.REWRITE,
]
