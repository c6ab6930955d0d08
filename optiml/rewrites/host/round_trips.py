"""The work that a launcher does on values which it fetches from the device, or sends there, as kernels' bodies."""

from dataclasses import dataclass, field, replace

from optiml.rewrites.host.launcher import Copy, Launcher, may_write
from optiml.rewrites.host.runtime_calls import WAITS
from optiml.source.ctype import is_builtin_type, is_library_function, is_pointer
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, accesses, counted
from optiml.source.kernel.fresh_names import fresh
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import assign, loop
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    Index,
    Jump,
    Launch,
    Name,
    Node,
    Opaque,
    Stmt,
    Unary,
    number,
)
from optiml.source.trees import assigned, declared_by, find, names, rename, transform


@dataclass
class Trip:
    """Statements with no work on the device between them."""

    statements: list[Stmt] = field(default_factory=list)
    body: Body = ()  # what they do, on the device's memory


def _host_side(copy: Copy, launcher: Launcher) -> tuple[str, Expr] | None:
    """The launcher's variable or array that the copy reads or sets, and the pointer at its other end."""
    for own, other in ((copy.to, copy.source), (copy.source, copy.to)):
        match own:
            case Name(name) if name in launcher.arrays:
                return name, other
            case Unary("&", Name(name)) if name in launcher.scope.declarations:
                return name, other
    return None


def travelling(launcher: Launcher) -> set[str]:
    """The variables that come from the device or go there, and all that are computed from them or for their arrays."""
    copies = [copy for statement in launcher.body if (copy := launcher.as_copy(statement))]
    found = {side[0] for copy in copies if (side := _host_side(copy, launcher))}
    outer = {name for statement in launcher.body for name in declared_by(statement)}
    while True:
        touching = [
            each for each in launcher.body if _computes(each, launcher) and (names(each) | declared_by(each)) & found
        ]
        more = {
            name
            for each in touching
            for name in assigned(each) | declared_by(each) | (names(each) & {*launcher.arrays})
        }
        if more & outer <= found:
            return found
        found |= more & outer


def _computes(statement: Stmt, launcher: Launcher) -> bool:
    return not find(statement, Launch) and not any(call.function.startswith("cuda") for call in find(statement, Call))


def round_trips(launcher: Launcher, variables: set[str]) -> list[Trip]:
    """Work without a copy waits for the next trip, unless a launch needs its result."""
    trips, views = [Trip()], dict[str, str]()
    own_work = tuple(statement for statement in launcher.body if _computes(statement, launcher))
    named = names(own_work) - {*launcher.arrays}
    if variables & {*launcher.arrays} and any(is_pointer(launcher.scope.type_of(Name(name))) for name in named):
        raise Declined("the host copies or changes its pointers to the device", "host_code")
    for statement in launcher.body:
        call, is_mentioned = (
            launcher.only_call(statement),
            bool((names(statement) | declared_by(statement)) & variables),
        )
        is_storage = bool(declared_by(statement) & {*launcher.arrays}) or _is_free(statement)
        if is_mentioned and not isinstance(statement, Launch):
            trips[-1].statements += [] if is_storage else [statement]
        elif not _computes(statement, launcher) and not (call and call.function in (*WAITS, "cudaMalloc")):
            if (is_mentioned and trips[-1].statements) or any(map(launcher.as_copy, trips[-1].statements)):
                trips[-1].body = _on_device(trips[-1].statements, launcher, views)
                trips.append(Trip())
            views = {name: own for name, own in views.items() if not may_write(launcher, statement, own)}
    trips[-1].body = _on_device(trips[-1].statements, launcher, views)
    return [trip for trip in trips if trip.statements]


def _is_free(statement: Stmt) -> bool:
    return isinstance(statement, Evaluate) and isinstance(statement.expr, Call) and statement.expr.function == "free"


