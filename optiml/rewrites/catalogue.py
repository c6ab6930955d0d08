"""Every built-in rewrite."""

from optiml.rewrites import attention, contraction, general, host, phases, reduction
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    *attention.REWRITES,
    *contraction.REWRITES,
    *reduction.REWRITES,
    *phases.REWRITES,
    *host.REWRITES,
    *general.REWRITES,
]
