"""A point's local arrays in shared memory, so that lanes can share the loops that fill them."""

from dataclasses import replace

from optiml.source.ctype import INT, is_number, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import Domain
from optiml.source.kernel.facts import STATIC_SHARED_BYTES
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import assign, loop
from optiml.source.syntax import Body, Braces, Cast, Declare, Index, Name, Node, number
from optiml.source.trees import declared_in, find, loops_in, replace_where

_SHORTEST = 16  # below which registers do as well
ROOM_BYTES = STATIC_SHARED_BYTES - 4096  # the rest is for joining lanes


def _bytes(array: Declare, domain: Domain) -> int:
    type = domain.scope.typer.standard(array.type)
    length = domain.scope.form(array.dims[0]).constant or 0
    return length * (size_of(type) or 0) if is_number(type) and length >= _SHORTEST else 0


def shared_bytes(domain: Domain) -> int:
    """Of one point."""
    return sum(_bytes(each, domain) for each in find(domain.body, Declare) if each.is_shared)


def with_shared_arrays(domain: Domain) -> Domain:
    """Those that last for all of a point's work, and start as nothing or as zeros."""
    scope, taken, in_loops = domain.scope, domain.taken, declared_in(tuple(loops_in(domain.body)))

    def change(node: Node) -> Body | None:
        if not isinstance(node, Declare) or len(node.dims) != 1 or node.type.qualifiers or node.name in in_loops:
            return None
        values = node.value.items if isinstance(node.value, Braces) else (node.value,) if node.value else ()
        if not _bytes(node, domain) or any(scope.constant(value) != 0 for value in values):
            return None
        array = replace(node, type=replace(node.type, qualifiers=("__shared__",)), value=None, joined=False)
        if node.value is None:
            return (array,)
        slot = claim("slot", taken)
        clearing = assign(Index(Name(node.name), Name(slot)), Cast(node.type, number(0)))
        return array, loop(INT, slot, number(0), node.dims[0], number(1), (clearing,))

    shared = replace(domain, body=replace_where(domain.body, change))
    if not 0 < shared_bytes(shared) <= ROOM_BYTES:
        raise Declined("it has no local arrays that would fit in shared memory", "resources")
    return shared
