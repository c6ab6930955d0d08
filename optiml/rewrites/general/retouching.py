"""Changing single expressions of device code in place, so that all other text stays as it is."""

from collections.abc import Callable, Iterator

from optiml.rewrites.view import Kernel, Scope
from optiml.source import Function
from optiml.source.edits import Splice
from optiml.source.printer import show, show_operand
from optiml.source.syntax import PRECEDENCE, Assign, Binary, Body, Expr, Literal, Node, Stmt
from optiml.source.trees import bodies, children, rebuild, with_bodies

_HOLE = Literal("")


def device_code(kernel: Kernel) -> Iterator[tuple[Function, Scope]]:
    """The kernel and the helpers that only device code can call, each with the scope of its text as written."""
    source = kernel.source
    yield kernel.function, Scope(source, kernel.written, kernel.typer, kernel.constants)
    pending = list(kernel.function.calls)
    seen: set[str] = set()
    host_calls = {name for function in source.functions if function.kind == "host" for name in function.calls}
    while pending:
        helper = source.function(pending.pop(0))
        if helper and helper.kind == "device" and helper.name not in seen | host_calls:
            seen.add(helper.name)
            pending += helper.calls
            head = source.macros.expand([t for t in source.tokens if helper.span[0] <= t.start < helper.name_span[0]])
            if all(token.text != "__host__" for token in head):
                yield helper, Scope(source, source.body(helper), source.typer(helper), source.constants)


def splices(body: Body, change: Callable[[Stmt], Stmt]) -> list[Splice]:
    """The smallest edits that turn each statement, without the statements nested in it, into `change` of it."""
    found: list[Splice] = []
    for statement in body:
        head = with_bodies(statement, lambda _: ())
        found += _differences(head, change(head)) or ()
        for inner in bodies(statement).values():
            found += splices(inner, change)
    return found


def _differences(old: Node, new: Node) -> list[Splice] | None:
    """None if the change lies inside a macro's expansion that is wider than this node."""
    if old == new:
        return []
    before, after = children(old), children(new)
    if before and len(before) == len(after) and rebuild(old, lambda _: _HOLE) == rebuild(new, lambda _: _HOLE):
        parts = [_differences(a, b) for a, b in zip(before, after, strict=True)]
        if None not in parts:
            return [edit for part in parts for edit in part or ()]
    if old.span is None or not isinstance(new, Expr):
        return None
    binds_as_tightly = isinstance(old, Binary) and isinstance(new, Binary) and PRECEDENCE[old.op] <= PRECEDENCE[new.op]
    return [Splice(old.span, show(new) if binds_as_tightly or isinstance(old, Assign) else show_operand(new))]
