"""Bringing the many ways to write one computation down to a few. Results stay the same to the bit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from optiml.source import Function, Source
from optiml.source.ctype import DOUBLE, FLOAT, INT, Typer, is_builtin_type, is_integer, is_number, is_pointer
from optiml.source.kernel.calls import only_computes
from optiml.source.kernel.fresh_names import NEW_VALUE, claim
from optiml.source.kernel.inline import Inliner
from optiml.source.kernel.scope import Scope
from optiml.source.kernel.tidy import own_jumps, without_jumps
from optiml.source.syntax import (
    COMPARISONS,
    Alias,
    Assign,
    Binary,
    Block,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Index,
    Literal,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    Unary,
    While,
)
from optiml.source.trees import (
    assigned,
    bodies,
    children,
    declared_in,
    find,
    has_loads,
    has_stores,
    head_of,
    map_bodies,
    names,
    rename,
    stored_value,
    substitute,
    transform,
    uncommented,
    unshared,
    walk,
    with_bodies,
)


def in_normal_form(
    body: Body, source: Source, function: Function, typer: Typer, constants: Mapping[str, Expr], taken: set[str]
) -> Body:
    """A body of the function, in normal form. New names are added to `taken`."""
    if find(body, Opaque):  # its text would not follow a renaming
        return unshared(body)
    outer, typer = typer, replace(typer, variables=dict(typer.variables))
    typer.aliases = {**typer.aliases, **{alias.name: alias.type for alias in find(body, Alias)}}
    parameters = source.parameter_types(function)
    own = set(parameters) | declared_in(body)
    body = Inliner(source, typer, taken, own, function.qualified_name).inline(body)
    visible = {*parameters, *source.constants, *source.variables}
    body = _unshadowed(body, visible, taken)
    if (decided := _decided(body, source, outer, constants)) is not body:
        body = _unshadowed(decided, visible, taken)
    body = distinct(body, typer, taken, by_value=False)
    body = transform(body, lambda node: _compound(node, typer) or _logical(node) or _without_idle_cast(node, typer))
    body = map_bodies(body, lambda inner: _counted_whiles(_without_references(_unchained(inner)), source))
    body = transform(body, lambda node: _without_continues(node, typer))
    body = map_bodies(body, lambda inner: _with_own_counters(_sunk(inner), taken))
    body = _single_assignments(body, parameters, set(), typer, taken)
    for name in sorted(assigned(body) & parameters.keys()):  # each point then starts from the launch's value
        if typer.standard(parameters[name]).pointers or is_builtin_type(typer.standard(parameters[name]).name):
            copy = claim(name, taken)
            body = (Declare(replace(parameters[name], suffix=()), copy, Name(name)), *rename(body, {name: copy}))
    return unshared(distinct(body, typer, taken, by_value=True))


def _decided(body: Body, source: Source, typer: Typer, constants: Mapping[str, Expr]) -> Body:
    """Without the branches that the compiler decides."""
    fixed = {*constants, *(declare.name for declare in find(body, Declare) if "constexpr" in declare.type.qualifiers)}
    if not any(names(node.test) <= fixed for node in walk(body) if isinstance(node, If | Conditional)):
        return body
    scope = Scope(source, body, typer, constants)

    def change(node: Node) -> Node | None:
        if not isinstance(node, If | Conditional) or not names(node.test) <= fixed:
            return None
        if (outcome := scope.constant(node.test)) is None:
            return None
        if isinstance(node, If):
            return Block(node.then if outcome else node.otherwise)
        chosen, type = node.then if outcome else node.otherwise, scope.type_of(node)
        if type is None:
            return None
        return scope.converted(chosen, type)

    return transform(body, change)


def _unshadowed(body: Body, visible: set[str], taken: set[str]) -> Body:
    """Rename each variable that hides another, and dissolve bare blocks."""
    visible, done, rest = set(visible), [], list(body)
    while rest:
        statement = rest.pop(0)
        if isinstance(statement, Block):
            later = names(tuple(rest)) | declared_in(tuple(rest))
            rest[:0] = _unshadowed(statement.body, visible | later, taken)
            continue
        own = statement.init if isinstance(statement, For) else (statement,)
        declared = [declare.name for declare in own if isinstance(declare, Declare)]
        new_names = {name: claim(name, taken) for name in declared if name in visible}
        statement = rename(statement, new_names) if new_names else statement
        inside = visible | {new_names.get(name, name) for name in declared}
        if isinstance(statement, Declare):
            rest, visible = list(rename(tuple(rest), new_names)) if new_names else rest, inside
        done.append(with_bodies(statement, partial(_unshadowed, visible=inside, taken=taken)))
    return tuple(done)


def distinct(body: Body, typer: Typer, taken: set[str], by_value: bool) -> Body:
    """Let a name that is declared in several scopes have one type and, if it is an index, one definition."""
    meanings: dict[str, dict[object, str]] = {}

    def new_name(declare: Declare, scope: Body) -> dict[str, str]:
        before = typer.variables.get(declare.name)
        typer.declare(declare.name, declare.type, declare.value, len(declare.dims))
        type = typer.variables[declare.name]
        is_index = by_value and (is_integer(type) or is_pointer(type)) and declare.name not in assigned(scope)
        known = meanings.setdefault(declare.name, {})
        key = (type, declare.dims, declare.value if is_index else None)
        if key not in known:
            known[key] = claim(declare.name, taken) if known else declare.name
        if known[key] == declare.name:
            return {}
        typer.variables |= {declare.name: before, known[key]: type}
        return {declare.name: known[key]}

    def visit(inner: Body) -> Body:
        for at in range(len(inner)):
            statement = inner[at]
            if isinstance(statement, Declare) and (change := new_name(statement, inner[at:])):
                inner = inner[:at] + rename(inner[at:], change)
                continue
            for position in range(len(statement.init) if isinstance(statement, For) else 0):
                assert isinstance(statement, For)
                if isinstance(declare := statement.init[position], Declare):
                    statement = rename(statement, new_name(declare, (statement,)))
            inner = (*inner[:at], with_bodies(statement, visit), *inner[at + 1 :])
        return inner

    return visit(body)


def _compound(node: Node, typer: Typer) -> Expr | None:
    """`x = x + e` as `x += e`. A user's type may lack that operator, and its product may not commute."""
    match node:
        case Assign("=", target, Binary("+" | "-" | "*" | "/" | "|" | "&" | "^" | ">>" | "<<" as op, left, right)):
            type = typer.of(target)
            is_builtin = is_number(type) or is_pointer(type)
            if not has_stores(node.value) and not has_stores(target) and not find(target, Call):
                if left == target and (is_builtin or type is None):
                    return Assign(f"{op}=", target, right)
                if right == target and op in "+*|&^" and is_builtin:
                    return Assign(f"{op}=", target, left)
    return None


