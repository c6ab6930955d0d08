"""Kernels that loop over a row in blocks: holding the row in one block, or sharing it among programs."""

import ast
import math
from collections.abc import Iterator
from typing import NamedTuple

from optiml.core.records import Terms
from optiml.languages.triton.moves import constants, splices
from optiml.languages.triton.moves import settings as launch_settings
from optiml.languages.triton.moves.sites import ACCESSES_THAT_WRITE, Rewrite, Seen, Settings, Site, sites_of
from optiml.languages.triton.moves.splices import Splice, fresh, module
from optiml.languages.triton.script import bound_names, calls_in, last_name, names_in, parameters_of
from optiml.rewrites.rewrite import Option
from optiml.source.declined import Declined

_LONGEST_ROW = 32768  # that registers can hold
_PER_THREAD = {16: 0.95, 32: 0.7, 8: 0.6}  # elements, each with its prior
_PROGRAMS_PER_SM = {8: 0.95, 2: 0.5}
_LEAST_TRIPS = 8


class Pass(NamedTuple):
    """`for start in range(0, length, block)`, directly in the kernel."""

    loop: ast.For
    bounds: list[ast.expr]
    length: str
    block: str


def _passes(site: Site) -> list[Pass]:
    """Those like the first."""
    found = []
    for loop in site.kernel.body:
        match loop:
            case ast.For(iter=ast.Call(func, [ast.Constant(0), ast.Name(length), ast.Name(block)] as bounds)):
                is_given = length in parameters_of(site.kernel) and block in site.constants
                found += [Pass(loop, bounds, length, block)] if last_name(func) == "range" and is_given else []
    return [each for each in found if each[2:] == found[0][2:]]


