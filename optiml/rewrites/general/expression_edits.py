"""Changing single expressions of device code in place, so that all other text stays as it is."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from optiml.rewrites.general.steps import reaching_steps
from optiml.source import Function, Source
from optiml.source.ctype import FLOAT
from optiml.source.declined import Declined
from optiml.source.edits import Splice
from optiml.source.kernel import Kernel, Scope
from optiml.source.parser import parse_type
from optiml.source.printer import show, show_operand
from optiml.source.syntax import (
    PRECEDENCE,
    Assign,
    Binary,
    Body,
    Braces,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    Jump,
    Literal,
    Node,
    Stmt,
    Type,
    TypeName,
)
from optiml.source.tokens import between
from optiml.source.trees import bodies, chain, children, names, operands, rebuild, walk, with_bodies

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
        raise Declined("the results must keep their bits", "precision")
    types = [name for kind, name, _ in kernel.function.template_parameters if kind in ("typename", "class")]
    if not kernel.template.keys() >= set(types):
        raise Declined("it is instantiated for several types")


def approximations(kernel: Kernel, change: Callable[[Node, Function, Scope], Node | None]) -> list[Splice]:
    """Edits of the kernel and its helpers by `change`, leaves first, but for the values that must keep their bits."""
    code = device_code(kernel)
    exact = reaching_steps(code)
    changes = [(scope, _Change(function, scope, exact[function], change)) for function, scope in code]
    return [edit for scope, own in changes for edit in splices(scope.body, own.statement)]


@dataclass(frozen=True)
class _Change:
    function: Function
    scope: Scope
    exact: set[Node]
    change: Callable[[Node, Function, Scope], Node | None]

    def statement(self, old: Stmt) -> Stmt:
        """Where a type name or a template makes it float, the statement stays as it is for other types."""
        if isinstance(old, Declare) and ({"constexpr", "static"} & set(old.type.qualifiers) or old.value in self.exact):
            return old
        new, tests = self.visit(old), self.type_tests(old)
        if new == old or not tests:
            return new
        match old, new:
            case (Declare(value=Expr() as a), Declare(value=Expr() as b)) | (
                Jump(_, Expr() as a),
                Jump(_, Expr() as b),
            ):
                return old if isinstance(a, Braces) else replace(new, value=_either(tests, b, a))
            case Evaluate(Assign(op, target, a)), Evaluate(Assign(new_op, _, b) as store):
                a = a if op == new_op else Binary(op[:-1], target, a)
                return replace(new, expr=replace(store, value=_either(tests, b, a)))
        return old

    def type_tests(self, statement: Stmt) -> list[Expr]:
        scope, templated = self.scope, {name for _, name, _ in self.function.template_parameters}
        written = scope.source.parameter_types(self.function) | {n: d.type for n, d in scope.declarations.items()}
        types = [written[name] for name in sorted(names(statement) & written.keys())]
        types += [node.type for node in walk(statement) if isinstance(node, Declare | Cast)]
        if isinstance(statement, Jump):
            types.append(parse_type(self.function.return_type))
        named = dict.fromkeys(Type(t.name) for t in types if t.name in scope.source.aliases or t.name in templated)
        floats = [type for type in named if scope.typer.standard(type) == FLOAT]
        return [Binary("==", Call("sizeof", (TypeName(type),)), Literal("4")) for type in floats]

    def visit(self, node: Any) -> Any:
        if node in self.exact:
            return node
        if isinstance(node, Conditional) and (
            _is_guard(node.test) or self.scope.constant(node.test)
        ):  # its other side is the exact one
            return replace(node, then=self.visit(node.then))
        node = rebuild(node, self.visit)
        return self.change(node, self.function, self.scope) or node


def _either(tests: list[Expr], new: Expr, old: Expr) -> Expr:
    test = chain("&&", tests)
    return new if isinstance(old, Conditional) and old.test == test else Conditional(test, new, old)


def _is_guard(test: Expr) -> bool:
    """Whether it is like those that these rewrites write: on a type or a magnitude."""
    first = operands(test, "&&")[0]
    return isinstance(first, Binary) and isinstance(first.left, Call) and first.left.function in ("sizeof", "fabsf")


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
