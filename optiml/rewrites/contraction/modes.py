"""Taking the tests that are the same for all points and steps out of a tile's terms."""

from collections.abc import Mapping
from dataclasses import dataclass

from optiml.rewrites.contraction.analysis import Accumulator, Contraction
from optiml.rewrites.contraction.separation import neutral
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Scope, negated
from optiml.source.syntax import Cast, Conditional, Declare, Expr, Node
from optiml.source.trees import chain, find, names, operands, transform

_MOST_MODES = 8
Terms = tuple[tuple[Accumulator, Expr], ...]


@dataclass(frozen=True)
class Mode:
    """The first mode whose tests all hold applies. The last has none."""

    tests: tuple[Expr, ...]
    terms: Terms


def modes_of(contraction: Contraction) -> list[Mode]:
    scope = contraction.domain.scope.within(tuple(Declare(each.type, each.name) for each in contraction.operands))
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
    return names(tuple(contraction.scope.inline(test) for mode in modes_of(contraction) for test in mode.tests))


def modes_given(contraction: Contraction, values: Mapping[str, float]) -> list[Mode]:
    """The one mode that the parameters' values choose, or all if they do not tell."""
    modes = modes_of(contraction)
    for mode in modes:
        outcomes = [evaluate(contraction.scope.inline(test), values) for test in mode.tests]
        if all(outcomes):
            return [Mode((), mode.terms)]
        if 0 not in outcomes:
            break
    return modes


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
        return side if type is None or scope.type_of(side) == type else Cast(type, side)

    def is_idle(accumulator: Accumulator, term: Expr) -> bool:
        return isinstance(term, Cast) and term.operand == neutral(accumulator.op, term.type)

    simpler = [(accumulator, transform(term, decided)) for accumulator, term in terms]
    return tuple(pair for pair in simpler if not is_idle(*pair))
