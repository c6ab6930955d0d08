"""Matrix products and their kin, in tiles of registers or on tensor cores.

A contraction folds terms with +, *, min, max or a bitwise operator, each made of values that depend on the row and
values that depend on the column. Rows, columns, steps and batches may span several axes. Flat indices, loops over
outputs, accumulators in memory, partial sums, stepping pointers, clipped windows, guards, triangles, the kernel's own
tiles and a block that shares one sum are seen through; half-precision and complex accumulators are not.

Unless the precision is exact, factors are regrouped and guards become zeros, and the original loop computes again what
then comes out non-finite. Sizes and pointers that rule out vectors stay in the tiled kernel, but for `warpgroups`,
whose lines must start at multiples of 16 bytes. Built for plain sm_90, that takes about twice as long. `tensor_cores`
needs compute capability 8.0, and on plain `char` does not compile where that is unsigned.
"""
