"""Keep an element that a loop updates in a register, and store it once."""

import re
from dataclasses import replace

from optiml.rewrites.emit.guards import guards_of
from optiml.rewrites.emit.kernel_edits import Version, install, with_body
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import Access, Kernel, Scope, accesses, counted, distance, may_overlap
from optiml.source.kernel.facts import Facts
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import assign
from optiml.source.kernel.tidy import own_jumps
from optiml.source.parser import parse_expression
from optiml.source.syntax import Assign, Body, Declare, Evaluate, Index, Member, Name, Node, Stmt, Type, Unary
from optiml.source.trees import find, names, replace_where, with_bodies


def promoted(scope: Scope, body: Body, facts: Facts, taken: set[str], only_in_loops: bool = True) -> Body:
    """The body with a register for each element that a loop in it stores to again and again, where that is legal.

    Between the first and the last statement that touch the element, nothing else may touch it under another name and
    nothing may jump out. The element must be touched for certain, or the added load and store could be out of bounds.
    """
    by_statement = [accesses(scope, (statement,)) for statement in body]
    everything = [access for found in by_statement for access in found]
    for at, store in enumerate(everything):
        repeats = store.kind == "write" and store.space == "global"
        again = everything[at + 1 :] if not only_in_loops else []
        repeats = repeats and bool(store.loops or any(_is_same(later, store, scope, facts) for later in again))
        members = [part for part in _as_member(store, scope) if not is_integer(part.type)]  # those may be bit fields
        for held in (store, *members) if repeats else ():
            seen = [_seen_as(held, found, scope) for found in by_statement]
            if region := _region(held, body, seen, scope, facts):
                new = _with_register(held, body, region, scope, facts, taken)
                return promoted(scope.within(new), new, facts, taken, only_in_loops)
    return tuple(
        with_bodies(statement, lambda inner: promoted(scope, inner, facts, taken, only_in_loops)) for statement in body
    )


def _as_member(access: Access, scope: Scope) -> tuple[Access, ...]:
    """It as an access of one member, if no other member can share its bytes."""
    member, type = access.member, scope.type_of(access.member) if access.member else None
    if member is None or type is None or access.type is None or access.index is None:
        return ()
    is_vector = re.fullmatch(r"(float|double)[234]", access.type.name)
    is_field = is_vector or member.name in (scope.source.struct_fields(access.type.name) or ())
    return (replace(access, node=member, type=type),) if is_field and access.width == 1 else ()


def _seen_as(held: Access, found: list[Access], scope: Scope) -> list[Access]:
    """Where one member is held, the accesses of that member stand for themselves, and those of others drop out."""
    if not isinstance(held.node, Member):
        return found
    struct, seen = scope.type_of(held.node.base), []
    for access in found:
        parts = _as_member(access, scope) if (access.buffer, access.type) == (held.buffer, struct) else ()
        seen += [part for part in parts if part.member and part.member.name == held.node.name] if parts else [access]
    return seen


def _is_same(access: Access, store: Access, scope: Scope, facts: Facts) -> bool:
    apart = distance(access, store, scope, facts) if access.buffer == store.buffer else None
    plain = isinstance(access.node, Index | Unary | Member) and access.type == store.type
    return plain and apart is not None and apart.constant == 0


def _region(store: Access, body: Body, by_statement: list[list[Access]], scope: Scope, facts: Facts) -> range | None:
    if store.index is None or store.type is None or not scope.is_stable(store.index):
        return None
    users = [at for at, found in enumerate(by_statement) if any(_is_same(a, store, scope, facts) for a in found)]
    region = range(users[0], users[-1] + 1) if users else range(0)
    inside = [access for at in region for access in by_statement[at]]
    own = [access for access in inside if _is_same(access, store, scope, facts)]
    statements = body[region.start : region.stop]
    if not own or store.index.names & {declare.name for declare in find(statements, Declare)} or own_jumps(statements):
        return None
    # What is read before the first store sees the same memory either way, even if it is this element.
    first_store = next((at for at, access in enumerate(inside) if access in own and access.kind == "write"), 0)
    others = [a for at, a in enumerate(inside) if a not in own and (at > first_store or a.loops or a.kind != "read")]
    if any(may_overlap(access, store, scope, facts) for access in others):
        return None
    addresses = [node.operand for node in find(statements, Unary) if node.op == "&"]
    if any(access.node in addresses for access in own) or any(store.buffer in scope.depends_on(a) for a in addresses):
        return None
    writes = [access for access in own if access.kind == "write" and not access.conditions]
    return region if any(_always_happens(access, scope, facts) for access in writes) else None