def _one_block_options(site: Site, seen: Seen) -> Iterator[Option]:
    passes, numbers = _passes(site), seen.launch.numbers
    loads = [call for each in passes for call in calls_in(each.loop, "load")]
    is_masked = all(len(each.args) > 1 or "mask" in {k.arg for k in each.keywords} for each in loads)
    if len(passes) < 2 or not is_masked or not 0 < numbers.get(passes[0].length, 0) <= _LONGEST_ROW:
        return
    block = 1 << (numbers[passes[0].length] - 1).bit_length()
    rows = math.prod(numbers.get(name, 1) for name in site.blocks if name != passes[0].block)
    for per_thread, prior in _PER_THREAD.items():
        if (warps := max(rows * block // (32 * per_thread), 1)) > 32:
            continue
        change = {passes[0].block: block, "num_warps": warps}
        if seen.config is None:
            yield Option({**change}, prior)
        else:
            yield from (Option(each, prior) for each in launch_settings.settings_for(site, seen, change))


def _one_block(site: Site, settings: Settings, terms: Terms) -> Iterator[Splice]:
    """With constant bounds the compiler drops the loops, and then finds that each pass loads the same."""
    script, passes = site.script, _passes(site)
    if not passes:
        raise Declined("it makes no pass over a row", "loop")
    (_, _, length, block), fits = passes[0], fresh(site.kernel, "ONE_BLOCK")
    yield from splices.with_heuristic(script, site.kernel, fits, f'args["{length}"] <= args["{block}"]')
    yield from (splices.replacing(script, each.bounds[1], f"{block} if {fits} else {length}") for each in passes)
    if site.decorator("tune"):
        yield from launch_settings.transform(site, settings, terms)
        return
    is_computed, warps = constants.is_heuristic(site, block), int(settings["num_warps"])
    row = constants.value_of(site, length, in_heuristic=is_computed)
    size = f"min({module(script, 'triton')}.next_power_of_2(max({row}, 1)), {settings[block]})"
    if not is_computed and not isinstance(site.arguments.get(block), ast.Name):
        yield splices.before(script, site.statement, f"{fresh(site.host, 'block')} = {size}")
        size = name = "block"
    else:
        name = constants.value_of(site, block, in_heuristic=constants.is_heuristic(site, "num_warps"))
    values = {block: size, "num_warps": launch_settings.warps_for(name, int(settings[block]) // warps, warps)}
    yield from constants.with_constants(site, values)


def _split_options(site: Site, seen: Seen) -> Iterator[Option]:
    passes, numbers, sms = _passes(site), seen.launch.numbers, seen.terms.card.sm_count
    is_long = len(passes) == 1 and numbers.get(passes[0].length, 0) >= _LEAST_TRIPS * numbers[passes[0].block]
    if is_long and math.prod(seen.launch.grid) < 2 * sms and seen.terms.precision != "exact":
        yield from (Option({"programs": 1 << (each * sms).bit_length() - 1}, p) for each, p in _PROGRAMS_PER_SM.items())


def _sums_of(site: Site, loop: ast.For) -> dict[str, bool]:
    """The float32 sums that are all that the loop leaves behind, each with whether it is a block."""
    body = site.kernel.body
    head, tail = body[: body.index(loop)], body[body.index(loop) + 1 :]
    carried = bound_names(loop) & set(parameters_of(site.kernel)).union(*map(bound_names, head), *map(names_in, tail))
    if any(calls_in(each, *ACCESSES_THAT_WRITE) for each in (*head, loop)) or not (carried and tail):
        raise Declined("it does more than add up its row", "dependence")
    sums = {}
    for name in sorted(carried):
        starts = [ast.unparse(each.value) for each in head if isinstance(each, ast.Assign) and name in names_in(each)]
        uses = [each for each in loop.body if name in names_in(each)]
        adds = all(
            isinstance(x, ast.AugAssign) and isinstance(x.op, ast.Add) and name not in names_in(x.value) for x in uses
        )
        is_block = len(starts) == 1 and ".zeros(" in starts[0] and "float32" in starts[0]
        totals = [call.args[0] for each in tail for call in calls_in(each, "sum") if call.args]
        later = [node for each in tail for node in ast.walk(each) if isinstance(node, ast.Name) and node.id == name]
        if not adds or not (starts == ["0.0"] or (is_block and all(each in totals for each in later))):
            raise Declined(f"`{name}` is no plain sum", "dependence")
        sums[name] = is_block
    return sums


def _split_reduction(site: Site, settings: Settings, terms: Terms) -> Iterator[Splice]:
    """In two launches, so that the order of the additions is fixed."""
    script, kernel, passes = site.script, site.kernel, _passes(site)
    grid = next((each for node in site.grid[:2] if isinstance(each := getattr(node, "value", node), ast.Tuple)), None)
    is_plain = len(kernel.decorator_list) == len(sites_of(script, kernel.name)) == len(passes) == 1
    if not (is_plain and grid and len(grid.elts) == 1 and site.blocks == [passes[0].block]) or site.calls(
        "num_programs"
    ):
        raise Declined("it is not launched once, with a program for each row", "launch")
    (loop, bounds, length, block), sums = passes[0], _sums_of(site, passes[0].loop)
    tl, step = module(script, "triton.language"), splices.indent_step(script, kernel)
    partials, splits, stage = (fresh(kernel, each) for each in ("partials", "splits", "STAGE"))
    yield from splices.with_parameters(script, kernel, [partials, splits, f"{stage}: {tl}.constexpr"])
    slots = {name: f"{partials} + {at} * {splits}".removesuffix(f" + 0 * {splits}") for at, name in enumerate(sums)}
    lines = [f"{partials} += {tl}.program_id(0) * {splits}" + (f" * {len(sums)}" if len(sums) > 1 else "")]
    lines += [f'if {stage} == "total":', f"{step}{fresh(kernel, 'split')} = {tl}.arange(0, {block})"]
    for name, is_block in sums.items():
        load = f"{tl}.load({slots[name]} + split, mask=split < {splits}, other=0.0)"
        lines.append(f"{step}{name} += {load if is_block else f'{tl}.sum({load})'}")
    yield splices.before(script, loop, *lines, "else:")
    yield from splices.indenting(script, [loop], step)
    yield splices.replacing(script, bounds[0], f"{tl}.program_id(1) * {block}")
    yield splices.replacing(script, bounds[2], f"{splits} * {block}")
    totals = {name: f"{tl}.sum({name})" if is_block else name for name, is_block in sums.items()}
    stores = (f"{step}{tl}.store({slots[name]} + {tl}.program_id(1), {total})" for name, total in totals.items())
    yield splices.after(script, loop, f'if {stage} == "partial":', *stores, "else:")
    yield from splices.indenting(script, kernel.body[kernel.body.index(loop) + 1 :], step)
    yield from _two_launches(site, splices.operand(script, grid.elts[0]), length, block, len(sums), settings)


def _two_launches(site: Site, rows: str, length: str, block: str, sums: int, settings: Settings) -> Iterator[Splice]:
    script, triton, torch = site.script, module(site.script, "triton"), module(site.script, "torch")
    tensor, row, size = (
        constants.value_of(site, n, in_heuristic=False) for n in (site.kernel.args.args[0].arg, length, block)
    )
    partials, splits, stage = (fresh(site.host, each) for each in ("partials", "splits", "stage"))
    yield splices.before(
        script,
        site.statement,
        "# Few rows cannot fill the GPU, so programs share each, and a second launch adds up their sums.",
        f"{splits} = max(1, min({settings['programs']} // max({rows}, 1), {triton}.cdiv({row}, {size}), {size}))",
        f"{partials} = {torch}.empty(({rows}, {sums}, {splits}), dtype={torch}.float32, device={tensor}.device)",
        f'for {stage} in ("partial", "total") if {splits} > 1 else ("whole",):',
    )
    step = splices.indent_step(script, site.host)
    yield from splices.indenting(script, [site.statement], step)
    assert isinstance(site.call.func, ast.Subscript)
    yield splices.replacing(script, site.call.func.slice, f'({rows}, {splits} if {stage} == "partial" else 1)')
    added = splices.with_keywords(script, site.call, {"partials": partials, "splits": splits, "STAGE": stage})
    yield from (each._replace(text=each.text.replace("\n", f"\n{step}")) for each in added)


ONE_BLOCK = Rewrite(
    "one_block",
    "Hold the row in one block",
    "A row that fits in registers is read once, in place of once for each pass.",
    "algorithm",
    ("dram", "l2", "latency"),
    _one_block_options,
    _one_block,
)
SPLIT_REDUCTION = Rewrite(
    "split_reduction",
    "Share each row's sum among programs",
    "There are too few rows to fill the GPU. A second launch adds up the partial sums, in a fixed order.",
    "algorithm",
    ("occupancy", "latency"),
    _split_options,
    _split_reduction,
)
