"""Every built-in rewrite."""

from optiml.rewrites import attention, contraction, general, phases, reduction
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    *attention.REWRITES,
    *contraction.REWRITES,
    *reduction.REWRITES,
    *phases.REWRITES,
    *general.REWRITES,
]
