"""Choosing what to optimize in an extension: which of its sources, and which launches."""

import re
from dataclasses import dataclass, replace

from optiml.core.errors import InputError
from optiml.core.options import require_known
from optiml.core.records import Program
from optiml.inputs.kernel.sources import headers_of
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch.extension.inline import Inline, read_inlines
from optiml.inputs.pytorch.extension.items import Item, split
from optiml.inputs.pytorch.extension.merge import is_plain, tainted_names
from optiml.inputs.pytorch.extension.sites import Site, sites
from optiml.inputs.pytorch.extension.wrapper import Wrapper, with_macros_expanded
from optiml.source import read
from optiml.source.joined_files import joined
from optiml.source.saved_text import is_python


@dataclass(frozen=True)
class Unit:
    """What is compiled together: a .cu file or the strings of one load_inline, with its headers."""

    sources: dict[str, str]
    main: str
    flags: tuple[str, ...]
    inline: Inline | None = None

    @property
    def items(self) -> dict[str, list[Item]]:
        return {name: split(text) for name, text in self.sources.items()}


def choose(problem: Problem) -> tuple[Unit, Site | tuple[str, str], tuple[str, ...]]:
    """A site, or the file and the name of a plain launcher. The notes are for the user."""
    unit, site, notes = _chosen(_units(problem), problem.options.entry)
    if isinstance(site, Site) and (text := with_macros_expanded(site.wrapper)) != site.wrapper.text:
        expanded = replace(unit, sources=unit.sources | {site.wrapper.file: text})
        unit, site, notes = _chosen([expanded], problem.options.entry)
    if isinstance(site, Site) and site.obstacle:
        raise InputError(
            f"The launch in `{site.wrapper.function.name}` uses `{site.obstacle}`, which needs PyTorch's headers. "
            "Kernels must take pointers and numbers: pass `data_ptr<T>()` and sizes, and put any other value in a "
            "variable first."
        )
    return unit, site, notes


def choose_plain(problem: Problem, name: str) -> tuple[Unit, tuple[str, str], tuple[str, ...]]:
    for unit in _units(problem):
        if file := _sites(unit)[1].get(name):
            return unit, (file, name), ()
    raise InputError(f"`{name}` launches no kernel.")


def _units(problem: Problem) -> list[Unit]:
    if not is_python(problem.main):
        return [Unit(problem.files, problem.main, problem.options.flags)]
    units = []
    for inline in read_inlines(problem.files[problem.main], problem.main):
        files = {**problem.files, problem.main: inline.source}
        units.append(
            Unit(
                {name: files[name] for name in headers_of(files, problem.main)},
                problem.main,
                problem.options.flags,
                inline,
            )
        )
    return units


def _sites(unit: Unit) -> tuple[list[Site], dict[str, str]]:
    """The launch sites of the wrappers, and the file of each plain function that launches."""
    files = unit.items
    tainted = tainted_names(files)
    plain = [(name, item) for name, items in files.items() for item in items if is_plain(item, tainted)]
    launching = {name: file for file, item in plain if _launches(item) for name in item.defines}
    while more := {
        n: f for f, item in plain if item.mentions & launching.keys() for n in item.defines if n not in launching
    }:
        launching |= more
    functions = [(name, function) for name, text in unit.sources.items() for function in read(text).functions]
    by_reference = frozenset(
        f.name for _, f in functions if any(re.match(r"(?!.*const).*&", p.type_text) for p in f.parameters)
    )
    found, whole = list[Site](), read(joined(Program(unit.sources, unit.main, "", unit.flags)))
    for name, function in functions:
        owner = next(item for item in reversed(files[name]) if item.start <= function.name_span[0])
        if function.kind == "host" and not is_plain(owner, tainted):
            found += sites(
                Wrapper(name, unit.sources[name], function, whole, frozenset(launching), tainted, by_reference)
            )
    hosts = {function.name for _, function in functions if function.kind == "host"}
    return found, {name: file for name, file in launching.items() if name in hosts}


def _launches(item: Item) -> bool:
    return "<<<" in item.words or any(word.startswith("cudaLaunch") for word in item.words)


def _chosen(units: list[Unit], entry: str | None) -> tuple[Unit, Site | tuple[str, str], tuple[str, ...]]:
    surveyed = [(unit, *_sites(unit)) for unit in units]
    every = [(unit, site) for unit, found, _ in surveyed for site in found]
    plain = {name: (unit, file) for unit, _, launchers in surveyed for name, file in launchers.items()}
    if not every and not plain:
        raise InputError("No kernel launch was found in the extension. Give the file whose functions launch them.")
    name = (entry or "").split("<")[0].strip().rpartition("::")[2]
    if entry is not None:
        known = [word for _, site in every for word in (site.wrapper.function.name, *site.launched)]
        require_known([name], dict.fromkeys([*known, *plain]), "entry")
        every = [(unit, site) for unit, site in every if name in (site.wrapper.function.name, *site.launched)]
    if not every:
        inner = {
            callee
            for unit, file in plain.values()
            for f in read(unit.sources[file]).functions
            if f.name in plain
            for callee in f.calls
        }
        names = [name] if entry else [each for each in plain if each not in inner] or list(plain)
        if len(names) > 1:
            raise InputError(f"There are several entry points: {', '.join(names)}. Choose one with entry=.")
        return plain[names[0]][0], (plain[names[0]][1], names[0]), ()
    wrappers = list(dict.fromkeys(site.wrapper.function.name for _, site in every))
    if len(wrappers) > 1:
        raise InputError(f"There are several entry points: {', '.join(wrappers)}. Choose one with entry=.")
    kernels = list(dict.fromkeys(site.launched[0] for _, site in every if site.launched))
    if len(kernels) > 1 and name not in kernels:
        raise InputError(
            f"`{wrappers[0]}` has PyTorch code or an #if between or around its launches, so they are optimized apart. "
            f"Choose one with entry=: {', '.join(kernels)}."
        )
    unit, site = every[0]
    others = f"`{wrappers[0]}` launches in {len(every)} places. Only the first was optimized; the others run as before."
    return unit, site, (others,) * (len(every) > 1)
