"""Reading a kernel as a contraction: at each row and column, a fold of values that rows or columns share."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from optiml.rewrites.contraction.nest import Nest, Term, read_nest
from optiml.rewrites.contraction.separation import Operand, Separator, loads_of, neutral
from optiml.rewrites.contraction.tile_axes import Tiling, check_can_move, fixed, inputs
from optiml.rewrites.contraction.views import views
from optiml.rewrites.emit import digits
from optiml.rewrites.emit.digits import Digit, Digits
from optiml.source.ctype import is_floating, is_integer
from optiml.source.declined import Declined, accepted, unless_declined
from optiml.source.kernel import ONE, ZERO, Axis, Domain, Kernel, Poly
from optiml.source.kernel.comparisons import signed_slack
from optiml.source.kernel.operators import keeps_order
from optiml.source.printer import show
from optiml.source.syntax import Binary, Body, Declare, Expr, For, If, Name, Type, Unary
from optiml.source.trees import blocks_of, find, names, operands, substitute

_ACCUMULATOR_TYPES = ("float", "double", "int", "unsigned", "long long", "unsigned long long")


@dataclass(frozen=True)
class Accumulator:
    variable: str
    type: Type
    op: str
    terms: tuple[Expr, ...]  # over the names of operands
    scale: Expr | None  # of the whole sum
    start: Expr
    declaration: Declare | None  # if `start` is the variable's own first value; otherwise it is the identity
    on_nan: str = ""  # as in Update


@dataclass(frozen=True, eq=False)
class Contraction(Tiling):
    """For each batch, row and column: the domain's body, whose `loop` folds all steps into accumulators."""

    steps: Digits
    loop: For
    operands: tuple[Operand, ...]
    accumulators: tuple[Accumulator, ...]
    is_regrouped: bool  # only its finite results are the original's
    slacks: tuple[Poly, ...] = ()  # a step only counts for a point where all of these are positive
    is_sliced: bool = False  # a block takes the steps from `$first_step` on

    @property
    def flat_step(self) -> Expr:
        """The number of the block's step `$step` among all."""
        return Binary("+", Name("$first_step"), Name("$step")) if self.is_sliced else Name("$step")

    def side(self, operand: Operand) -> Digits:
        return self.rows if operand.side == "row" else self.columns


def check_contraction(kernel: Kernel) -> Contraction:
    return kernel.analysed(_read)


def is_contraction(kernel: Kernel) -> bool:
    return bool(unless_declined(check_contraction, kernel))


def _read(kernel: Kernel) -> Contraction:
    domains = views(kernel) if find(kernel.body, For) else ()
    loops = ((domain, *found) for domain in domains for found in _loops(domain.body, (), ()))
    return next(accepted(lambda each: _around(*each), loops, "no loop runs for every point"))


def _loops(body: Body, before: Body, tests: tuple[Expr, ...]) -> Iterator[tuple[Body, For, tuple[Expr, ...]]]:
    """Each outermost loop, with the statements that run before it and the tests that it runs under."""
    for at, statement in enumerate(body):
        if isinstance(statement, For):
            yield (*before, *body[:at]), statement, tests
        elif isinstance(statement, If):
            yield from _loops(statement.then, (*before, *body[:at]), (*tests, *operands(statement.test, "&&")))
            yield from _loops(statement.otherwise, (*before, *body[:at]), (*tests, Unary("!", statement.test)))


def _check_branches_spare_no_operand(contraction: Contraction, tests: tuple[Expr, ...]) -> None:
    """A tile loads all of its rows and columns. So does a kernel that computes a triangle.

    Without its diagonal a triangle lacks a row and a column, which exist if rows and columns read the same data.
    """
    scope, axes = contraction.scope, contraction.domain.axes
    triangles = {
        Poly.of(a.name) - Poly.of(b.name): {a.name: Name(b.name)}
        for a, b in itertools.permutations(axes, 2)
        if (a.lower, a.upper) == (b.lower, b.upper)
    }
    for test in tests:
        slack = signed_slack(test, scope) or ZERO
        if slack in triangles:
            on_diagonal = [
                {substitute(scope.inline(o.value), triangles[slack]) for o in contraction.operands if o.side == side}
                for side in ("row", "column")
            ]
            if on_diagonal[0] == on_diagonal[1]:
                continue
        if slack - 1 not in triangles:
            raise Declined(f"its loop only runs if `{show(test)}`, so some operands may not exist")


def _with_uniform_ranges(nest: Nest, domain: Domain) -> Nest:
    """A loop that starts or stops at an axis takes the range of all points together, under a guard."""
    scope, loops, guards = domain.scope, [], list[Expr]()
    for loop in nest.loops:
        start, stop = scope.form(loop.start), scope.form(loop.stop)
        for axis in domain.axes if loop.step == ONE else ():
            if start.coefficient(axis.name) == ONE and scope.is_uniform(stop):
                guards.append(Binary(">=", Name(loop.counter), loop.start))
                loop = replace(loop, start=(start.without(axis.name) + axis.lower).expr())
            if stop.coefficient(axis.name) == ONE and scope.is_uniform(start):
                guards.append(Binary("<", Name(loop.counter), loop.stop))
                loop = replace(loop, stop=(stop.without(axis.name) + axis.upper - 1).expr())
        loops.append(loop)
    folds = tuple(replace(fold, guards=(*guards, *fold.guards)) for fold in nest.folds)
    return replace(nest, loops=tuple(loops), folds=folds)


