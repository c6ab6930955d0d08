"""Launches in a row without the buffers between them: see docs/rewrites.md.

`fuse` joins `pairs` of launches whose points match. For the other two, `runs` finds launches in a row, `formulas` reads
what they compute, `softmax` sees attention in that, and `workspaces` edits the host.
"""

from optiml.rewrites.fusion import attention, fuse, recompute
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [attention.REWRITE, fuse.REWRITE, recompute.REWRITE]
