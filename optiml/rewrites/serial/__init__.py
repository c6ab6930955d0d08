"""Undoing a kernel's own cooperation, so that its points each run serial code which rewrites can spread afresh.

A kernel's own staging is undone if it fills shared arrays from buffers that it does not change, waits, and reads them,
once or tile by tile, with halos or a short last tile. Several stores to one array must be proved to agree with one
formula. A second array may be computed from the first, unless the tile's place is a quotient and a
remainder of blockIdx.x.
"""
