"""Seeing attention in a formula: sums of values, weighted by a softmax of the products of queries and keys."""

from collections.abc import Callable
from dataclasses import dataclass

from optiml.rewrites.fusion.formulas import Fold, Store, folds_in
from optiml.rewrites.fusion.ranges import Ranges
from optiml.rewrites.loops.symbolic_trip import EXPONENTIALS
from optiml.source.ctype import FLOAT, INT
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, ZERO, Poly
from optiml.source.kernel.comparisons import signed_slack
from optiml.source.kernel.statements import plus
from optiml.source.syntax import Binary, Call, Cast, Conditional, Expr, Index, Literal, Name, Node, Unary, number
from optiml.source.trees import chain, find, names, replace_where

QUERY, KEY, DEPTH, COLUMN = "$query", "$key", "$depth", "$column"
DOT, TOP, TOTAL, MIXED = map(Name, ("$dot", "$top", "$total", "$mixed"))
_NOT_ATTENTION = "it is not a softmax between two products"
Opener = Callable[..., Expr]  # gives the term of a fold, at a key


@dataclass(frozen=True)
class Attention:
    """For each batch, query and column, `result` goes to `index`. Expressions are over the names above."""

    batches: dict[str, Poly]  # each variable with its extent
    queries: Poly
    keys: Poly  # it may grow with the query, by one
    depth: Poly
    columns: Poly
    query: Expr  # DOT is the sum of query * key over the depth
    key: Expr
    score: Expr
    floor: Expr | None  # TOP is the largest of this and all scores. Without one, TOP is zero
    value: Expr  # TOTAL is the sum of exp(score - TOP) over the keys, and MIXED that of exp(score - TOP) * value
    scale: Expr | None  # of MIXED, which its author has inside the sum
    term: Expr  # of that sum, as written
    result: Expr
    index: Poly


def as_attention(store: Store, ranges: Ranges) -> Attention:
    scope = ranges.scope
    for name in (QUERY, KEY, DEPTH, COLUMN):
        scope.typer.declare(name, INT)
    for sum_name in (DOT, TOP, TOTAL, MIXED):
        scope.typer.declare(sum_name.name, FLOAT)

    def opened(fold: Fold, at: Expr | None = None) -> Expr:
        return ranges.tidy(fold.term, {fold.counter: at or Name(KEY)})

    mixed, weight, values, fixed = _weighted_sum(store.value, opened, ranges)
    score, top = weight.arguments[0], None
    if isinstance(score, Binary) and score.op == "-" and (top := Fold.of(score.right)):
        score = score.left
    dots = [fold for fold in folds_in(score) if fold.op == "+" and KEY in names(fold.term)]
    if len(dots) != 1 or scope.type_of(score) != FLOAT:
        raise Declined(_NOT_ATTENTION)
    keys, (dot,) = scope.form(mixed.stop), dots
    parts = _factors(opened(dot, Name(DEPTH)), ranges)
    query, key = ([part for part in parts if (KEY in names(part)) == is_key] for is_key in (False, True))
    rows = [v for v in store.variables if v in names(tuple(query)) and v not in names((*key, *values, dot.stop))]
    across = [v for v in store.variables if v in names(tuple(values)) and v not in names((score, mixed.stop))]
    if not (query and key and rows and across) or any(isinstance(part, Binary) and part.op == "/" for part in parts):
        raise Declined(_NOT_ATTENTION)
    row, column = rows[-1], across[-1]

    def simpler(node: Node) -> Expr | None:
        fold = Fold.of(node)
        if fold == dot:
            return _after(dot.first, DOT)
        if fold and fold == top:
            return TOP
        if fold and fold.op == "+" and fold.stop == mixed.stop and opened(fold) == weight:
            return _after(fold.first, TOTAL)
        return _after(mixed.first, MIXED) if fold == mixed else None

    def final(value: Expr) -> Expr:
        value = ranges.tidy(replace_where(value, simpler), {row: Name(QUERY), column: Name(COLUMN)})
        if folds_in(value):
            raise Declined(_NOT_ATTENTION)
        return value

    _check_every_product_exists(score, dot, Poly.of(row) + 1 - Poly.of(KEY), ranges)
    floor = _floor(top, score, keys, opened, ranges) if top else None
    sizes = [keys.without(row), scope.form(dot.stop), *(ranges.extents[each] for each in store.variables)]
    if keys.coefficient(row) not in (ZERO, ONE) or any("$" in name for size in sizes for name in size.names):
        raise Declined("its ranges depend on more than the query", "loop")
    if floor and column in names(floor):
        raise Declined(_NOT_ATTENTION)
    return Attention(
        batches={name: ranges.extents[name] for name in store.variables if name not in (row, column)},
        queries=ranges.extents[row],
        keys=scope.form(final(mixed.stop)),
        depth=scope.form(dot.stop),
        columns=ranges.extents[column],
        query=final(chain("*", query)),
        key=final(chain("*", key)),
        score=final(score),
        floor=floor and final(floor),
        value=final(chain("*", values)),
        scale=final(chain("*", fixed)) if fixed else None,
        term=final(opened(mixed)),
        result=final(store.value),
        index=scope.form(final(store.index.expr(wide=True))),
    )


