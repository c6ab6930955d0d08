"""Changing single expressions of device code in place, so that all other text stays as it is."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from optiml.rewrites.arithmetic.discontinuities import reaching_steps
from optiml.source import Function, Source
from optiml.source.ctype import FLOAT, is_integer
from optiml.source.declined import Declined
from optiml.source.edits import Span, Splice
from optiml.source.host import LaunchSite
from optiml.source.kernel import Kernel, Scope
from optiml.source.kernel.scope import function_scope
from optiml.source.parser import parse_type
from optiml.source.printer import show, show_operand
from optiml.source.syntax import (
    PRECEDENCE,
    Assign,
    Binary,
    Body,
    Braces,
    Call,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    Jump,
    Literal,
    Name,
    Node,
    Stmt,
    Type,
    TypeName,
)
from optiml.source.tokens import between
from optiml.source.trees import bodies, chain, children, head_of, names, operands, rebuild, types_in

_HOLE = Literal("")


def device_code(kernel: Kernel) -> list[tuple[Function, Scope]]:
    """The kernel and the helpers that only device code calls, each with the scope of its text as written."""
    source, helpers, pending = kernel.source, dict[str, Function](), list(kernel.function.calls)
    while pending:
        helper = source.function(pending.pop(0))
        if helper and helper.kind == "device" and helper.name not in {*helpers, *kernel.terms.shared}:
            helpers[helper.name] = helper
            pending += helper.calls
    own = [helper for helper in helpers.values() if "constexpr" not in _specifiers(source, helper)]
    while others := [helper for helper in own if _may_run_on_the_host(source, helper, own)]:
        own = [helper for helper in own if helper not in others]
    return [(kernel.function, kernel.written_scope), *((helper, function_scope(source, helper)) for helper in own)]


def _specifiers(source: Source, helper: Function) -> list[str]:
    return [token.text for token in source.macros.expand(between(source.tokens, helper.span[0], helper.name_span[0]))]


def host_specifier(source: Source, helper: Function) -> Span | None:
    """Where `__host__` stands, with the space after it."""
    found = re.search(r"\b__host__\s*", source.text[helper.span[0] : helper.name_span[0]])
    return found and (helper.span[0] + found.start(), helper.span[0] + found.end())


def _may_run_on_the_host(source: Source, helper: Function, others: list[Function]) -> bool:
    """A `__host__ __device__` function does not, if only kernels and the other helpers name it."""
    if "__host__" not in _specifiers(source, helper):
        return False
    spans = [f.span for f in source.functions if f.kind == "global" or f in others]
    uses = [
        t.start
        for t in source.tokens
        if helper.name in (re.findall(r"\w+", t.text) if t.kind == "directive" else [t.text])
    ]
    return not host_specifier(source, helper) or not all(any(start <= at < end for start, end in spans) for at in uses)


def exact_values(kernel: Kernel) -> dict[Function, set[Node]]:
    """What reaches a step, in the kernel or in another that is given the buffers which it stores to."""
    later: set[str] = set()
    for other in [each for each in kernel.unit.kernels.values() if each.function is not kernel.function]:
        stepped = names(tuple(reaching_steps(device_code(other))[other.function])) if other.may_be_timed else set()
        given = {name for site in other.launches for name in _buffers(other, site, stepped)}
        later |= {
            name for name in kernel.parameters for site in kernel.launches if _buffers(kernel, site, {name}) & given
        }
    return reaching_steps(device_code(kernel), later)


def _buffers(kernel: Kernel, site: LaunchSite, parameters: set[str]) -> set[str]:
    """The host's names for the floats that the parameters point to."""
    types = {name: kernel.typer.of(Name(name)) for name in parameters & kernel.parameters.keys()}
    pointers = [name for name, type in types.items() if type and type.pointers and not is_integer(type.element)]
    found = names(tuple(site.arguments[name] for name in pointers))
    return {name for name in found if not is_integer(site.typer.of(Name(name)))}


def check_bits_may_change(kernel: Kernel) -> None:
    if kernel.terms.precision == "exact":
        raise Declined("the results must keep their bits", "precision")
    types = [name for kind, name, _ in kernel.function.template_parameters if kind in ("typename", "class")]
    if not kernel.template.keys() >= set(types):
        raise Declined("it is instantiated for several types")


def approximations(kernel: Kernel, change: Callable[[Node, Function, Scope], Node | None]) -> list[Splice]:
    """Edits of the kernel and its helpers by `change`, leaves first, but for the values that must keep their bits."""
    code = device_code(kernel)
    exact = kernel.analysed(exact_values)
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
        types += types_in(statement)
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
    return (
        isinstance(first, Binary)
        and isinstance(first.left, Call)
        and first.left.function in ("sizeof", "fabsf", "fabs")
    )


def splices(body: Body, change: Callable[[Stmt], Stmt]) -> list[Splice]:
    """The smallest edits that turn each statement, without the statements nested in it, into `change` of it."""
    found: list[Splice] = []
    for statement in body:
        head = head_of(statement)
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
