"""Changing single expressions of device code in place, so that all other text stays as it is."""

import functools
from collections.abc import Callable

from optiml.source import Function, Source
from optiml.source.declined import Declined
from optiml.source.edits import Splice
from optiml.source.kernel import Kernel, Scope
from optiml.source.printer import show, show_operand
from optiml.source.syntax import PRECEDENCE, Assign, Binary, Body, Expr, Literal, Node, Stmt
from optiml.source.tokens import between
from optiml.source.trees import bodies, children, rebuild, with_bodies

_HOLE = Literal("")


def device_code(kernel: Kernel) -> list[tuple[Function, Scope]]:
    """The kernel and the helpers that only device code can call, each with the scope of its text as written."""
    source, helpers, pending = kernel.source, {}, list(kernel.function.calls)
    while pending:
        helper = source.function(pending.pop(0))
        if helper and helper.kind == "device" and helper.name not in helpers:
            helpers[helper.name] = helper
            pending += helper.calls
    scopes = [(helper, _helper_scope(source, helper)) for helper in helpers.values()]
    return [(kernel.function, kernel.written_scope), *((helper, scope) for helper, scope in scopes if scope)]


@functools.lru_cache(maxsize=64)
def _helper_scope(source: Source, helper: Function) -> Scope | None:
    head = source.macros.expand(between(source.tokens, helper.span[0], helper.name_span[0]))
    if any(token.text in ("__host__", "constexpr") for token in head):
        return None
    return Scope(source, source.body(helper), source.typer(helper), source.constants)


def check_bits_may_change(kernel: Kernel) -> None:
    if kernel.terms.precision == "exact":
        raise Declined("the results must keep their bits")
    types = [name for kind, name, _ in kernel.function.template_parameters if kind in ("typename", "class")]
    if not kernel.template.keys() >= set(types):
        raise Declined("it is instantiated for several types")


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
    if old is new or old == new:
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
