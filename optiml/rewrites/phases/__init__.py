"""Rewrites of kernels whose threads cooperate: see docs/rewrites.md."""

from optiml.rewrites.phases import merge_warps, pack_blocks, warp_atomics
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [merge_warps.REWRITE, pack_blocks.REWRITE, warp_atomics.REWRITE]
