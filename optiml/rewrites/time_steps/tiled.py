"""Keep a tile of a stencil's field in shared memory for several time steps. Tiles overlap by what their rims lose."""

import math

from optiml.rewrites.contraction.tile_axes import needed
from optiml.rewrites.contraction.tile_code import install_named
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.pointwise.interior import interior
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.time_steps.host_loop import check_ping_pong
from optiml.rewrites.time_steps.stencil import SHORTEST_AXIS, Stencil, always_stores, check_stencil
from optiml.source.ctype import is_unsigned, size_of
from optiml.source.declined import Declined
from optiml.source.evaluate import evaluate
from optiml.source.kernel import ZERO, Counted, Kernel, Poly, accesses, without_unused
from optiml.source.kernel.facts import STATIC_SHARED_BYTES, are_apart
from optiml.source.kernel.poly import LONG
from optiml.source.parser import parse_expression
from optiml.source.printer import show, show_operand
from optiml.source.syntax import Binary, Body, Call, Cast, Expr, Index, Name, Type, number
from optiml.source.trees import chain, replace_where, substitute, unshared

_THREADS = 256
_PRIORS = (0.97, 0.7, 0.55, 0.4)
# In the time of one cell's update on one SM: a launch, a cell's load and store, and a cell of a thread at an edge.
_LAUNCH_CELLS, _MEMORY_UPDATES, _EDGE_CELLS = 30000, 4, 1200


def check_time_loop(kernel: Kernel) -> tuple[Stencil, Counted]:
    if not any(site.in_loop for site in kernel.launches):
        raise Declined("it is not launched in a loop", "host_code")
    stencil = kernel.analysed(check_stencil)
    if stencil.domain.kernel.facts.timed(_conditions(stencil)) == 0:
        raise Declined("its field is too small, or its loads run on into the next row")
    return stencil, check_ping_pong(kernel, stencil.source, stencil.target)


def _conditions(stencil: Stencil) -> Expr:
    """No load may reach an updated element through the end of a row, and coordinates must fit an int."""
    tests = [f"{show(axis.extent.expr())} >= {SHORTEST_AXIS}" for axis in stencil.axes]
    tests += [f"{show_operand(axis.upper.expr())} <= 1 << 30" for axis in stencil.axes]
    row = stencil.axes[0].extent + stencil.overhang
    if stencil.pitch and ((room := (stencil.pitch - row).constant) is None or room < 0):
        tests.append(f"{show(row.expr())} <= {show(stencil.pitch.expr())}")
    return parse_expression(" && ".join(tests))


