"""Every built-in rewrite."""

from optiml.rewrites import contraction, general, phases, reduction
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [*contraction.REWRITES, *reduction.REWRITES, *phases.REWRITES, *general.REWRITES]
