"""Gather the atomics on one address in registers, and issue one for each block."""

from optiml.rewrites.atomics.gridwide import in_registers, striding
from optiml.rewrites.atomics.updates import Atomic, reorderable, shared_by_points
from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.serial.gathered_atomics import domain_of_atomics
from optiml.rewrites.serial.simplify import simplified
from optiml.source.declined import Declined
from optiml.source.kernel import Access, Domain, Kernel
from optiml.source.trees import loops_in


def check_address_is_shared(kernel: Kernel) -> tuple[Domain, list[tuple[Atomic, Access]]]:
    domain = domain_of_atomics(simplified(kernel))
    atomics = reorderable(domain)
    if not any(shared_by_points(atomic.pointer, domain) for atomic, _ in atomics):
        raise Declined("the address of each atomic differs between points")
    return domain, atomics


def options(kernel: Kernel) -> list[Option]:
    domain, _ = check_address_is_shared(kernel)
    sms = kernel.terms.card.sm_count
    if loops_in(domain.body):  # a point is much work, so every thread should get few
        is_few = (domain.timed_points or 0) < 256 * sms
        return [Option({"threads": 64 if is_few else 256, "packs": 1, "blocks": 32 * sms}, 0.5)]
    shapes = [(256, 4, 4, 0.9), (512, 2, 4, 0.6), (256, 4, 16, 0.5), (512, 8, 2, 0.35)]
    return [Option({"threads": t, "packs": packs, "blocks": per_sm * sms}, p) for t, packs, per_sm, p in shapes]


def transform(kernel: Kernel, settings: Settings) -> str:
    domain, atomics = check_address_is_shared(kernel)
    helpers = Helpers.around(domain)
    note = "Each thread accumulates many elements in registers, and each block issues one atomic for all of them."
    return striding(domain, [in_registers(domain, atomics, helpers)], helpers, settings, note)


REWRITE = KernelRewrite(
    name="aggregate_atomics",
    title="Issue one atomic per block",
    rationale="Atomics on one address run one after another. Registers and shuffles leave only the loads to wait for.",
    size="algorithm",
    relieves=("atomics", "barriers", "bank_conflicts", "latency", "l1", "l2", "dram", "compute"),
    options=options,
    transform=transform,
)
