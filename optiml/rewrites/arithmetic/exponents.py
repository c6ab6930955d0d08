"""Powers whose exponent comes from a kernel's parameters, and is small at the timed values."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from optiml.rewrites.arithmetic.expression_edits import device_code, exact_values
from optiml.rewrites.arithmetic.powers import as_product, is_power
from optiml.source.ctype import FLOAT
from optiml.source.edits import Span
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Kernel, Scope
from optiml.source.syntax import Binary, Call, Conditional, Expr, Literal
from optiml.source.trees import dotted, find, substitute


def _powers(kernel: Kernel) -> Iterator[tuple[Scope, Call, Expr]]:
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
                    yield scope, call, values[1]


def _product(call: Call, exponent: float | None, scope: Scope) -> Expr | None:
    if exponent is None:
        return None
    literal = Literal(f"{float(exponent)}{'f' if scope.type_of(call) == FLOAT else ''}")
    return as_product(replace(call, arguments=(call.arguments[0], literal)), scope)


def timed_exponents(kernel: Kernel) -> dict[Span, dict[float, Expr]]:
    """For each power, the timed exponents that make it a product and have no branch yet, with a test for each."""
    found: dict[Span, dict[float, Expr]] = {}
    for scope, call, exponent in _powers(kernel):
        own, launches = call.arguments[1], kernel.facts.timed_launches
        timed = {evaluate(substitute(exponent, site.arguments), given) for site, given in launches}
        tests = [test for test in find(scope.body, Binary) if test.op in ("==", "!=") and test.left == own]
        is_telling = dotted(own) or len(timed) == 1  # else the kernel may treat some of the values elsewhere
        timed -= {scope.constant(test.right) for test in tests}
        if call.span and is_telling and scope.constant(own) is None and scope.is_pure(own):
            small = sorted(float(value) for value in timed if value and _product(call, value, scope))
            found[call.span] = {value: Binary("==", own, Literal(f"{value}f")) for value in small}
    return found


def by_exponent(call: Call, exponents: Mapping[float, Expr], general: Expr, scope: Scope) -> Expr:
    """The power as a product if its exponent is one of those, and else as `general`."""
    for exponent, test in exponents.items():
        match _product(call, exponent, scope):
            case Conditional(in_range, product):
                general = Conditional(Binary("&&", test, in_range), product, general)
            case Expr() as product:
                general = Conditional(test, product, general)
    return general
