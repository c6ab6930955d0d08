"""Block sizes, warps and stages."""

import math
import re
from collections.abc import Iterator

from optiml.core.records import Terms
from optiml.languages.triton.moves import constants
from optiml.languages.triton.moves.sites import LOOPS, Rewrite, Seen, Settings, Site
from optiml.languages.triton.moves.splices import Splice, text_of
from optiml.languages.triton.script import names_in, number_of
from optiml.rewrites.rewrite import Option
from optiml.source.declined import Declined

Numbers = dict[str, int]
ALONE = "alone"  # a setting: the autotuner has one configuration, and must not begin to try its kernel out
_FOLLOWS = "warps_follow"  # a setting: the block that the warps are in proportion to, with `per_warp`
_WHERE = "where"  # a setting: the sizes that the others are for, such as "n > 2048"
_DEFAULTS = {"num_warps": "4", "num_stages": "3"}
_WARPS = (1, 2, 4, 8, 16, 32)
_BEST_PER_THREAD, _PER_THREAD = 12, (1, 128)  # elements of a block, in a kernel without products
_LONGEST_BLOCK, _MOST_ACCUMULATORS = 16384, 256  # the second for each thread
# M, N, K, warps and stages that suit tensor cores, the likeliest first. K is for two bytes an element.
_PRODUCTS = (
    (128, 256, 64, 8, 3),
    (128, 128, 64, 8, 4),
    (128, 128, 64, 4, 3),
    (128, 64, 64, 4, 4),
    (64, 128, 64, 4, 4),
    (64, 64, 64, 4, 4),
    (256, 128, 64, 8, 4),
    (128, 64, 32, 8, 3),
)


def _options(site: Site, seen: Seen) -> Iterator[Option]:
    now = seen.launch.numbers
    tiles = [name for name in site.tiles if name in now and (seen.config is None or name in seen.config)]
    changes = _for_products(site, seen, tiles) if site.calls("dot") else _for_streams(site, seen, tiles)
    for change, prior in changes:
        if change := {name: value for name, value in change.items() if value != now[name]}:
            yield from (Option(each, prior) for each in settings_for(site, seen, change))


