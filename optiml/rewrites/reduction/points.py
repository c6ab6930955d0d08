"""Numbering a domain's points with one index."""

import math
from collections.abc import Sequence

from optiml.rewrites.emit.threads import axes_from
from optiml.source.ctype import is_integer
from optiml.source.kernel import ONE, ZERO, Axis, Domain, Kernel, Poly, without_unused
from optiml.source.syntax import Binary, Body, Cast, Conditional, Expr, Name, Node, Type, number
from optiml.source.trees import replace_where


def numbered(domain: Domain, axes: Sequence[Axis], name: str, type: Type) -> tuple[Axis, Body]:
    """One axis from zero in place of any number, the fastest first, and the declarations that take it apart."""
    if len(axes) == 1 and axes[0].lower == ZERO:
        return axes[0], ()
    extents = [_never_negative(domain, axis.extent) if len(axes) > 1 else axis.extent for axis in axes]
    whole = Axis(name, type, ZERO, math.prod(extents, start=ONE.widened()), ())
    return whole, axes_from(domain, axes, name, [extent.expr() for extent in extents])


def flattened(domain: Domain, axes: Sequence[Axis], name: str, type: Type) -> tuple[Axis, Body]:
    """The one axis, and the body over it. An index that is the point's number needs no division."""
    axis, digits = numbered(domain, axes, name, type)
    if not digits:
        return axis, domain.body
    whole = ZERO
    for each in reversed(axes):
        whole = whole * each.extent + Poly.of(each.name) - each.lower

    def use_whole(node: Node) -> Expr | None:
        own = domain.scope.type_of(node) if isinstance(node, Binary) else None
        if isinstance(node, Binary) and own and is_integer(own) and domain.scope.form(node) == whole:
            return Name(name) if own == type else Cast(own, Name(name))
        return None

    return axis, without_unused((*digits, *replace_where(domain.body, use_whole)))


def _never_negative(domain: Domain, extent: Poly) -> Poly:
    """Two empty axes must not multiply to a positive count."""
    if not domain.kernel.facts.may_be_below(extent, 0):
        return extent
    return Poly.of(Conditional(Binary(">", extent.expr(), number(0)), extent.expr(), number(0)))


def no_shared_bytes(kernel: Kernel) -> int | None:
    """For a version that needs no dynamic shared memory: 0, or None if no launch asks for any."""
    return 0 if any(site.shared_bytes != number(0) for site in kernel.launches) else None
