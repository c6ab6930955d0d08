"""Choosing what to optimize in an extension: which of its sources, and which launches."""

from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.options import require_known
from optiml.core.records import Program
from optiml.inputs.kernel.sources import headers_of
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch.extension.inline import read_inlines
from optiml.inputs.pytorch.extension.packed import TWIN, with_plain_twin
from optiml.inputs.pytorch.extension.sites import Site, sites
from optiml.inputs.pytorch.extension.unit import Unit
from optiml.inputs.pytorch.extension.wrapper import Wrapper, with_macros_expanded
from optiml.source.joined_files import concatenated
from optiml.source.saved_text import is_python


def choose(problem: Problem) -> tuple[Unit, Site | tuple[str, str], tuple[str, ...]]:
    """A site, or the file and the name of a plain launcher. The notes are for the user."""
    unit, site, notes = _chosen(_units(problem), problem.options.entry)
    if isinstance(site, Site) and (text := with_macros_expanded(site.wrapper)) != site.wrapper.text:
        expanded = replace(unit, sources=unit.sources | {site.wrapper.file: text})
        unit, site, notes = _chosen([expanded], problem.options.entry)
    if isinstance(site, Site) and site.obstacle and (twinned := with_plain_twin(unit, site)):
        twin = TWIN.format(site.launched[0])
        unit, site, _ = _chosen([twinned], twin)
        notes += (f"`{twin}` stands in for the kernel where its tensors are contiguous. Other calls run as before.",)
    if isinstance(site, Site) and site.obstacle:
        raise InputError(
            f"The launch in `{site.wrapper.function.name}` uses `{site.obstacle}`, which needs PyTorch's headers. "
            "Kernels must take pointers, numbers, or packed accessors that they index fully: pass `data_ptr<T>()` "
            "and sizes, and put any other value in a variable first."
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
    hosts = [(file, each) for file, each in unit.functions if each.kind == "host"]
    whole = unit.read(concatenated(Program(unit.sources, unit.main, "", unit.flags)))
    wrappers = [Wrapper(file, each, unit, whole) for file, each in hosts if unit.foreign(unit.code(file, each))]
    plain = {each.name: file for file, each in hosts if not unit.foreign(unit.code(file, each))}
    return [site for each in wrappers for site in sites(each, each.body)], {
        n: f for n, f in plain.items() if n in unit.launching
    }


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
            for f in unit.read(unit.sources[file]).functions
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
    return unit, site, (others,) if len(every) > 1 else ()
