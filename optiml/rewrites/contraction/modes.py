"""Taking the tests that are the same for all points and steps out of a tile's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from optiml.rewrites.arithmetic.powers import as_product, is_power
from optiml.rewrites.contraction.analysis import Accumulator, Contraction
from optiml.rewrites.contraction.separation import neutral
from optiml.source.ctype import FLOAT
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Scope, negated
from optiml.source.syntax import Call, Cast, Conditional, Declare, Expr, Literal, Name, Node
from optiml.source.trees import chain, find, names, operands, substitute, transform

_MOST_MODES = 8
Terms = tuple[tuple[Accumulator, Expr], ...]


@dataclass(frozen=True)
class Mode:
    """The first mode whose tests all hold applies. The last has none."""

    tests: tuple[Expr, ...]
    terms: Terms


def modes_of(contraction: Contraction) -> list[Mode]:
    scope = _scope_of_terms(contraction)
    loaded = {operand.name for operand in contraction.operands}
    modes = [Mode((), tuple((each, term) for each in contraction.accumulators for term in each.terms))]
    at = 0
    while at < len(modes) < _MOST_MODES:
        mode = modes[at]
        choices = find(tuple(term for _, term in mode.terms), Conditional)
        tests = [test for choice in choices for test in operands(choice.test, "&&") if not names(test) & loaded]
        if test := next((test for test in tests if scope.is_uniform(test) and scope.is_pure(test)), None):
            opposite = negated(test, scope.typer)
            holds, fails = _assuming(mode.terms, test, opposite, scope), _assuming(mode.terms, opposite, test, scope)
            modes[at : at + 1] = [Mode((*mode.tests, test), holds), Mode(mode.tests, fails)]
        else:
            at += 1
    return modes


def deciding_parameters(contraction: Contraction) -> set[str]:
    """Those of the modes' tests, and exponents."""
    terms = tuple(term for accumulator in contraction.accumulators for term in accumulator.terms)
    deciding = [test for mode in modes_of(contraction) for test in mode.tests]
    deciding += [call.arguments[1] for call in find(terms, Call) if is_power(call)]
    return names(tuple(map(contraction.scope.inline, deciding)))


def modes_given(contraction: Contraction, values: Mapping[str, float]) -> list[Mode]:
    """The one mode that the parameters' values choose, or all if they do not tell. Known powers become products."""
    scope, modes = _scope_of_terms(contraction), modes_of(contraction)
    for mode in modes:
        outcomes = [evaluate(scope.inline(test), values) for test in mode.tests]
        if 0 not in outcomes:
            modes = [Mode((), mode.terms)] if all(outcomes) else modes
            break
    known = {name: Cast(scope.type_of(Name(name)) or FLOAT, Literal(str(value))) for name, value in values.items()}

    def simpler(node: Node) -> Expr | None:
        may_round = contraction.domain.kernel.terms.precision != "exact"
        if may_round and isinstance(node, Call) and is_power(node):
            return as_product(replace(node, arguments=(node.arguments[0], substitute(node.arguments[1], known))), scope)
        return None

    return [Mode(mode.tests, tuple((a, transform(term, simpler)) for a, term in mode.terms)) for mode in modes]


def _scope_of_terms(contraction: Contraction) -> Scope:
    return contraction.scope.within(tuple(Declare(each.type, each.name) for each in contraction.operands))


def _assuming(terms: Terms, true: Expr, false: Expr, scope: Scope) -> Terms:
    """Without the sides that are not taken, and without the terms that then change nothing."""

    def decided(node: Node) -> Expr | None:
        if not isinstance(node, Conditional):
            return None
        tests = operands(node.test, "&&")
        open_tests = [test for test in tests if test not in operands(true, "&&")]
        if open_tests and false not in tests:
            return Conditional(chain("&&", open_tests), node.then, node.otherwise)
        side, type = node.otherwise if false in tests else node.then, scope.type_of(node)
        return scope.converted(side, type)

    def is_idle(accumulator: Accumulator, term: Expr) -> bool:
        return isinstance(term, Cast) and term.operand == neutral(accumulator.op, term.type)

    simpler = [(accumulator, transform(term, decided)) for accumulator, term in terms]
    return tuple(pair for pair in simpler if not is_idle(*pair))