def _always_happens(access: Access, scope: Scope, facts: Facts) -> bool:
    """Whether it is in no loop, or only in loops that make a trip whenever the sizes are positive."""
    loops = [counted(loop, scope) for loop in access.loops]
    trips = [loop and loop.trips(scope) for loop in loops]
    return all(count and scope.is_uniform(count) and facts.at_most(1, count) for count in trips)


def _with_register(store: Access, body: Body, region: range, scope: Scope, facts: Facts, taken: set[str]) -> Body:
    assert store.index is not None and store.type is not None
    statements = body[region.start : region.stop]
    own = [a for a in _seen_as(store, accesses(scope, statements), scope) if _is_same(a, store, scope, facts)]
    inner = {declare.name for declare in find(statements, Declare)}
    element = next((access.node for access in own if not names(access.node) & inner), None)
    whole = Index(parse_expression(store.buffer), store.index.expr(wide=True))
    element = element or (Member(whole, store.node.name) if isinstance(store.node, Member) else whole)
    hint = element.name if isinstance(element, Member) else re.sub(r"\W", "_", store.buffer).lower()
    name = Name(claim(hint + ("_acc" if store.loops else "_value"), taken))
    type = _written_type(store, scope)
    nodes = {id(access.node) for access in own}

    def use_register(node: Node) -> Node | None:
        return name if id(node) in nodes else None

    new: list[Stmt] = list(replace_where(statements, use_register))
    match new[0]:
        case Evaluate(Assign("=", target, value)) if target == name and name.name not in names(value):
            new[0] = Declare(type, name.name, value, comments=new[0].comments, remark=new[0].remark)
        case _:
            new[:1] = [Declare(type, name.name, element, comments=new[0].comments), replace(new[0], comments=())]
    parts = [(Member(element, part), Member(name, part)) for part in _some_members(own, scope)]
    stores = [assign(target, value) for target, value in parts] or [assign(element, name)]
    return (*body[: region.start], *new, *stores, *body[region.stop :])


def _some_members(own: list[Access], scope: Scope) -> list[str]:
    """The members of a struct that are written, unless that is all of it. The others may be another thread's."""
    writes = [access.member for access in own if access.kind == "write"]
    written, type = {member.name: member for member in writes if member}, own[0].type
    if None in writes or type is None or isinstance(own[0].node, Member):
        return []
    fields = scope.source.struct_fields(type.name)
    size = sum(size_of(scope.type_of(member)) or 0 for member in written.values())
    return [] if (len(written) == len(fields) if fields else size == size_of(type)) else list(written)


def _written_type(store: Access, scope: Scope) -> Type:
    assert store.type is not None
    if isinstance(store.node, Member):
        return store.type
    kernels = [function for function in scope.source.functions if function.kind == "global"]
    written = [scope.source.parameter_types(function).get(store.buffer) for function in kernels]
    return next(
        (type.element for type in written if type and scope.typer.standard(type.element) == store.type), store.type
    )


def check_accumulators(kernel: Kernel) -> Body:
    kernel.scope.check_threads_are_independent()
    kernel.check_nothing_is_volatile()
    if not any(access.kind == "write" and access.loops and access.space == "global" for access in kernel.accesses):
        raise Declined("no loop stores to global memory")
    body = promoted(kernel.scope, kernel.body, kernel.facts, set(kernel.taken))
    if body == kernel.body:
        raise Declined("no loop stores to one element that nothing else in it may touch", "dependence")
    return body


def options(kernel: Kernel) -> list[Option]:
    check_accumulators(kernel)
    return [Option(prior=0.8)]


def transform(kernel: Kernel, settings: Settings) -> str:
    body, note = check_accumulators(kernel), "Accumulates in registers, and stores each result once."
    is_guarded = guards_of(kernel).tests or kernel.template  # else its launches need not even be known
    return install(kernel, Version(body, note)) if is_guarded else with_body(kernel, body, note)


REWRITE = KernelRewrite(
    name="register_accumulator",
    title="Accumulate in a register",
    rationale="The compiler must store and reload a global accumulator on every trip, as it may alias an input.",
    size="patch",
    relieves=("l1", "l2", "latency", "uncoalesced"),
    options=options,
    transform=transform,
)
