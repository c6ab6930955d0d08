"""Mark the pointers that cannot alias, so that loads may move ahead of stores."""

import re

from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.edits import Splice, splice
from optiml.source.kernel import Kernel


def check_distinct_pointers(kernel: Kernel) -> list[Splice]:
    """An edit for each pointer parameter that overlaps no other at any launch."""
    kernel.check_launches_are_known()
    pointers = [name for name, type in kernel.parameters.items() if kernel.typer.standard(type).pointers]
    for name, struct in kernel.parameters.items():
        members = kernel.source.member_types(kernel.typer.standard(struct).name)
        pointers += [f"{name}.{member}" for member, own in members.items() if own.pointers and not struct.pointers]
    kernel.check_nothing_is_volatile()
    if any(call.startswith(("__threadfence", "grid", ".sync")) for call in kernel.function.calls):
        raise Declined("its blocks communicate through memory", "dependence")
    edits = []
    for parameter in kernel.function.parameters:
        name, type = parameter.name, kernel.parameters.get(parameter.name)
        if not type or type.pointers != 1 or any("restrict" in word for word in type.suffix):
            continue
        found = re.search(rf"\*\s*(?:const\s+)?({re.escape(name)})$", parameter.text)
        if found and not any(kernel.facts.may_alias(name, other) for other in pointers if other != name):
            at = parameter.span[0] + found.start(1)
            space = " " if parameter.text[found.start(1) - 1] == "*" else ""
            edits.append(Splice((at, at), f"{space}__restrict__ "))
    if not edits or len(pointers) < 2:
        raise Declined("every pointer is marked already, or may be passed in place", "dependence")
    return edits


def options(kernel: Kernel) -> list[Option]:
    check_distinct_pointers(kernel)
    kinds = [access for access in kernel.accesses if access.space == "global"]
    first_store = next((at for at, access in enumerate(kinds) if access.kind != "read"), len(kinds))
    holds_up_loads = any(access.kind == "read" or access.loops for access in kinds[first_store:])
    return [Option(prior=0.25 if holds_up_loads else 0.05)]


def transform(kernel: Kernel, settings: Settings) -> str:
    return splice(kernel.source.text, check_distinct_pointers(kernel))


REWRITE = KernelRewrite(
    name="restrict",
    title="Mark pointers __restrict__",
    rationale="Loads can then move ahead of stores, and go through the read-only cache.",
    size="patch",
    relieves=("latency", "l1"),
    options=options,
    transform=transform,
)
