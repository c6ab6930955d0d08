"""Every built-in rewrite."""

from optiml.rewrites import contraction, general, reduction
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [*contraction.REWRITES, *reduction.REWRITES, *general.REWRITES]