def settings_for(site: Site, seen: Seen, change: Numbers) -> Iterator[dict[str, int | str]]:
    """None if the autotuner has that configuration already."""
    if seen.config is None:
        whole = seen.launch.numbers | change
        block = next((name for name in site.blocks if name in whole and _follows_sizes(site, name)), None)
        if block and "num_warps" in change and not site.calls("dot") and whole[block] >= 32 * whole["num_warps"]:
            rest = {name: value for name, value in change.items() if name != "num_warps"}
            yield {**rest, _FOLLOWS: block, "per_warp": whole[block] // whole["num_warps"]}
        else:
            yield {**change}
            if test := next(_tests_apart(site, seen), ""):
                yield {**change, _WHERE: test}
    elif (config := seen.config | change) not in seen.offered:
        used = {name: each for name, each in config.items() if each is not None and (name, each) != ("num_ctas", 1)}
        spelled = {name: each if type(each) is int else repr(each) for name, each in used.items()}
        yield spelled | ({ALONE: 1} if len(seen.offered) == 1 else {})


def _tests_apart(site: Site, seen: Seen) -> Iterator[str]:
    """Those on one integer argument that this launch passes, and the other timed calls fail."""
    for name in (each for each in site.arguments if each in seen.launch.numbers and each not in site.constants):
        own, others = seen.launch.numbers[name], sorted(each.numbers.get(name, 0) for each in seen.others)
        if others and min(own, *others) > 0 and not others[0] <= own <= others[-1]:
            sign, nearest = (">", others[-1]) if own > others[-1] else ("<=", others[0])
            yield f"{name} {sign} {math.isqrt(own * nearest)}"


def _follows_sizes(site: Site, name: str) -> bool:
    if name not in site.arguments:
        return constants.is_heuristic(site, name) and constants.is_heuristic(site, "num_warps")
    return number_of(constants.definition_of(site, name), {}) is None


def _for_streams(site: Site, seen: Seen, tiles: list[str]) -> Iterator[tuple[Numbers, float]]:
    """A thread should have a few 16-byte loads in flight."""
    now = seen.launch.numbers
    elements = max(seen.launch.per_thread, 1) * 32 * now["num_warps"]
    elements = min(elements, math.prod(now.get(name, 1) for name in site.blocks)) if site.blocks else elements

    def merit(factor: float, warps: int) -> float:
        per_thread = factor * elements / (32 * warps)
        is_sane = _PER_THREAD[0] <= per_thread <= _PER_THREAD[1]
        return is_sane / (1 + abs(math.log2(per_thread / _BEST_PER_THREAD)) / 3 + abs(math.log2(warps / 6)) / 8)

    yield from (({"num_warps": each}, 0.7 * merit(1, each)) for each in _WARPS if merit(1, each))
    for name in tiles:
        for size in (
            size for shift in range(-4, 6) if shift and 1 <= (size := int(now[name] * 2**shift)) <= _LONGEST_BLOCK
        ):
            factor = size / now[name]
            ranked = sorted(_WARPS, key=lambda each: -merit(factor, each))
            for warps in (each for each in dict.fromkeys([*ranked[:2], now["num_warps"]]) if merit(factor, each)):
                yield {name: size, "num_warps": warps}, 0.75 * merit(factor, warps) / (1 + abs(math.log2(factor)) / 20)
    for longer, shorter in ((a, b) for a in tiles for b in tiles if a != b):
        yield from (
            ({longer: now[longer] * f, shorter: now[shorter] // f}, 0.55) for f in (2, 4, 16) if now[shorter] >= f
        )
    if site.calls(*LOOPS) and "num_stages" in (seen.config or site.arguments):
        yield from (({"num_stages": each}, 0.25) for each in (1, 2, 4))


def _for_products(site: Site, seen: Seen, tiles: list[str]) -> Iterator[tuple[Numbers, float]]:
    now = seen.launch.numbers
    axes = {found[1].upper(): name for name in tiles if (found := re.search(r"(?i)([mnk])(_?size)?$", name))}
    is_half = any("float16" in each for each in seen.terms.buffers.values())
    for rank, (m, n, k, warps, stages) in enumerate(_PRODUCTS if {"M", "N"} <= axes.keys() else ()):
        sizes = {"M": m, "N": n if "K" in axes else min(n, 128), "K": k if is_half else k // 2}
        programs = math.prod(seen.launch.grid) * now[axes["M"]] * now[axes["N"]] / (sizes["M"] * sizes["N"])
        tile = {name: sizes[axis] for axis, name in axes.items()}
        busy = min(1, programs / seen.terms.card.sm_count)  # the share of the SMs that get a tile
        yield tile | {"num_warps": warps, "num_stages": stages}, (0.9 - rank / 25) * busy**0.25
    groups = [name for name in site.constants if "group" in name.lower() and name.upper().endswith("M") and name in now]
    for name in (*tiles, *groups):
        for size in (now[name] * 2, now[name] // 2):
            load = seen.launch.per_thread * size / now[name]
            if name in groups and size:
                yield {name: size}, 0.35
            elif size >= 16:
                warps = now["num_warps"] * (2 if load > _MOST_ACCUMULATORS / 2 and now["num_warps"] < 8 else 1)
                yield from [({name: size, "num_warps": warps}, 0.5)] if load <= _MOST_ACCUMULATORS else []
    yield from (({"num_stages": each}, 0.55) for each in (now["num_stages"] + 1, now["num_stages"] - 1) if each > 0)
    yield from (({"num_warps": each}, 0.5) for each in (now["num_warps"] * 2, now["num_warps"] // 2) if 2 <= each <= 16)


def transform(site: Site, settings: Settings, terms: Terms) -> Iterator[Splice]:
    values = {name: value for name, value in settings.items() if name not in (ALONE, _FOLLOWS, _WHERE, "per_warp")}
    if site.decorator("tune"):
        return constants.with_config(site, values, terms, is_alone=ALONE in settings)
    texts = {name: str(value) for name, value in values.items()}
    if _WHERE in settings:
        texts = {name: _only_where(site, str(settings[_WHERE]), name, text) for name, text in texts.items()}
    if block := str(settings.get(_FOLLOWS, "")):
        size = constants.value_of(site, block, in_heuristic=constants.is_heuristic(site, "num_warps"))
        most = min(32, int(values.get(block, 32 * int(settings["per_warp"]))) // int(settings["per_warp"]))
        texts["num_warps"] = warps_for(size, int(settings["per_warp"]), most)
    return constants.with_constants(site, texts)


def _only_where(site: Site, test: str, name: str, text: str) -> str:
    """Other sizes keep the value that they had."""
    if constants.is_heuristic(site, name) or name not in site.arguments.keys() | _DEFAULTS.keys():
        raise Declined(f"the launch does not spell out `{name}`", "launch")
    size, _, bound = test.partition(" ")
    old = (
        constants.definition_of(site, name)
        if name in site.arguments and name not in _DEFAULTS
        else site.arguments.get(name)
    )
    value = constants.value_of(site, size, in_heuristic=False)
    later = (each for used in names_in(site.arguments[size]) for each in site.bindings(used))
    if old and (old.lineno < site.host.lineno or any(old.lineno <= each.lineno < site.call.lineno for each in later)):
        raise Declined(f"`{name}` is set before `{value}` is known", "launch")
    return f"{text} if {value} {bound} else {text_of(site.script, old) if old else _DEFAULTS[name]}"


def warps_for(block: str, per_warp: int, most: int) -> str:
    return f"min(max({block} // {per_warp}, 1), {most})"


LAUNCH_SETTINGS = Rewrite(
    "launch_settings",
    "Change the block sizes, warps or stages",
    "They decide how many loads are in flight, how much is reused on the chip, and how many programs fit on an SM.",
    "constants",
    ("latency", "occupancy", "dram", "l2", "l1", "compute"),
    _options,
    transform,
)
