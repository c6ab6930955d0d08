"""Small changes to statements that keep their meaning."""

from dataclasses import replace

from optiml.source.ctype import Typer, is_integer
from optiml.source.lowering import is_inert
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Name,
    Stmt,
    Unary,
    While,
    number,
)
from optiml.source.trees import (
    bodies,
    chain,
    declared_in,
    find,
    is_choice,
    map_bodies,
    names,
    operands,
    replace_where,
    walk,
)

_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


def negated(test: Expr, typer: Typer | None = None) -> Expr:
    """`!test`. An ordering is only turned round for integers, as a NaN fails both ways."""
    match test:
        case Unary("!", operand):
            return operand
        case Binary("&&" | "||" as op):
            return chain("||" if op == "&&" else "&&", [negated(part, typer) for part in operands(test, op)])
        case Binary(op, left, right) if op in _OPPOSITE:
            if op in ("==", "!=") or (typer and is_integer(typer.of(left)) and is_integer(typer.of(right))):
                return Binary(_OPPOSITE[op], left, right)
    return Unary("!", test)


def own_jumps(body: Body) -> list[Jump]:
    """The jumps that leave `body`: every return, and the breaks and continues outside of nested loops."""
    found = []
    for statement in body:
        inner = [jump for nested in bodies(statement).values() for jump in own_jumps(nested)]
        found += [jump for jump in inner if jump.kind == "return" or not isinstance(statement, For | While)]
        found += [statement] if isinstance(statement, Jump) else []
    return found


def without_jumps(body: Body, kind: str, typer: Typer | None = None) -> Body | None:
    """The body with branches in place of its early `return`s or `continue`s, or None if that would copy code."""
    for at, statement in enumerate(body):
        if not any(jump.kind == kind for jump in own_jumps((statement,))):
            continue
        if isinstance(statement, Jump):
            return None if statement.value else body[:at]
        if not isinstance(statement, If):
            return None
        rest = body[at + 1 :]
        leaves = [bool(side) and side[-1] == Jump(kind) for side in (statement.then, statement.otherwise)]
        declared = {d.name for d in (*statement.then, *statement.otherwise) if isinstance(d, Declare)}
        if rest and (not any(leaves) or declared & (names(rest) | declared_in(rest))):
            hidden = statement.otherwise if leaves[0] else statement.then
            if not any(leaves) or any(isinstance(inner, Declare) for inner in hidden):
                return None
        then = without_jumps(statement.then + (() if leaves[0] else rest), kind, typer)
        otherwise = without_jumps(statement.otherwise + (() if leaves[1] else rest), kind, typer)
        if then is None or otherwise is None:
            return None
        if not then:
            return (*body[:at], replace(statement, test=negated(statement.test, typer), then=otherwise, otherwise=()))
        return (*body[:at], replace(statement, then=then, otherwise=otherwise))
    return body


def without_returns(body: Body, typer: Typer | None = None) -> Body | None:
    return without_jumps(body, "return", typer)


def without_unused(body: Body, keep: frozenset[str] | set[str] = frozenset()) -> Body:
    """Drop the declarations that nothing mentions and whose values have no side effects."""

    def is_dead(statement: Stmt) -> bool:
        return isinstance(statement, Declare) and statement.name not in used and is_inert(statement.value)

    while True:
        used = names(body) | keep
        pruned = map_bodies(body, lambda inner: tuple(statement for statement in inner if not is_dead(statement)))
        if len(find(pruned, Declare)) == len(find(body, Declare)):
            return body
        body = pruned


def step_apart(statement: Stmt) -> Body:
    """`s += *p++` as two statements."""
    if not isinstance(statement, Evaluate | Declare) or any(map(is_choice, walk(statement))):
        return (statement,)
    mentions: list[Expr] = [*find(statement, Name)]
    steps = [n for n in find(statement, Unary) if n.op in ("post++", "post--") and mentions.count(n.operand) == 1]
    new = replace_where(statement, lambda node: node.operand if node in steps else None)
    return (new, *(Evaluate(Assign(f"{step.op[-1]}=", step.operand, number(1))) for step in steps))
