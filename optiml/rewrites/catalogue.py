"""Every built-in rewrite."""

from optiml.rewrites import contraction, fusion, general, host, phases, reduction, time_steps
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [
    *fusion.REWRITES,
    *time_steps.REWRITES,
    *contraction.REWRITES,
    *reduction.REWRITES,
    *phases.REWRITES,
    *host.REWRITES,
    *general.REWRITES,
]
