"""Launches in a row without the buffers between them.

Only waits, error checks, allocations and the clearing of other buffers may stand between them. `fuse` joins `pairs` of
launches whose points match, with no loop in the second. For the other two, `runs` finds launches in a row, `formulas`
reads what they compute, `softmax` sees attention in that, and `workspaces` edits the host. `attention` takes float
sums, heads of up to 256 elements and at least 16 queries, with any scale, bias or mask, but no template and no softmax
that already runs.
"""
