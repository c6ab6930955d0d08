"""Edits of a Triton program that need no model. Each is spliced into the user's text, so comments and layout stay."""

from optiml.core.records import Edit, Move, Program, Terms
from optiml.languages.triton.builds import TritonBuild
from optiml.languages.triton.moves import hints, knobs, rows, settings
from optiml.languages.triton.moves.sites import Seen, Site, sites_of
from optiml.languages.triton.moves.splices import spliced
from optiml.languages.triton.script import read
from optiml.source.declined import Declined
from optiml.toolchain.build import Build

REWRITES = {
    each.name: each
    for each in (
        settings.LAUNCH_SETTINGS,
        rows.ONE_BLOCK,
        rows.SPLIT_REDUCTION,
        hints.GROUPED_ORDER,
        hints.EVICTION,
        hints.ALIGNMENT,
    )
}
_LAUNCH = "launch"  # a setting of any move on a kernel that is launched in several places: which of them


def moves(program: Program, terms: Terms, built: Build | None) -> list[Move]:
    """For each launch of the timed workloads."""
    assert isinstance(built, TritonBuild)
    found = {move.label: move for move in knobs.moves(program)}
    for call, launch in [(each, own) for each in built.spec.timed for own in each.launches]:
        sites = sites_of(read(program.source), launch.kernel)
        others = [each for each in built.launches if each.line == launch.line and each not in call.launches]
        seen = Seen(launch, call.chosen.get(launch.kernel), call.offered.get(launch.kernel, []), terms, others)
        for ordinal, site in enumerate(sites):
            where = {_LAUNCH: ordinal} if len(sites) > 1 else {}
            for move in _offered(program, site, seen, where) if site.holds(launch.line) else ():
                found.setdefault(move.label, move)
    return sorted(found.values(), key=lambda move: -move.prior)


def require_offered(program: Program, move: Move, terms: Terms) -> None:
    """A move's settings say all that it does, so it suits any program that it can be applied to."""


def apply(program: Program, move: Move, terms: Terms) -> Edit:
    if move.rewrite == knobs.NAME:
        return knobs.apply(program, move)
    sites, ordinal = sites_of(read(program.source), move.kernel), int(move.settings.get(_LAUNCH, 0))
    if move.rewrite not in REWRITES or ordinal >= len(sites):
        raise Declined(f"there is no {move.label} here", "settings")
    rewrite, own = REWRITES[move.rewrite], {name: value for name, value in move.settings.items() if name != _LAUNCH}
    text = spliced(program.source, rewrite.transform(sites[ordinal], own, terms))
    if text == program.source:
        raise Declined("it would change nothing", "no_gain")
    title = f"{rewrite.title} {move.label.removeprefix(move.rewrite)}"
    return Edit(program.with_source(text), title, rewrite.rationale)


def _offered(program: Program, site: Site, seen: Seen, where: dict[str, int]) -> list[Move]:
    found = []
    for rewrite in REWRITES.values():
        for option in rewrite.options(site, seen):
            prior = round(option.prior, 3)
            move = Move(
                rewrite.name, seen.launch.kernel, {**option.settings, **where}, rewrite.size, prior, rewrite.relieves
            )
            try:
                apply(program, move, seen.terms)
            except Declined:
                continue
            found.append(move)
    return found