def _on_device(statements: list[Stmt], launcher: Launcher, views: dict[str, str]) -> Body:
    """Each array is the buffer that it was copied from or goes to. `views` has those that earlier trips left."""
    scope, work, sent = launcher.scope, list[Stmt](), dict[str, int]()
    fetched = set(views)
    for statement in statements:
        if (copy := launcher.as_copy(statement)) is None:
            _check_is_arithmetic(statement, launcher)
            work.append(statement)
            continue
        name, pointer = _host_side(copy, launcher) or ("", copy.to)
        array, is_sent = launcher.arrays.get(name), pointer is copy.to
        element, target = array.element if array else scope.type_of(Name(name)), scope.type_of(pointer)
        is_alike = element and target and target.element == scope.typer.standard(element) and scope.is_pure(pointer)
        if (
            not element
            or not is_alike
            or not launcher.is_size_of(copy.bytes, array.count if array else number(1), element)
        ):
            raise Declined("it copies a part of an array, or its bytes as another type", "host_code")
        if not array:
            place = pointer.operand if isinstance(pointer, Unary) and pointer.op == "&" else Unary("*", pointer)
            work.append(assign(place, Name(name)) if is_sent else assign(Name(name), place))
        elif (
            not isinstance(pointer, Name)
            or (not is_sent and name in names(tuple(work)))
            or (is_sent and views.get(name, pointer.name) != pointer.name)
        ):
            raise Declined(f"its array `{name}` stands for several buffers", "host_code")
        else:
            views[name] = pointer.name
            fetched |= set() if is_sent else {name}
            sent |= {name: len(work)} if is_sent else {}
    used = [name for name in launcher.arrays if name in names(tuple(work)) or name in sent]
    buffers = [views.get(name) for name in used] + [
        name for name in names(tuple(work)) - {*used} if is_pointer(scope.type_of(Name(name)))
    ]
    written = {name for name in used if _writes(tuple(work), name) or name not in fetched}
    is_lost = any(name not in sent or _writes(tuple(work[sent[name] :]), name) for name in written)
    pairs = [pair for pair in launcher.unit.terms.aliases if {*pair} <= {*buffers}]
    if None in buffers or is_lost or (used and (len({*buffers}) < len(buffers) or pairs)):
        raise Declined("the arrays that it keeps on the host do not each mirror one buffer", "host_code")
    fills = [fill for name in used if name not in fetched for fill in _filled(name, tuple(work), launcher)]
    return transform(rename((*fills, *work), {name: views[name] for name in used}), _for_device)


def _writes(body: Body, array: str) -> bool:
    targets = [node.target for node in find(body, Assign)] + [
        node.operand for node in find(body, Unary) if "++" in node.op or "--" in node.op
    ]
    return any(isinstance(target, Index) and target.base == Name(array) for target in targets)


def _filled(name: str, work: Body, launcher: Launcher) -> Body:
    """The loop that gives the array its first value, unless its first use sets all of it."""
    array, scope = launcher.arrays[name], launcher.scope
    own = next((counted(statement, scope) for statement in work if name in names(statement)), None)
    if own and own.step == ONE and own.start == number(0) and scope.form(own.stop) == scope.form(array.count):
        first = next(access for access in accesses(scope, own.body) if name in names(access.node))
        if (first.kind, first.node, first.conditions, first.loops) == (
            "write",
            Index(Name(name), Name(own.counter)),
            (),
            (),
        ):
            return ()
    at = fresh("at", launcher.source.identifiers)
    return (
        (loop(LONG, at, number(0), array.count, number(1), (assign(Index(Name(name), Name(at)), array.fill),)),)
        if array.fill
        else ()
    )


def _check_is_arithmetic(statement: Stmt, launcher: Launcher) -> None:
    scope = launcher.scope
    types = [scope.type_of(Name(name)) for name in (names(statement) | declared_by(statement)) - {*launcher.arrays}]
    is_plain = all(type and is_builtin_type(type.name) and not type.pointers for type in types)
    is_known = all(is_library_function(call.function) or call.function == "sizeof" for call in find(statement, Call))
    is_global = (
        names(statement) - scope.declarations.keys()
    ) & launcher.source.variables.keys() - scope.constants.keys()
    is_static = any("static" in each.type.qualifiers for each in find(statement, Declare))
    if (
        not is_plain
        or not is_known
        or is_global
        or is_static
        or find(statement, Opaque)
        or Jump("return") in find(statement, Jump)
    ):
        raise Declined("the host does more than arithmetic with what it fetches from the device", "host_code")
    if assigned(statement) - scope.declarations.keys():
        raise Declined("the host changes a parameter with what it fetches from the device", "host_code")


def _for_device(node: Node) -> Node | None:
    """Device code cannot call std::max and std::min."""
    match node:
        case Call("std::max", (a, b)):
            return Conditional(Binary("<", a, b), b, a)
        case Call("std::min", (a, b)):
            return Conditional(Binary("<", b, a), b, a)
    return replace(node, span=None) if isinstance(node, Stmt) else None
