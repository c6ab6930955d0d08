"""The float values that reach a step: a floor, a conversion to an integer or a comparison.

There a change of the last bit can move the result by a whole step, so none of them may be approximated.
"""

import re
from collections.abc import Iterator

from optiml.source import Function
from optiml.source.ctype import is_floating, is_integer
from optiml.source.kernel import Scope, as_update
from optiml.source.parser import parse_type
from optiml.source.syntax import (
    COMPARISONS,
    Assign,
    Binary,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    If,
    Index,
    Jump,
    Member,
    Name,
    Node,
    Unary,
)
from optiml.source.trees import find, names, walk

STEPWISE = re.compile(
    r"(std::)?(floor|ceil|l*round|l*rint|nearbyint|trunc|fmod|remainder|modf|frexp)f?|__\w+(2|_as_)u?(int|ll)\w*"
)


def reaching_steps(code: list[tuple[Function, Scope]]) -> dict[Function, set[Node]]:
    """For a kernel and its helpers, the expressions of each that must keep their bits."""
    by_name = {function.name: function for function, _ in code}
    exact = {function: set(_step_inputs(function, scope)) for function, scope in code}
    count = -1
    while count != (count := sum(map(len, exact.values()))):
        for function, scope in code:
            own, wanted = exact[function], names(tuple(exact[function]))
            own |= {value for variable, value in _flows(scope) if wanted & _holders(variable, scope)}
            for callee in filter(None, (by_name.get(call.function) for call in find(tuple(own), Call))):
                exact[callee] |= {node for each, inner in code if each is callee for node in find(inner.body, Expr)}
            for call in find(scope.body, Call):
                if helper := by_name.get(call.function):
                    needed = names(tuple(exact[helper]))
                    own |= {
                        value for p, value in zip(helper.parameters, call.arguments, strict=False) if p.name in needed
                    }
    return exact


def _holders(variable: Name, scope: Scope) -> set[str]:
    """The variable, and for a pointer the buffers that it may lead into."""
    pointers = {name for name in scope.depends_on(variable) if (type := scope.type_of(Name(name))) and type.pointers}
    return pointers if variable.name in pointers else {variable.name}


def _flows(scope: Scope) -> Iterator[tuple[Name, Node]]:
    for node in walk(scope.body):
        if isinstance(node, Declare) and node.value:
            yield Name(node.name), node.value
        elif isinstance(node, Assign):
            target = node.target
            while isinstance(target, Index | Member | Unary):
                target = target.operand if isinstance(target, Unary) else target.base
            yield from ((Name(name), node) for name in names(target))


def _step_inputs(function: Function, scope: Scope) -> Iterator[Node]:
    def is_float(value: Expr) -> bool:
        return scope.type_of(value) is None or is_floating(scope.type_of(value))

    # An extreme is continuous, though it is spelled with a comparison.
    extremes = {node.test for node in find(scope.body, If) if as_update(node)}
    extremes |= {n.test for n in find(scope.body, Conditional) if as_update(Evaluate(Assign("=", n.then, n)))}
    for node in walk(scope.body):
        match node:
            case Binary(op, left, right) if (
                op in COMPARISONS and node not in extremes and not _is_untouched_test(node, scope)
            ):
                yield from filter(is_float, (left, right))
            case Cast(operand=value) | Assign(value=value) if is_integer(scope.type_of(node)) and is_float(value):
                yield value
            case Declare(_, name, Expr() as value) if is_integer(scope.type_of(Name(name))) and is_float(value):
                yield value
            case Jump(_, Expr() as value) if is_integer(scope.typer.standard(parse_type(function.return_type))):
                yield value
            case Call(called, arguments) if STEPWISE.fullmatch(called):
                yield from arguments
            case Call(called, arguments) if callee := scope.source.function(called):
                formal = map(scope.typer.standard, scope.source.parameter_types(callee).values())
                yield from (v for type, v in zip(formal, arguments, strict=False) if is_integer(type) and is_float(v))


def _is_untouched_test(test: Binary, scope: Scope) -> bool:
    """Whether it asks if an accumulator is still zero or at the end of the floats, or is a NaN."""
    is_accumulator = test.op in ("==", "!=") and isinstance(test.left, Name) and test.left.name in scope.mutable
    value = scope.constant(test.right)
    is_far = "INFINITY" in names(test.right) if value is None else value == 0 or abs(value) > 1e38
    return is_accumulator and (is_far or test.left == test.right)