def _after(first: Expr, fold: Expr) -> Expr:
    zero = first.operand if isinstance(first, Cast) else first
    return fold if isinstance(zero, Literal) and not zero.text.strip("0.f") else plus(first, fold)


def _factors(term: Expr, ranges: Ranges) -> list[Expr]:
    """Floats. A divisor becomes a reciprocal."""
    if ranges.scope.type_of(term) != FLOAT:
        return [Cast(FLOAT, term)]
    match term:
        case Binary("*", left, right):
            return _factors(left, ranges) + _factors(right, ranges)
        case Binary("/", left, right) if left != Literal("1.0f"):
            return [*_factors(left, ranges), Binary("/", Literal("1.0f"), right)]
    return [term]


def _weighted_sum(value: Expr, opened: Opener, ranges: Ranges) -> tuple[Fold, Call, list[Expr], list[Expr]]:
    """The sum over keys, its exponential, its other factors that depend on the key, and those that do not."""
    for fold in [fold for fold in folds_in(value) if fold.op == "+" and _is_outermost(fold, value)]:
        factors = _factors(opened(fold), ranges)
        weights = [factor for factor in factors if KEY in names(factor) and folds_in(factor)]
        values = [factor for factor in factors if KEY in names(factor) and not folds_in(factor)]
        match weights:
            case [Call(function, (_,)) as weight] if function in EXPONENTIALS and values:
                return fold, weight, values, [factor for factor in factors if KEY not in names(factor)]
    raise Declined(_NOT_ATTENTION)


def _is_outermost(fold: Fold, value: Expr) -> bool:
    return not any(fold in folds_in(other.term) for other in folds_in(value))


def _floor(top: Fold, score: Expr, keys: Poly, opened: Opener, ranges: Ranges) -> Expr:
    """What the maximum starts from. One that starts from the first score has no floor."""
    stop, is_seeded = ranges.scope.form(top.stop), top.first == ranges.tidy(score, {KEY: number(0)})
    at = Binary("-", Name(KEY), number(1)) if is_seeded and stop == keys - 1 else Name(KEY)
    if top.op != "max" or (stop != keys and at == Name(KEY)) or opened(top, at) != score:
        raise Declined("what it subtracts from the scores is not their maximum")
    return Unary("-", Name("INFINITY")) if is_seeded else top.first


def _check_every_product_exists(score: Expr, dot: Fold, triangle: Poly, ranges: Ranges) -> None:
    """A tile reads all queries and keys, so a mask may look at data or cut a triangle, and must not bound an index."""
    for choice in [each for each in find(score, Conditional) if dot in folds_in(each)]:
        test = choice.test if dot in folds_in(choice.then) else Unary("!", choice.test)
        bare = replace_where(test, lambda node: number(0) if isinstance(node, Index) or Fold.of(node) else None)
        if any("$" in name for name in names(bare)) and signed_slack(test, ranges.scope) != triangle:
            raise Declined("a mask may keep it from reading queries or keys that do not exist")
