"""Attention without its score matrix: see docs/rewrites.md.

`runs` finds launches in a row, `formulas` reads what they compute together, `softmax` sees a softmax between two
products in that, and `tiled` writes the one kernel.
"""

from optiml.rewrites.attention import tiled
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [tiled.REWRITE]
