"""What must hold for a constant to get another value, whoever names that value."""

import contextlib

from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, Unit, domain_of
from optiml.source.syntax import Name
from optiml.source.trees import names


def retuned(unit: Unit, text: str) -> str:
    """`text`, in which constants changed, unless a kernel would then do the same work for other points.

    That settles a constant that only shapes a launch. If it also shapes the work of a thread, or threads cooperate,
    only the checker can tell.
    """
    after = unit.with_text(text).kernels
    for name, old in unit.kernels.items():
        new = after[name]
        if _geometry(old) != _geometry(new) and _has_same_work(old, new) and not _has_same_points(old, new):
            raise Declined(f"{name} would then compute other points", "geometry")
    return text


def _geometry(kernel: Kernel) -> list[object]:
    return [(site.grid, site.block) for site in kernel.launches]


def _has_same_work(old: Kernel, new: Kernel) -> bool:
    with contextlib.suppress(Declined):
        domain = domain_of(old)
        used = [Name(name) for name in domain.scope.depends_on(domain.body) & old.constants.keys()]
        is_same = old.body == new.body and all(old.scope.constant(each) == new.scope.constant(each) for each in used)
        return is_same and [each.arguments for each in old.launches] == [each.arguments for each in new.launches]
    return False


def _has_same_points(old: Kernel, new: Kernel) -> bool:
    """A bound that only the launch knows changes with the launch."""
    with contextlib.suppress(Declined):
        before, after = domain_of(old), domain_of(new)
        used = names(after.body).union(*(axis.upper.names for axis in after.axes))
        return before.axes == after.axes and not new.conditions and used.isdisjoint(new.facts.implied)
    return False
