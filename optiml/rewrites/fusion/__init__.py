"""Launches in a row without the buffers between them: see docs/rewrites.md.

`runs` finds such launches, `formulas` reads what they compute, and `workspaces` edits the host. `softmax` sees
attention in a formula.
"""

from optiml.rewrites.fusion import attention, recompute
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [attention.REWRITE, recompute.REWRITE]
