"""Change the size and shape of a kernel's blocks."""

import math

from optiml.rewrites.emit.kernel_edits import install
from optiml.rewrites.emit.threads import shape_for, thread_per_point
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.kernel import Domain, Kernel, domain_of


def check_threads_are_free(kernel: Kernel) -> Domain:
    """Any thread may take any point."""
    if len(domain_of(kernel).axes) > 3:
        raise Declined("it has more axes than a grid has", "resources")
    return domain_of(kernel)


def options(kernel: Kernel) -> list[Option]:
    domain = check_threads_are_free(kernel)
    present, points = kernel.block or (0, 0, 0), domain.timed_points or 2**30
    starved = points < 512 * kernel.terms.card.sm_count  # smaller blocks then reach more SMs
    poor = present[0] < 32 or not 64 <= math.prod(present) <= 512
    if any(axis.strided for axis in domain.axes):
        poor = poor or (kernel.timed_threads or points) < min(points, 1024 * kernel.terms.card.sm_count)
    wishes = [(32, 64, 0.5 if starved else 0.0), (64, 256, 0.5 if poor else 0.2), (32, 128, 0.15), (128, 512, 0.1)]
    found: dict[tuple[int, ...], float] = {}
    for width, threads, prior in wishes:
        shape = shape_for(domain, domain.axes, width, threads)
        if prior and ((*shape, 1, 1)[:3] != present or (poor and domain.axes[0].strided)):
            found.setdefault(shape, prior)
    return [Option({"block": "x".join(map(str, shape))}, prior) for shape, prior in found.items()]


def transform(kernel: Kernel, settings: Settings) -> str:
    domain = check_threads_are_free(kernel)
    shape = [int(size) for size in str(settings["block"]).split("x")]
    if len(shape) != len(domain.axes) or math.prod(shape) > 1024:
        raise Declined(f"a block of {settings['block']} threads does not suit its {len(domain.axes)} axes", "settings")
    note = f"Runs in blocks of {' x '.join(map(str, shape))} threads."
    return install(kernel, thread_per_point(domain, domain.axes, shape, domain.body, note))


REWRITE = KernelRewrite(
    name="block_shape",
    title="Change the shape of the blocks",
    rationale="The shape sets how many lines a warp touches, what neighbours share in L1, and how evenly SMs fill.",
    size="constants",
    relieves=("occupancy", "uncoalesced", "latency"),
    options=options,
    transform=transform,
)
