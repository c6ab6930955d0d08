"""Give a warp's lanes the axis along which memory is contiguous."""

from optiml.rewrites.emit.kernel_edits import install
from optiml.rewrites.emit.threads import by_locality, memory_cost, point_version
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, domain_of


def check_another_axis_is_better(kernel: Kernel) -> None:
    domain = domain_of(kernel).split
    best, present = by_locality(domain)[0], domain.axes[0]
    has_lanes = present.indices[0].startswith("threadIdx")
    if has_lanes and memory_cost(domain, best) > 0.7 * memory_cost(domain, present):
        raise Declined(f"its lanes already run along the best axis, `{present.name}`", "no_gain")


def options(kernel: Kernel) -> list[Option]:
    check_another_axis_is_better(kernel)
    return [Option({"width": 32}, 0.7), Option({"width": 128}, 0.4)][: min(2, len(domain_of(kernel).split.axes))]


def transform(kernel: Kernel, settings: Settings) -> str:
    domain = domain_of(kernel).split
    axes = by_locality(domain)
    note = f"Neighbouring threads take neighbouring values of {axes[0].name}, so that their accesses coalesce."
    return install(kernel, point_version(domain, axes, domain.body, note, settings["width"]))


REWRITE = KernelRewrite(
    name="coalesce",
    title="Run a warp's lanes along the contiguous axis",
    rationale="A warp whose lanes touch neighbouring elements needs one line per request instead of up to 32.",
    size="patch",
    relieves=("uncoalesced", "l1", "l2", "dram"),
    options=options,
    transform=transform,
)
