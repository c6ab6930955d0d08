"""Keep an element that a loop updates in a register, and store it once."""

import re
from dataclasses import replace

from optiml.rewrites.emit.guards import guards_of
from optiml.rewrites.emit.kernel_edits import Version, install, with_body
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import Access, Counted, Domain, Kernel, Poly, Scope, accesses, counted, may_overlap
from optiml.source.kernel.comparisons import is_natural
from optiml.source.kernel.facts import Facts
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import assign
from optiml.source.kernel.tidy import own_jumps
from optiml.source.parser import parse_expression
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Cast,
    Declare,
    Evaluate,
    Expr,
    If,
    Index,
    Member,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    Unary,
    number,
)
from optiml.source.trees import (
    assigned,
    chain,
    declared_in,
    find,
    has_loads,
    names,
    replace_where,
    substitute,
    walk,
    with_bodies,
)


def promoted(
    scope: Scope,
    body: Body,
    facts: Facts,
    taken: set[str],
    only_in_loops: bool = True,
    trips: list[Poly] | None = None,
    known: tuple[Expr, ...] = (),
) -> Body:
    """The body with a register for each element that a loop in it stores to again and again, where that is legal.

    Between the first and the last statement that touch the element, nothing else may touch it under another name, wait
    for other threads or jump out. The element must be touched for certain, or the added load and store could be out of
    bounds. So the new code asks whether its loops make a trip, unless the test is `known` to hold. Or, if they do for
    positive sizes, their counts are added to `trips`, and the caller must see to it that those are positive.
    """

    def again_in(new: Body, *tests: Expr) -> Body:
        return promoted(scope.within(new), new, facts, taken, only_in_loops, trips, (*known, *tests))

    by_statement = [accesses(scope, (statement,)) for statement in body]
    everything = [(at, access) for at, found in enumerate(by_statement) for access in found]
    for count, (at, store) in enumerate(everything):
        repeats = store.kind == "write" and store.space == "global"
        again = everything[count + 1 :] if not only_in_loops else []
        repeats = repeats and bool(store.loops or any(_is_same(later, store) for _, later in again))
        members = [part for part in _as_member(store, scope) if not is_integer(part.type)]  # those may be bit fields
        for held in (store, *members) if repeats else ():
            phase = _phase_around(at, body, scope)
            seen = [_seen_as(held, found, scope) if n in phase else [] for n, found in enumerate(by_statement)]
            if not (region := _region(held, body, seen, scope, facts)):
                continue
            own = [a for n in region for a in seen[n] if a.kind == "write" and _is_same(a, held)]
            statements = body[region.start : region.stop]
            if (tests := _certainty(own, statements, scope, facts, trips)) is not None:
                kept = _with_register(held, statements, scope, taken)
                if tests := [test for test in tests if test not in known]:
                    kept = (If(chain("&&", tests), again_in(kept, *tests)),)
                return again_in((*body[: region.start], *kept, *body[region.stop :]))

    def within(inner: Body) -> Body:
        return promoted(scope, inner, facts, taken, only_in_loops, trips)

    return tuple(with_bodies(statement, within) for statement in body)


def with_registers(domain: Domain, body: Body, taken: set[str]) -> tuple[Body, list[Poly]]:
    """A body for its points, and the counts of trips that must be positive, or it would touch more than `body`."""
    trips: list[Poly] = []
    body = promoted(domain.scope.within(body), body, domain.kernel.facts, taken, trips=trips)

    def has_no_points_without(count: Poly) -> bool:
        return any((spare := (count - axis.extent).constant) is not None and spare >= 0 for axis in domain.axes)

    return body, [count for count in dict.fromkeys(trips) if not has_no_points_without(count)]


def in_registers(domain: Domain) -> Domain:
    """With the loops' accumulators in registers. Where a loop makes no trip, the original runs."""
    body, trips = with_registers(domain, domain.body, domain.taken)
    return replace(domain, kernel=domain.kernel.needing(*(is_natural(count - 1) for count in trips)), body=body)


def _phase_around(at: int, body: Body, scope: Scope) -> range:
    """The run of statements, with the one at `at`, in which a thread works on its own."""
    ends = [n for n, statement in enumerate(body) if any(map(scope.unknown_effect, walk(statement)))]
    return range(max((n + 1 for n in ends if n <= at), default=0), min((n for n in ends if n >= at), default=len(body)))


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