def _tile(stencil: Stencil, width: int, cells: int) -> tuple[int, ...]:
    return (width, _THREADS // width * cells) if stencil.pitch else (_THREADS * cells,)


def _cost(stencil: Stencil, steps: int, width: int, cells: int) -> float:
    """For each step, the updates of the busiest SM."""
    kernel, tile = stencil.domain.kernel, _tile(stencil, width, cells)
    kept = [size - 2 * (steps - 1) * reach for size, reach in zip(tile, stencil.reach, strict=True)]
    padded = math.prod(size + 2 * reach for size, reach in zip(tile, stencil.reach, strict=True))
    if min(kept) <= 0 or 2 * padded * (size_of(_element(stencil)) or 8) > STATIC_SHARED_BYTES:
        return math.inf
    blocks = math.prod(
        -(-(kernel.facts.timed(axis.extent) or 1024) // size) for axis, size in zip(stencil.axes, kept, strict=True)
    )
    per_sm = -(-blocks // kernel.terms.card.sm_count)
    return (_LAUNCH_CELLS + (per_sm * math.prod(tile) + _EDGE_CELLS * cells) * (steps + _MEMORY_UPDATES)) / steps


def _element(stencil: Stencil) -> Type:
    return stencil.domain.kernel.parameters[stencil.target].element


def options(kernel: Kernel) -> list[Option]:
    stencil, loop = check_time_loop(kernel)
    site, values = kernel.facts.timed_launches[0]
    trips = evaluate(substitute(Binary("-", loop.stop, loop.start), site.variables), values) or 100
    shapes = [(width, cells) for width in ((32, 64, 128) if stencil.pitch else (_THREADS,)) for cells in (4, 8, 16)]
    plans = []
    for steps in [steps for steps in (3, 5, 7, 9, 13, 31) if steps < trips]:
        cost, shape = min((_cost(stencil, steps, *shape), shape) for shape in shapes)
        left = (trips - 1) % steps + 1  # these take a launch each
        plain = (
            _LAUNCH_CELLS + (1 + _MEMORY_UPDATES) * (stencil.domain.timed_points or 2**20) / kernel.terms.card.sm_count
        )
        plans += [(cost * (trips - left) + plain * left, steps, *shape)] if cost < plain else []
    return [
        Option({"steps": steps, "width": width, "cells": cells}, prior)
        for (_, steps, width, cells), prior in zip(sorted(plans), _PRIORS, strict=False)
    ]


def _on_tile(stencil: Stencil, body: Body, result: Expr) -> Body:
    """With its loads through `$at`, and `result` in place of its store."""
    body, changes = unshared(body), dict[int, Expr]()
    for access in accesses(stencil.domain.scope.within(body), body):
        if access.buffer == stencil.source and access.index:
            apart = tuple(offset.narrow_expr() for offset in stencil.offsets(access))
            changes[id(access.node)] = Call("$at", (access.index.expr(), *apart))
        elif access.buffer == stencil.target:
            changes[id(access.node)] = result
    return without_unused(replace_where(body, lambda node: changes.get(id(node))))


def _is_interior(stencil: Stencil, margins: list[Poly]) -> Expr:
    """That each margin holds at its worst corner of the tile, and that all the tile's neighbours are updated."""
    for axis in stencil.axes:
        margins = [*margins, Poly.of(axis.name) - axis.lower, axis.upper - 1 - Poly.of(axis.name)]
    tightest: dict[Poly, int] = {}
    for margin in margins:
        for axis, letter in zip(stencil.axes, "XY", strict=False):
            step = margin.coefficient(axis.name) or ZERO
            corner = Poly.of(f"$first_{letter.lower()}") + (Poly.of(f"$TILE_{letter}") - 1 if step.offset < 0 else ZERO)
            margin = margin.without(axis.name) + step * corner
        tightest[margin - margin.offset] = min(margin.offset, tightest.get(margin - margin.offset, margin.offset))
    signed = {
        name: Cast(LONG, Name(name)) for name, type in stencil.domain.scope.typer.variables.items() if is_unsigned(type)
    }
    return chain(
        "&&",
        [
            Binary(">=", substitute((rest + offset).narrow_expr(), signed), number(0))
            for rest, offset in tightest.items()
        ],
    )


def transform(kernel: Kernel, settings: Settings) -> str:
    stencil, loop = check_time_loop(kernel)
    domain, steps = stencil.domain, settings["steps"]
    if steps % 2 == 0 or _cost(stencil, steps, settings["width"], settings["cells"]) == math.inf:
        raise Declined("the steps must be odd in number, and leave something of a tile that fits", "settings")
    inner, margins = interior(domain)
    has_interior = always_stores(inner, stencil.target, domain.scope.within(inner))
    values = {
        "stencil": stencil,
        "type": _element(stencil),
        "sides": list(zip("XY", stencil.axes, stencil.reach, strict=False)),
    }
    body = skeleton(
        "time_steps",
        **values,
        heads=needed(stencil.heads, (stencil.guard,)),
        inner=_on_tile(stencil, inner, Index(Name("$values"), Name("$cell"))) if has_interior else None,
        is_interior=_is_interior(stencil, margins),
        outer=_on_tile(stencil, domain.body, Name("$value")),
    )
    tiles = [
        f"({show_operand((axis.extent - 1).expr())} / $KEPT_{letter} + 1)"
        for letter, axis in zip("XY", stencil.axes, strict=False)
    ]
    more = Binary(">", Binary("-", loop.stop, Name(loop.counter)), Name("$STEPS"))
    version = Version(
        body,
        f"Takes several time steps. Its source is not updated, so one step of {kernel.name} always follows.",
        grid=(" * ".join(tiles),),
        block=("$THREADS",),
        when=show(chain("&&", [more, are_apart(Name(stencil.source), Name(stencil.target)), _conditions(stencil)])),
        suffix="steps",
        launch_bounds="$THREADS, 3",
        preamble=skeleton("time_steps.constants", **values, **settings, kernel=kernel.name, threads=_THREADS),
        around=f"LAUNCH(); {loop.counter} += $STEPS - 1;",
    )
    return install_named(domain, version)


REWRITE = KernelRewrite(
    name="time_steps",
    title="Take several time steps in a launch",
    rationale="A tile of the field then passes through memory once for several steps, and launches are saved.",
    size="algorithm",
    relieves=("dram", "l2", "launch", "latency"),
    options=options,
    transform=transform,
)