def _around(domain: Domain, prologue: Body, loop: For, branches: tuple[Expr, ...]) -> Contraction:
    scope = domain.scope
    is_exact = domain.kernel.terms.precision == "exact"
    nest = _with_uniform_ranges(read_nest(loop, scope, reorders=not is_exact), domain)
    steps = tuple(digits.of_loop(each, domain) for each in reversed(nest.loops))
    rows, columns = _sides(domain, nest)
    guards = [guard for guard in nest.folds[0].guards if all(guard in fold.guards for fold in nest.folds)]
    separator = Separator(scope, _names(rows), _names(columns), _names(steps), _names(nest.indices), not is_exact)
    variables = dict.fromkeys(fold.variable for fold in nest.folds)
    siblings = next(body for body in blocks_of(domain.body) if any(statement is loop for statement in body))
    accumulators = tuple(
        _accumulator([fold for fold in nest.folds if fold.variable == variable], prologue, siblings, separator)
        for variable in variables
    )
    if is_exact and any(a.declaration is None and not is_integer(a.type) for a in accumulators):
        raise Declined("its initial value would be added last, which changes the rounding", "precision")
    contraction = Contraction(
        domain,
        tuple(digits.of_axis(axis) for axis in domain.axes if axis not in rows and axis not in columns),
        tuple(map(digits.of_axis, rows)),
        tuple(map(digits.of_axis, columns)),
        (*fixed(prologue, scope), *nest.indices),
        steps,
        loop,
        tuple(separator.operands),
        accumulators,
        (separator.is_regrouped or (nest.is_regrouped and any(is_floating(a.type) for a in accumulators)))
        and "nonfinite" in domain.kernel.terms.keep,
        tuple(slack for test in (*branches, *guards) if (slack := signed_slack(test, scope))),
    )
    _check_branches_spare_no_operand(contraction, branches)
    values = (*(o.value for o in contraction.operands), *(term for a in accumulators for term in a.terms))
    values += tuple(a.scale for a in accumulators if a.scale and contraction.is_regrouped)
    check_can_move(contraction, values, {step.name for step in steps})
    return contraction


def _names(members: Sequence[Axis | Digit | Declare]) -> frozenset[str]:
    return frozenset(member.name for member in members)


def _sides(domain: Domain, nest: Nest) -> tuple[list[Axis], list[Axis]]:
    """The axes of rows and of columns. Two loads in the loop, or else two values, each depend on just one of them."""
    scope, counters = domain.scope, {loop.counter for loop in nest.loops}
    parts = tuple(part for fold in nest.folds for part in (fold.term, *fold.guards))

    def pairs_among(values: list[Expr]) -> list[tuple[list[Axis], list[Axis]]]:
        moving = dict.fromkeys(frozenset(found) for value in values if (found := inputs(scope, value)) & counters)
        pairs = [
            ([axis for axis in domain.axes if axis.name in a - b], [axis for axis in domain.axes if axis.name in b - a])
            for a, b in itertools.combinations(moving, 2)
        ]
        return [pair for pair in pairs if all(pair)]

    pairs = pairs_among([load.node for part in parts for load in loads_of(part, scope)])
    pairs = pairs or pairs_among([node for node in find(parts, Binary) if is_floating(scope.type_of(node))])
    if not pairs:
        raise Declined("its loop does not read one value for each row and another for each column")

    def output_stride(axis: Axis) -> int:
        stores = [a.index for a in domain.accesses if a.kind != "read" and a.space == "global" and a.index]
        strides = [stride for index in stores if (stride := index.coefficient(axis.name)) and stride != ZERO]
        sizes = [abs(domain.kernel.facts.timed(stride) or 1000 ** len(stride.atoms)) for stride in strides]
        return min(sizes, default=2**62)

    best = max(pairs, key=lambda pair: len(pair[0]) + len(pair[1]))
    columns, rows = sorted((sorted(side, key=output_stride) for side in best), key=lambda side: output_stride(side[0]))
    return rows, columns


def _accumulator(folds: list[Term], prologue: Body, siblings: Body, separator: Separator) -> Accumulator:
    scope, variable, op = separator.scope, folds[0].variable, folds[0].op
    type = scope.type_of(Name(variable))
    if type is None or type.pointers or type.name not in _ACCUMULATOR_TYPES:
        raise Declined(f"`{variable}` is not a float, a double or an integer of 32 bits or more")
    if any(fold.op != op or not keeps_order(op, type, scope.type_of(fold.term)) for fold in folds):
        raise Declined(f"the order in which `{variable}` is updated matters", "dependence")
    users = [statement for statement in prologue if variable in names(statement)]
    own = next((s for s in prologue if isinstance(s, Declare) and s.name == variable), None)
    if own is None:
        raise Declined(f"`{variable}` is not declared next to its loop")
    parts = [separator.fold(fold, alone=len(folds) == 1) for fold in folds]
    terms, scale = tuple(term for term, _ in parts), parts[0][1]
    is_fixed = scope.is_uniform(own.value) and names(own.value).isdisjoint(_names(find(prologue, Declare)))
    on_nan = folds[0].on_nan if is_floating(type) else ""
    if is_floating(type) and any(fold.on_nan != on_nan or (on_nan == "value" and fold.guards) for fold in folds):
        raise Declined(f"what `{variable}` makes of a NaN depends on the order", "dependence")
    if on_nan:  # the tile drops every NaN, and the author's comparison then sees its result
        is_fixed &= on_nan == "target" and names(own.value).isdisjoint(separator.scope.typer.variables)
    if own.value and is_fixed and scope.is_pure(own.value) and own in siblings and not users and scale is None:
        return Accumulator(variable, type, op, terms, None, own.value, own)
    return Accumulator(variable, type, op, terms, scale, neutral(op, type), None, on_nan)
