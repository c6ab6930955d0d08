"""Cutting another version of a whole program in the same way as the original, so that `check` can compare them."""

from dataclasses import replace

from optiml.core.errors import UnsupportedError
from optiml.core.records import Program
from optiml.inputs.application.cut import Cut, definition, is_dispensable, loose_names, stub
from optiml.inputs.application.mark import Whole, read_whole
from optiml.inputs.application.outline import Launcher
from optiml.inputs.application.sites import Site
from optiml.source import read
from optiml.source.edits import splice
from optiml.source.joined_files import separated
from optiml.verify.frozen import dependencies


def counterpart(cut: Cut, files: dict[str, str], main: str) -> tuple[Program, Program]:
    """Its launchers behind the original's entry point, and all of it with its regions marked."""
    program = replace(cut.whole.program, files=files, main=main)
    other = read_whole(program)
    sites = {site.launcher.name: site for site in cut.sites if other.source.function(site.launcher.name) is None}
    added = [definition(site, _twin(site, cut.whole, other).body, cut.whole.source, True) for site in sites.values()]
    source = read("".join([other.source.text, "\n", *added, cut.driver]))
    needed = dependencies(source, {cut.entry, *loose_names(source)})
    stubs = (stub(each, 0) for each in source.functions if is_dispensable(each, source, needed))
    reduced = replace(separated(program, splice(source.text, stubs)), entry=cut.entry)
    return reduced, cut.marked(program) if cut.is_rejoined(program) else other.marked


def _twin(site: Site, whole: Whole, other: Whole) -> Launcher:
    host = site.launcher.region.host.qualified_name
    ours, theirs = ([e for e in each.launchers if e.region.host.qualified_name == host] for each in (whole, other))
    twin = theirs[ours.index(site.launcher)] if len(ours) == len(theirs) else None
    known = {(value.name, value.argument) for value in site.launcher.values}
    if twin is None or not {(value.name, value.argument) for value in twin.values} <= known:
        raise UnsupportedError(
            f"the launches in `{host}` do not pair up with the original's, or take other variables. "
            "Give both programs a launcher with the same signature, and pass it as entry="
        )
    return twin
