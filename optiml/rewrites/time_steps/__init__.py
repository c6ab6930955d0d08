"""Several time steps of a 1-D or 2-D stencil in one launch.

The launcher's counted loop must only launch and swap, and the kernel store one element a point, from neighbours at most
four away, however they are clamped or guarded. Both buffers end as they did. Periodic fields, several fields, and a
copy in place of the swap are not covered.
"""