def _logical(node: Node) -> Expr | None:
    """`a < b & c < d` with `&&`."""

    def is_test(side: Expr) -> bool:
        return isinstance(side, Binary) and side.op in (*COMPARISONS, "&&", "||") and not find(side, Call)

    match node:
        case Binary("&" | "|" as op, left, right) if is_test(left) and is_test(right) and not has_stores(node):
            return Binary(op * 2, left, right)
    return None


def _without_idle_cast(node: Node, typer: Typer) -> Expr | None:
    """An inlined method converts each argument and its result, mostly to the types that they have."""
    if isinstance(node, Cast) and node.operand.span is None and node.type in (INT, FLOAT, DOUBLE):
        return node.operand if typer.of(node.operand) == node.type else None
    return None


def _unchained(body: Body) -> Body:
    """`a = b = 0` as two statements."""
    done: list[Stmt] = []
    for statement in body:
        targets: list[Expr] = []
        value = statement.expr if isinstance(statement, Evaluate) else None
        while isinstance(value, Assign) and value.op == "=":
            targets, value = [*targets, value.target], value.value
        is_zero = isinstance(value, Literal) and not value.text.strip("0.fF")  # which no conversion changes
        if value and is_zero and len(targets) > 1 and not assigned(statement) & names(tuple(find(statement, Index))):
            parts = [Evaluate(Assign("=", target, value)) for target in targets]
            done += [replace(parts[0], comments=statement.comments, remark=statement.remark), *parts[1:]]
        else:
            done.append(statement)
    return tuple(done)


