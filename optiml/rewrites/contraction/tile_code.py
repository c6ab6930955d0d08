"""The parts that all tiled kernels share: names, coordinates, the end of each point, and the launch."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from optiml.rewrites.arithmetic.float_ranges import with_reciprocal
from optiml.rewrites.contraction.analysis import Accumulator, Contraction
from optiml.rewrites.contraction.tile_axes import Tiling, needed
from optiml.rewrites.contraction.vectors import Vector, as_vector, vector_tests
from optiml.rewrites.emit import digits
from optiml.rewrites.emit.digits import Digits
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.emit.skeleton import skeleton
from optiml.source import Source
from optiml.source.ctype import FLOAT, size_of
from optiml.source.kernel import Domain, accesses, without_unused
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.operators import updated
from optiml.source.kernel.statements import assign, times
from optiml.source.printer import show_operand
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Cast,
    Conditional,
    Evaluate,
    Expr,
    For,
    Index,
    Name,
    Stmt,
    Unary,
    number,
)
from optiml.source.trees import all_of, find, has_stores, names, replace_where, stored_value, transform

_PLACEHOLDER = re.compile(r"\$(\w+)")


def namer(for_host: str, taken: set[str], source: Source) -> Callable[[str], str]:
    """What gives each `$name` in a text a name that is not taken. Those in `for_host` avoid all of the file's."""
    everywhere = taken | set(re.findall(r"\w+", re.sub(r"//.*", "", source.text)))  # in skipped #if branches too
    chosen = {hint: claim(hint, everywhere) for hint in dict.fromkeys(_PLACEHOLDER.findall(for_host))}
    taken = taken | set(chosen.values())

    def name_for(match: re.Match[str]) -> str:
        if match[1] not in chosen:
            chosen[match[1]] = claim(match[1], taken)
        return chosen[match[1]]

    return lambda text: _PLACEHOLDER.sub(name_for, text)


def install_named(domain: Domain, version: Version) -> str:
    """Install a version whose texts write each new variable as `$name`."""
    with_names = namer(version.preamble + version.around, domain.taken, domain.kernel.source)

    def named(value: object) -> object:
        if isinstance(value, dict):
            return {named(key): named(each) for key, each in value.items()}
        if isinstance(value, tuple):
            return tuple(map(named, value))
        return with_names(value) if isinstance(value, str) else value

    fields = ("body", "note", "grid", "block", "shared_bytes", "launch_bounds", "preamble", "around", "extra", "when")
    texts: dict = {name: named(getattr(version, name)) for name in fields}
    return install(domain.kernel, replace(version, **texts))


def folded(accumulator: Accumulator, target: Expr, value: Expr) -> Stmt:
    return updated(accumulator.op, target, Cast(accumulator.type, value) if accumulator.op in ("min", "max") else value)


def _taken_in(accumulator: Accumulator, result: Expr) -> Stmt:
    own, better = Name(accumulator.variable), ">" if accumulator.op == "max" else "<"
    if not accumulator.on_nan:
        return folded(accumulator, own, result)
    first, second = (result, own) if accumulator.on_nan == "target" else (own, result)
    return assign(own, Conditional(Binary(better, first, second), first, second))


@dataclass(frozen=True)
class Fallback:
    """Over row `$m` and column `$at`: code that makes `$doubt` NaN unless a result is finite, and the plain point."""

    check: Body
    point: Body


def fallback(contraction: Contraction, result_of: Callable[[Accumulator], str]) -> Fallback | None:
    if not contraction.is_regrouped:
        return None
    results = [times(a.scale or number(1), Name(result_of(a))) for a in contraction.accumulators if a.op == "+"]
    check = tuple(Evaluate(Assign("+=", Name("$doubt"), Binary("*", result, number(0)))) for result in results)
    place = (*digits.declarations(contraction.rows, "$m"), *digits.declarations(contraction.columns, "$at"))
    known = needed((*place, *contraction.definitions), check)
    # It seldom runs, so it should not take long to compile.
    plain = transform(
        contraction.domain.body, lambda node: replace(node, pragma="unroll 1") if isinstance(node, For) else None
    )
    return Fallback((*known, *check), without_unused((*place, *plain)))


