"""Inner loops along one row as one loop around all of a point's work: `for k: for j: c[j] += ...` with j outermost."""

from dataclasses import replace

from optiml.source.declined import Declined
from optiml.source.kernel import Access, Counted, Domain, carried_variables, counted
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Block, Body, Declare, Index, Name, Node
from optiml.source.trees import declared_in, find, rename, replace_where

_NO_ROW = "its stores are not all in loops along one row"


def _loop_of(store: Access, domain: Domain) -> Counted:
    loop = counted(store.loops[-1], domain.scope) if store.loops else None
    if loop is None or carried_variables(loop) or own_jumps(loop.body) or not domain.scope.is_uniform(loop.start):
        raise Declined(_NO_ROW)
    return loop


def _is_one_element(array: str, loops: dict[int, Counted], domain: Domain) -> bool:
    """Whether a trip touches only its own element of the local array, which starts without a value."""
    declare, uses = domain.scope.declarations[array], [a for a in domain.accesses if a.buffer == array]
    elements = {
        id(use.node)
        for use in uses
        if use.loops and (own := loops.get(id(use.loops[-1])))
        if use.node == Index(Name(array), Name(own.counter))
    }
    mentions = find(domain.body, Name).count(Name(array))
    return len(declare.dims) == 1 and declare.value is None and len(elements) == mentions


def with_row_outermost(domain: Domain) -> Domain:
    """Each trip repeats what stood around the loops. The caller must show that no trip depends on another."""
    scope, stores = domain.scope, [access for access in domain.accesses if access.kind != "read"]
    loops = {id(loop.loop): loop for loop in (_loop_of(store, domain) for store in stores)}
    ranges = {(own.type, scope.form(own.start), scope.form(own.stop), own.step) for own in loops.values()}
    arrays = {store.buffer for store in stores if store.space == "local"}
    is_nested = any(id(outer) in loops for store in stores for outer in store.loops[:-1])
    if len(ranges) != 1 or is_nested or not all(_is_one_element(array, loops, domain) for array in arrays):
        raise Declined(_NO_ROW)
    first = next(iter(loops.values()))
    declared = [each.name for each in find(domain.body, Declare)]
    is_free = declared.count(first.counter) == sum(own.counter == first.counter for own in loops.values())
    counter = first.counter if is_free else claim(first.counter, domain.taken)

    def one_trip(node: Node) -> Node | Body | None:
        if own := loops.get(id(node)):
            body = replace_where(rename(own.body, {own.counter: counter}), one_trip)
            return (Block(body),) if any(declared.count(name) > 1 for name in declared_in(body)) else body
        if isinstance(node, Declare) and node.name in arrays:
            return replace(node, dims=(), joined=False)
        return (
            node.base if isinstance(node, Index) and isinstance(node.base, Name) and node.base.name in arrays else None
        )

    around = replace(
        rename(first.loop, {first.counter: counter}), body=replace_where(domain.body, one_trip), comments=()
    )
    return replace(domain, body=(around,))
