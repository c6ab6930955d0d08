"""Other views of one kernel: with another body, or as only some of its launches see it."""

from dataclasses import replace

from optiml.source.host import LaunchSite
from optiml.source.kernel.facts import are_apart
from optiml.source.kernel.kernel import Kernel, Unit
from optiml.source.kernel.normalise import in_normal_form
from optiml.source.parser import parse_expression
from optiml.source.printer import show
from optiml.source.syntax import Binary, Body, Expr, Name, number
from optiml.source.trees import declared_in, unshared


def with_normal_body(kernel: Kernel, body: Body, *needs: Expr, block: tuple[int, ...] = ()) -> Kernel:
    """The kernel as if its normal form were `body`, which does the same in blocks of `block` if the needs are met."""
    x, y, z = map(number, block or (0, 0, 0))
    launches = [replace(site, block=(x, y, z)) for site in kernel.launches] if block else kernel.launches
    other = Kernel(kernel.unit, kernel.function, launches)
    other.body, other.taken = unshared(body), kernel.taken | declared_in(body)
    other.needs = [*kernel.needs, *needs]
    return other


def instances(kernel: Kernel) -> dict[str, Kernel]:
    """Those that are timed, by their template arguments, if the kernel has several."""
    groups: dict[str, list[LaunchSite]] = {}
    for site in kernel.launches:
        groups.setdefault(", ".join(map(show, site.template.values())), []).append(site)
    found = {name: Kernel(kernel.unit, kernel.function, sites) for name, sites in groups.items() if len(groups) > 1}
    return {name: instance for name, instance in found.items() if instance.may_be_timed}


def out_of_place(kernel: Kernel) -> Kernel | None:
    """The kernel in those calls that are not in place, or None if it gets no pair of buffers that callers may join."""
    terms, entry = kernel.terms, kernel.facts.entry
    optional = [(x, y) for x, y in terms.aliases if (y, x) not in terms.aliases]  # the timed call shares the others
    if len(kernel.all_launches) != 1 or kernel.launches[0].root != entry:
        return None
    arguments = kernel.launches[0].arguments
    given = {value.name: parse_expression(name) for name, value in arguments.items() if isinstance(value, Name)}
    if not (own := [(x, y) for x, y in optional if x in given and y in given]):
        return None
    apart = replace(terms, aliases=tuple(pair for pair in terms.aliases if pair not in own))
    other = Unit(kernel.unit.text, kernel.unit.entry, apart).kernels[kernel.name]
    other.needs += [are_apart(given[x], given[y]) for x, y in own]
    return other


def with_timed_block(kernel: Kernel) -> Kernel:
    """The kernel in blocks of the timed shape, where the launch does not fix one."""
    sizes = {name: kernel.facts.timed(name) or 0 for name in (Name(f"blockDim.{d}") for d in "xyz")}
    if kernel.block or not all(sizes.values()):
        return kernel
    needs = [Binary("==", name, number(size)) for name, size in sizes.items() if kernel.facts.constant(name) is None]
    return with_normal_body(kernel, kernel.body, *needs, block=tuple(sizes.values()))


def own_copy(kernel: Kernel) -> Kernel:
    """One whose needs no other rewrite shares."""
    copy = Kernel(kernel.unit, kernel.function, kernel.launches)
    copy.needs = list(kernel.needs)
    return copy


def normalised(kernel: Kernel, body: Body) -> Kernel:
    taken = kernel.taken | declared_in(body)
    return with_normal_body(
        kernel, in_normal_form(body, kernel.source, kernel.function, kernel.typer, kernel.constants, taken)
    )