def _is_same(access: Access, store: Access) -> bool:
    """For equal values of the variables in the index."""
    plain = isinstance(access.node, Index | Unary | Member) and access.type == store.type
    is_known = store.index is not None and not store.index.has_loads
    return plain and is_known and (access.buffer, access.index) == (store.buffer, store.index)


def _region(store: Access, body: Body, by_statement: list[list[Access]], scope: Scope, facts: Facts) -> range | None:
    if store.index is None or store.type is None:
        return None
    users = [at for at, found in enumerate(by_statement) if any(_is_same(a, store) for a in found)]
    region = range(users[0], users[-1] + 1) if users else range(0)
    inside = [access for at in region for access in by_statement[at]]
    own = [access for access in inside if _is_same(access, store)]
    statements = body[region.start : region.stop]
    if not own or store.index.names & _changing(statements, scope) or own_jumps(statements):
        return None
    # What is read before the first store sees the same memory either way, even if it is this element.
    first_store = next((at for at, access in enumerate(inside) if access in own and access.kind == "write"), 0)
    others = [a for at, a in enumerate(inside) if a not in own and (at > first_store or a.loops or a.kind != "read")]
    if any(may_overlap(access, store, scope, facts) for access in others):
        return None
    addresses = [node.operand for node in find(statements, Unary) if node.op == "&"]
    if any(access.node in addresses for access in own) or any(store.buffer in scope.depends_on(a) for a in addresses):
        return None
    return region


def _changing(statements: Body, scope: Scope) -> set[str]:
    """The variables that they declare or may change, through a pointer too."""
    exposed = assigned(tuple(node for node in find(scope.body, Unary) if node.op == "&"))
    return assigned(statements) | exposed | declared_in(statements)


def _certainty(
    writes: list[Access], statements: Body, scope: Scope, facts: Facts, trips: list[Poly] | None
) -> list[Expr] | None:
    """The tests under which one of the writes is sure to happen, and without which the statements do nothing."""
    for write in sorted((each for each in writes if not each.conditions), key=lambda each: len(each.loops)):
        loops = [loop for each in write.loops if (loop := counted(each, scope))]
        doubtful = [loop for loop in loops if not _makes_a_trip(loop, scope, None if trips is None else facts)]
        if len(loops) < len(write.loops):
            continue
        if not doubtful:
            if trips is not None:
                trips += [count for loop in loops if (count := loop.trips(scope)) and count.constant is None]
            return []
        nest = [statements, *(loop.body for loop in loops)][: loops.index(doubtful[-1]) + 1]
        bounds = tuple(bound for loop in doubtful for bound in (loop.start, loop.stop))
        is_ahead = doubtful == loops[:1] or not (has_loads(bounds) or names(bounds) & _changing(statements, scope))
        if trips is None and is_ahead and all(len(each) == 1 for each in nest) and scope.is_pure(bounds, loads=True):
            return [_first_test(loop, scope) for loop in doubtful]
    return None


def _makes_a_trip(loop: Counted, scope: Scope, facts: Facts | None) -> bool:
    count = loop.trips(scope)
    return count is not None and (
        (count.constant or 0) > 0
        or (facts is not None and scope.is_uniform(count) and facts.is_usual(Binary(">", count.expr(), number(0))))
    )


def _first_test(loop: Counted, scope: Scope) -> Expr:
    assert loop.loop.test is not None
    is_converted = scope.type_of(loop.start) != scope.type_of(Name(loop.counter))
    return substitute(loop.loop.test, {loop.counter: Cast(loop.type.bare, loop.start) if is_converted else loop.start})


def _with_register(store: Access, statements: Body, scope: Scope, taken: set[str]) -> Body:
    assert store.index is not None and store.type is not None
    own = [a for a in _seen_as(store, accesses(scope, statements), scope) if _is_same(a, store)]
    inner = declared_in(statements)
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
    return (*new, *stores)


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
    for node in (*find(kernel.body, Opaque), *find(kernel.body, Declare)):  # these have effects beyond their statement
        if refusal := kernel.scope.unknown_effect(node):
            raise refusal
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