def _without_references(body: Body) -> Body:
    """`float& r = a[i]` as a pointer."""
    for at, statement in enumerate(body):
        if isinstance(statement, Declare) and statement.type.is_reference and isinstance(statement.value, Index):
            type = replace(statement.type, pointers=statement.type.pointers + 1, suffix=())
            pointer = replace(statement, type=type, value=Unary("&", statement.value))
            rest = substitute(body[at + 1 :], {statement.name: Index(Name(statement.name), Literal("0"))})
            return (*body[:at], pointer, *_without_references(rest))
    return body


def _counted_whiles(body: Body, source: Source) -> Body:
    """`i = 0; while (i < n) { ...; i += s; }` as a `for`, which also takes in the declaration if it can."""
    done: list[Stmt] = []
    for at, statement in enumerate(body):
        match statement:
            case While(test, (*inner, Evaluate(Assign("+=" | "-=", Name(counter)) as step)), False):
                local = {declare.name for declare in inner if isinstance(declare, Declare)}
                jumps = [jump for jump in own_jumps(tuple(inner)) if jump.kind == "continue"]
                if counter in names(test) and not jumps and not local & names(step):
                    statement = For((), test, (step,), tuple(inner), comments=statement.comments, braces=True)
        if isinstance(statement, For) and not statement.init:
            statement = _with_init(statement, done, body[at + 1 :], source)
        done.append(statement)
    return tuple(done)


def _with_init(loop: For, before: list[Stmt], after: Body, source: Source) -> For:
    """The loop with its counter's first value, which is taken out of `before`."""
    counters = assigned(loop.step)
    for at in reversed(range(len(before))):
        match before[at]:
            case Declare(name=counter, value=Expr()) | Evaluate(Assign("=", Name(counter))) if counter in counters:
                start, between = before[at], tuple(before[at + 1 :])
                moves = not between or _may_follow(start, between, source)
                escapes = isinstance(start, Declare) and counter in names(after)
                if not moves or escapes or counter in names(between):
                    return loop
                del before[at]
                return replace(loop, init=(uncommented(start),))
    return loop


def _may_follow(start: Stmt, between: Body, source: Source) -> bool:
    """Whether a counter may get its first value after the statements, instead of before them."""
    parts = tuple(children(start.expr if isinstance(start, Evaluate) else start))
    is_inert = not has_loads(parts) and only_computes(parts, source)
    is_skipped = isinstance(start, Evaluate) and any(jump.kind != "return" for jump in own_jumps(between))
    return is_inert and not is_skipped and not names(start) & assigned(between)


def _without_continues(node: Node, typer: Typer) -> Stmt | None:
    if isinstance(node, For | While) and (body := without_jumps(node.body, "continue", typer)) is not None:
        return replace(node, body=body) if body is not node.body else None
    return None


def _sunk(body: Body) -> Body:
    """Move each declaration whose own value is never read to the assignments that start its uses."""
    for at in reversed(range(len(body))):
        declare = body[at]
        if not isinstance(declare, Declare) or declare.dims or set(declare.type.qualifiers) - {"register"}:
            continue
        if isinstance(declare.value, Literal | None) and declare.name in names(body[at + 1 :]):
            rest = _declared_at_first_use(replace(declare, joined=False), body[at + 1 :])
            if rest is not None:
                body = (*body[:at], replace(rest[0], comments=declare.comments + rest[0].comments), *rest[1:])
    return body


def _with_own_counters(body: Body, taken: set[str]) -> Body:
    """A new variable for the loops that count with one which has served for something else, and is read no more."""
    for at in reversed(range(len(body))):
        declare = body[at]
        if not isinstance(declare, Declare) or declare.dims or declare.type.qualifiers or declare.type.suffix:
            continue
        if not any(declare.name in assigned(loop.init) for loop in find(body[at + 1 :], For)):
            continue
        if declare.type.name == "auto" or Unary("&", Name(declare.name)) in find(body, Unary):
            continue
        for first in [n for n in range(at + 1, len(body)) if find(body[n], For) and declare.name in names(body[n])]:
            if rest := _declared_at_first_use(replace(declare, joined=False), body[first:]):
                body = (*body[:first], *rename(rest, {declare.name: claim(declare.name, taken, ("loop",))}))
                break
    return body


