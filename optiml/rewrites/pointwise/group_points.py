"""Points that gather from the same place, such as the particles of one cell, in neighbouring threads.

Points may run in any order, so the place is only a hint: a poor one costs time, and changes no result.

The order is stored as distances. A trace runs too few blocks to fill it, and so sees the points as they were, where
zeros for indices would give every thread one point. Only a GPU can therefore show what this gains.
"""

from dataclasses import replace

from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.emit.pool import pool_keeper
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.pointwise.register_accumulator import in_registers
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import is_floating
from optiml.source.declined import Declined
from optiml.source.kernel import (
    MEMORY,
    ZERO,
    Access,
    Domain,
    Kernel,
    Scope,
    accesses,
    ceil_div,
    domain_of,
    may_share_buffer,
    without_unused,
)
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import assign, plus
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Binary, Body, Declare, Expr, For, If, Index, Name, number
from optiml.source.trees import contains, find, has_loads, head_of, is_choice, names, rename, substitute, walk

_THREADS, _FEWEST_POINTS, _MOST_POINTS = 128, 2**15, 2**30
_KEY = "$key"


def _is_from_a_position(access: Access, domain: Domain) -> bool:
    """Whether the index comes from a float that the point has loaded. One from integers is often in order as it is."""
    scope, inputs = domain.scope, domain.scope.depends_on(access.index or ZERO)
    values = [scope.definitions[name] for name in inputs & scope.definitions.keys()]
    floats = [node for node in walk(tuple(values)) if isinstance(node, Expr) and is_floating(scope.type_of(node))]
    return any({MEMORY, domain.axes[0].name} <= scope.depends_on(node) for node in floats)


def _up_to(element: Index, body: Body, scope: Scope) -> Body | None:
    """What the statements compute on their way to the element, in the first trip of each loop. It ends with the key."""
    for at, statement in enumerate(body):
        if not contains(statement, element):
            continue
        head = head_of(statement)
        ahead = tuple(each for each in (*body[:at], *getattr(statement, "init", ())) if isinstance(each, Declare))
        if own_jumps(body[:at]):
            return None
        if contains(head, element):
            is_chosen = any(map(is_choice, walk(head)))
            return None if is_chosen and has_loads(element.index) else (*ahead, assign(Name(_KEY), element.index))
        if isinstance(statement, For | If) and statement.test:
            inner = statement.body if isinstance(statement, For) else statement.then
            starts = {each.name: each.value for each in find(head, Declare) if each.value}
            is_sure, rest = scope.constant(substitute(statement.test, starts)), _up_to(element, inner, scope)
            return rest and (*ahead, *(rest if is_sure else (If(statement.test, rest),)))
    return None


def check_points_gather_by_position(kernel: Kernel) -> tuple[Domain, Body]:
    """The domain, and the statements that give a point's key."""
    domain = domain_of(kernel)
    if len(domain.axes) > 1 or domain.axes[0].lower != ZERO:
        raise Declined("its points are not one run of items")
    gathers = [a for a in domain.accesses if a.kind == "read" and a.space == "global" and len(a.loops) > 1]
    first = next((access for access in gathers if _is_from_a_position(access, domain)), None)
    if first is None or not isinstance(first.node, Index):
        raise Declined("no nest of loops gathers from a place that follows from the point's position")
    if (domain.timed_points or _FEWEST_POINTS) < _FEWEST_POINTS:
        raise Declined("it has too few points to be worth sorting", "no_gain")
    keying, scope = without_unused(_up_to(first.node, domain.body, domain.scope) or ()), domain.scope
    values = (*(each.value for each in find(keying, Declare) if each.value), *(each.test for each in find(keying, If)))
    changes = [access for access in domain.accesses if access.kind != "read"]
    is_stale = any(
        may_share_buffer(load, change, kernel.facts) and not _are_other_members(load, change, scope)
        for load in accesses(scope, keying)
        for change in changes
    )
    is_closed = names(keying).isdisjoint(scope.mutable) and scope.is_pure((*values, first.node.index), loads=True)
    if not keying or is_stale or not is_closed:
        raise Declined("the place that a point gathers from cannot be told ahead of its work", "dependence")
    return domain, keying


def _are_other_members(a: Access, b: Access, scope: Scope) -> bool:
    fields = scope.source.struct_fields(a.type.name) or () if a.type and a.type == b.type else ()
    return bool(
        a.member and b.member and a.member.name != b.member.name and {a.member.name, b.member.name} <= {*fields}
    )


def options(kernel: Kernel) -> list[Option]:
    check_points_gather_by_position(kernel)
    return [Option(prior=1.0)]


def transform(kernel: Kernel, settings: Settings) -> str:
    domain, keying = check_points_gather_by_position(kernel)
    domain = in_registers(domain)  # a point's own element is now far from its neighbour's, so each store costs a line
    (axis,), taken = domain.axes, domain.taken
    own = {hint: claim(hint, taken) for hint in ("place", "count", "sizes", "groups", "shifts", "slot", "key")}
    passed = {hint: kernel.unit.fresh(hint) for hint in ("workspace", "stage")}
    body = skeleton(
        "group_points",
        prelude=without_unused(domain.prelude, names(domain.body)),
        points=axis.upper,
        own_point=replace(axis.declare(Name(own["place"])), comments=(), remark=""),
        keying=rename(keying, {_KEY: own["key"]}),
        grouped_point=axis.declare(plus(Name(own["place"]), Index(Name(own["shifts"]), Name(own["place"])))),
        body=domain.body,
        **own,
        **passed,
    )
    keep_pool, preamble = pool_keeper(kernel.unit)
    around = skeleton("group_points.launch", keep_pool=keep_pool, points=axis.upper, **passed)
    version = Version(
        body,
        "Three launches group the points by the place that they first gather from, and the fourth takes them so.",
        (ceil_div(axis.upper, _THREADS),),
        (_THREADS,),
        when=Binary("<=", axis.upper.expr(), number(_MOST_POINTS)),
        suffix="grouped",
        extra={f"int* {passed['workspace']}": passed["workspace"], f"int {passed['stage']}": passed["stage"]},
        preamble=preamble,
        around=around,
    )
    return install(domain.kernel, version)


REWRITE = KernelRewrite(
    name="group_points",
    title="Give neighbouring threads the points that gather from one place",
    rationale="A warp's lanes then load the same elements and take the same trips, where each had its own.",
    size="algorithm",
    relieves=("uncoalesced", "l1", "l2", "latency"),
    options=options,
    transform=transform,
)
