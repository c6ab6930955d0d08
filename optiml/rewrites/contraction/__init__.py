"""Rewrites that let threads share data through tiles.

A contraction folds terms with +, *, min, max or a bitwise operator, each made of values that depend on the row and
values that depend on the column. Rows, columns, steps and batches may span several axes. Flat indices, loops over
outputs, accumulators in memory, partial sums, stepping pointers, clipped windows, guards, triangles, the kernel's own
tiles and a block that shares one sum are seen through; half-precision and complex accumulators are not.

Unless the precision is exact, factors are regrouped and guards become zeros, and the original loop computes again what
then comes out non-finite. Sizes and pointers that rule out vectors stay in the tiled kernel, but for `warpgroups`,
whose lines must start at multiples of 16 bytes. Built for plain sm_90, that takes about twice as long. `tensor_cores`
needs compute capability 8.0, and on plain `char` does not compile where that is unsigned.

A kernel's own staging is undone if it fills shared arrays from buffers that it does not change, waits, and reads them,
once or tile by tile, with halos or a short last tile. Several stores to one array must agree with one formula at 1,500
sampled places each. A second array may be computed from the first, unless the tile's place is a quotient and a
remainder of blockIdx.x.

`staged_rows` takes whole rows up to the timed width, touched in any order; or chunks at any width, where each outermost
loop steps through the row with neighbours up to 16 columns apart.
"""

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
