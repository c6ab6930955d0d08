"""Powers whose exponent comes from a kernel's parameters, and is small at the timed values."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from optiml.rewrites.arithmetic.expression_edits import device_code, exact_values, splices
from optiml.rewrites.arithmetic.powers import as_product, is_power
from optiml.source import Function
from optiml.source.ctype import FLOAT
from optiml.source.edits import splice
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Kernel, Scope
from optiml.source.syntax import Binary, Call, Conditional, Expr, Literal, Node
from optiml.source.trees import dotted, find, names, substitute, transform


def _powers(kernel: Kernel) -> Iterator[tuple[Function, Scope, Call, Expr]]:
    """Each power in the kernel and its helpers, with its exponent over the kernel's own variables."""
    passed: dict[str, dict[str, Expr]] = {}
    code = device_code(kernel)
    exact = kernel.analysed(exact_values)
    for function, scope in code:
        kept = find(tuple(exact[function]), Call)
        for call in find(scope.body, Call):
            callee = kernel.source.function(call.function)
            if callee or is_power(call):
                values = [substitute(scope.inline(value), passed.get(function.name, {})) for value in call.arguments]
                if callee:
                    passed.setdefault(callee.name, dict(zip((p.name for p in callee.parameters), values, strict=False)))
                elif call not in kept:
                    yield function, scope, call, values[1]


def _product(call: Call, exponent: float | None, scope: Scope) -> Expr | None:
    if exponent is None:
        return None
    literal = Literal(f"{float(exponent)}{'f' if scope.type_of(call) == FLOAT else ''}")
    return as_product(replace(call, arguments=(call.arguments[0], literal)), scope)


def small_exponents(kernel: Kernel, steady: Mapping[str, float]) -> dict[str, float]:
    """Those of the steady parameters that make a power a product or a square root."""
    if kernel.terms.precision == "exact":
        return {}
    exact = {name: value for name, value in steady.items() if value * 16 % 1 == 0}  # the same in float and in double
    found: set[str] = set()
    for _, scope, call, exponent in _powers(kernel):
        found |= names(exponent) if _product(call, evaluate(exponent, exact), scope) else set()
    return {name: value for name, value in exact.items() if name in found}


def timed_exponents(kernel: Kernel) -> dict[Expr, list[float]]:
    """For each variable that is an exponent, its timed values that make the power a product and have no branch yet."""
    found: dict[Expr, list[float]] = {}
    for _, scope, call, exponent in _powers(kernel):
        own, launches = call.arguments[1], kernel.facts.timed_launches
        timed = {evaluate(substitute(exponent, site.arguments), given) for site, given in launches}
        tests = [test for test in find(scope.body, Binary) if test.op in ("==", "!=") and test.left == own]
        timed -= {scope.constant(test.right) for test in tests}
        if dotted(own) and scope.constant(own) is None:
            found[own] = sorted(float(value) for value in timed if value and _product(call, value, scope))
    return found


def by_exponent(call: Call, exponents: list[float], general: Expr, scope: Scope) -> Expr:
    """The power as a product if its exponent is one of those, and else as `general`."""
    for exponent in exponents:
        test: Expr = Binary("==", call.arguments[1], Literal(f"{exponent}f"))
        match _product(call, exponent, scope):
            case Conditional(in_range, product):
                general = Conditional(Binary("&&", test, in_range), product, general)
            case Expr() as product:
                general = Conditional(test, product, general)
    return general


def with_products(kernel: Kernel) -> str:
    """The file with products for the powers that the kernel's constants decide.

    A helper has other callers, so it tests its exponent. The compiler drops the test where it inlines a constant.
    """
    changes: dict[Scope, dict[Node, Expr]] = {}
    for function, scope, call, exponent in _powers(kernel):
        value = evaluate(exponent)
        if (product := _product(call, value, scope)) and names(call.arguments[1]) and scope.is_pure(call.arguments[1]):
            test = Binary("==", call.arguments[1], Literal(f"{float(value or 0)}f"))
            is_own = function is kernel.function
            changes.setdefault(scope, {})[call] = product if is_own else Conditional(test, product, call)
    edits = [
        edit
        for scope, new in changes.items()
        for edit in splices(scope.body, functools.partial(transform, change=new.get))
    ]
    return splice(kernel.source.text, edits)
