"""A kernel as points that each run serial loops, however its author spread those over threads."""

from optiml.rewrites.view import Domain, Kernel


def serial_domain(kernel: Kernel) -> Domain:
    return kernel.domain.split