def _declared_at_first_use(declare: Declare, body: Body) -> Body | None:
    def defining(statement: Stmt) -> Declare | None:
        match statement:
            case Evaluate(Assign("=", Name(declare.name), value)) if declare.name not in names(value):
                return replace(declare, value=value, comments=statement.comments, remark=statement.remark)
        return None

    done: list[Stmt] = []
    sunk_before = False
    for at, statement in enumerate(body):
        if declare.name not in names(statement):
            done.append(statement)
            continue
        if definition := defining(statement):
            return None if sunk_before else (*done, definition, *body[at + 1 :])
        sunk_before = True
        if isinstance(statement, For) and len(statement.init) == 1 and (definition := defining(statement.init[0])):
            done.append(replace(statement, init=(definition,)))
            continue
        nested = {slot: _declared_at_first_use(declare, inner) for slot, inner in bodies(statement).items()}
        if not nested or None in nested.values() or declare.name in names(head_of(statement)):
            return None
        done.append(replace(statement, **nested))  # type: ignore[arg-type]
    return tuple(done)


def _single_assignments(body: Body, declared: dict[str, Type], live: set[str], typer: Typer, taken: set[str]) -> Body:
    """`t /= w` and `p += offset` outside of loops as new variables. `live` are those still read after the body."""
    declared = dict(declared)
    for at in range(len(body)):
        statement, rest = body[at], body[at + 1 :]
        match _as_assignment(statement) or statement:
            case Declare(type, name) if {"__shared__", "static", "volatile"}.isdisjoint(type.qualifiers):
                declared[name] = type
            case Assign(op, Name(name) as target, value) if name in declared and name not in live:
                nested = assigned(tuple(later for later in rest if not _assigns(later, name)))
                is_index = is_integer(typer.of(target)) or is_pointer(typer.of(target))
                aliased = name in assigned(tuple(earlier for earlier in body[:at] if isinstance(earlier, Declare)))
                # A choice that rests on floats is a result, such as an arg-max, and no index arithmetic.
                is_index &= all(is_integer(typer.of(Name(n))) or is_pointer(typer.of(Name(n))) for n in names(value))
                if is_index and name not in nested and not (aliased or has_loads(value) or has_stores(value)):
                    new = claim(name, taken, NEW_VALUE)
                    declared[new], typer.variables[new] = replace(declared[name], suffix=()), typer.of(target)
                    value = stored_value(op, target, value)
                    definition = Declare(
                        declared[new], new, value, comments=statement.comments, remark=statement.remark
                    )
                    body = (*body[:at], definition, *rename(rest, {name: new}))
            case _:
                outer = {} if isinstance(statement, For | While) else declared
                visit = partial(_single_assignments, declared=outer, live=live | names(rest), typer=typer, taken=taken)
                body = (*body[:at], with_bodies(statement, visit), *rest)
    return body


def _as_assignment(statement: Stmt) -> Assign | None:
    """The statement as one assignment to a variable: `if (x < 0) x = 0;` is `x = x < 0 ? 0 : x`."""
    match statement:
        case Evaluate(Assign(target=Name()) as assignment):
            return assignment
        case If(test, (then,), otherwise) if len(otherwise) < 2 and (first := _as_assignment(then)):
            second = _as_assignment(otherwise[0]) if otherwise else Assign("=", first.target, first.target)
            if second and second.target == first.target:
                return Assign("=", first.target, Conditional(test, _value_of(first), _value_of(second)))
    return None


def _value_of(assignment: Assign) -> Expr:
    return assignment.value if assignment.op == "=" else Binary(assignment.op[:-1], assignment.target, assignment.value)


def _assigns(statement: Stmt, name: str) -> bool:
    assignment = _as_assignment(statement)
    return assignment is not None and assignment.target == Name(name) and not has_stores(assignment.value)
