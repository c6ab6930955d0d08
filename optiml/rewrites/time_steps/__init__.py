"""Several time steps of a stencil in one launch: see docs/rewrites.md."""

from optiml.rewrites.rewrite import Rewrite
from optiml.rewrites.time_steps import tiled

REWRITES: list[Rewrite] = [tiled.REWRITE]