def heading(tiling: Tiling, steps: Digits = (), uses: tuple[Expr, ...] = ()) -> str:
    """The start of the kernel, up to the origin of the block's tile, with the definitions that `uses` need."""
    return skeleton(
        "heading",
        prelude=tiling.domain.prelude,
        rows=digits.extent(tiling.rows),
        columns=digits.extent(tiling.columns),
        steps=digits.extent(steps) if steps else None,
        batch=digits.declarations(tiling.batches, "$batch"),
        shared=needed(tiling.definitions, uses),
    )


@dataclass(frozen=True)
class Ending:
    """Code that finishes `width` points of row `$m`, from column `$n` on; `$v` counts them."""

    text: str
    width: int
    vector: Vector | None


def after_loop(contraction: Contraction, result_of: Callable[[Accumulator], str]) -> Body:
    """All that one point does, given the result of each accumulator's loop."""
    results: list[Stmt] = []
    for accumulator in contraction.accumulators:
        result: Expr = Name(result_of(accumulator))
        if accumulator.declaration:
            results.append(replace(accumulator.declaration, value=result, joined=False, direct=False))
        else:
            result = Binary("*", accumulator.scale, result) if accumulator.scale else result
            results.append(_taken_in(accumulator, result))
    changes = {id(a.declaration): () for a in contraction.accumulators} | {id(contraction.loop): tuple(results)}
    return _with_reciprocal(replace_where(contraction.domain.body, lambda node: changes.get(id(node))), contraction)


def _with_reciprocal(point: Body, tiling: Tiling) -> Body:
    """A division of every result by one number costs as much as ten steps of the loop, and a product as one."""
    match point[-1]:
        case Evaluate(Assign(_, target, value) as store) as statement if (
            tiling.domain.kernel.terms.precision != "exact" and tiling.scope.type_of(target) == FLOAT
        ):
            return (*point[:-1], replace(statement, expr=replace(store, value=with_reciprocal(value, tiling.scope))))
    return point


def ending(tiling: Tiling, point: Body, widest: int, any_size: bool = False) -> Ending:
    """If the point's last statement is a store that is contiguous along the columns, it becomes a vector's.

    With `any_size`, only if the kernel's `$is_aligned` says so; the code must then end a loop's body.
    """
    body = (*digits.declarations(tiling.rows, "$m"), *digits.declarations(tiling.columns, "$at"), *point)
    store, vector = body[-1], _as_vector_store(tiling, body[-1], widest)
    if vector is None:
        return Ending(skeleton("ending", point=without_unused(body), vector=None), 1, None)
    assert isinstance(store, Evaluate) and isinstance(store.expr, Assign)
    op, target, value = store.expr.op, store.expr.target, store.expr.value
    value = stored_value(op, target, value)
    single = without_unused(body) if any_size else ()
    body = (*body[:-1], replace(store, expr=Assign("=", Name("$out.at[$v]"), value)))
    text = skeleton("ending", point=without_unused(body, names(target)), vector=vector, single=single)
    return Ending(text, vector.width, vector)


def _as_vector_store(tiling: Tiling, statement: Stmt, widest: int) -> Vector | None:
    match statement:
        case Evaluate(Assign(_, Index() | Unary("*") as target, value)) if not has_stores((target, value)):
            stores = [access for access in accesses(tiling.scope, (statement,)) if access.kind != "read"]
            width = min(widest, 16 // (size_of(stores[-1].type) or 16))
            if len(stores) == 1 and width > 1:
                return as_vector(stores[0], tiling.columns, width, tiling.domain)
    return None


def grid(tiling: Tiling) -> tuple[str]:
    """One dimension, since the others end at 65535."""
    sides = ((tiling.rows, "$TILE_M"), (tiling.columns, "$TILE_N"))
    counts = [f"(({show_operand(digits.extent(side).expr())} + {tile} - 1) / {tile})" for side, tile in sides if side]
    batches = [show_operand(digits.extent(tiling.batches).expr(wide=True))] if tiling.batches else []
    return (" * ".join(counts + batches),)


def condition(tiling: Tiling, steps: Digits, vectors: list[Vector | None]) -> Expr | None:
    groups = (tiling.batches, tiling.rows, tiling.columns, steps)
    tests = [test for group in groups for test in digits.range_tests(group)]
    tests += vector_tests([vector for vector in vectors if vector])
    return all_of(tests)


def loop_comments(contraction: Contraction) -> str:
    """What the author wrote above and in the loop."""
    statements = find(contraction.loop, Stmt)
    lines = [line for statement in statements for line in (*statement.comments, statement.remark) if line]
    return "\n".join(dict.fromkeys(lines))
