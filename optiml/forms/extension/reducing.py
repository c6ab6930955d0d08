"""From an extension to a program with one plain entry point."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from optiml.errors import InputError
from optiml.forms.extension import building, terms
from optiml.forms.extension.arguments import dispatched_type, for_launcher
from optiml.forms.extension.form import Extension
from optiml.forms.extension.inline import Inline, read_inlines
from optiml.forms.extension.items import Item, closure, join, split
from optiml.forms.extension.launcher import Launcher, generic_names, write_launcher
from optiml.forms.extension.merging import is_plain, needed_by, tainted_names
from optiml.forms.extension.sites import Site, Wrapper, sites
from optiml.forms.extension.tensors import torch_name
from optiml.forms.extension.values import Values
from optiml.records import Program
from optiml.rewrites.joining import joined
from optiml.runner.machine import Machine
from optiml.runner.problem import Problem
from optiml.source import read
from optiml.task.options import Options, require_known
from optiml.task.reading import headers_of, is_for_pytorch


@dataclass(frozen=True)
class _Unit:
    """What is compiled together: a .cu file or the strings of one load_inline, with its headers."""

    sources: dict[str, str]
    main: str
    flags: tuple[str, ...]
    inline: Inline | None = None

    @property
    def items(self) -> dict[str, list[Item]]:
        return {name: split(text) for name, text in self.sources.items()}


def is_extension(problem: Problem) -> bool:
    return is_for_pytorch(problem.files, problem.main)


def reduce(problem: Problem, machine: Machine) -> Problem:
    return reduced(problem, machine.workers.place.card.arch)


def reduced(problem: Problem, arch: str) -> Problem:
    units, options = _units(problem), problem.options
    unit, site, notes = _chosen(units, options.entry)
    sources, launcher, args = dict(unit.sources), None, problem.args
    if isinstance(site, Site):
        values, home = Values(site), site.wrapper.file
        launcher = _launcher(values, unit, problem)
        entry = launcher.name
        scope = site.wrapper.function.qualified_name.removesuffix(site.wrapper.function.name)
        sources[home] = _with_launcher(site, launcher)
        args, options = _task(values, launcher, problem)
        options = replace(options, entry=scope + entry)
        notes += _notes(site, launcher, options, problem.options)
    else:
        home, entry = site
        options = replace(options, entry=options.entry or entry)
    called = {name: split(text) for name, text in sources.items()}
    kept = needed_by([entry], called)
    _require_plain(entry, kept, called)
    files = {name: join(item.text for item in items) for name, items in kept.items()}
    includes = building.implied_includes(files.values())
    files[problem.main] = "".join(includes.values()) + files[problem.main]
    files |= {building.STAND_INS: building.stand_ins()} if building.STAND_INS in includes else {}
    options = replace(options, flags=(*building.FLAGS, *(unit.inline.flags if unit.inline else ()), *options.flags))
    if unit.inline and any(piece.is_formatted for piece in unit.inline.pieces):
        notes += ("An edited f-string becomes a plain string, with the values that its fields have now.",)
    program = Program(files, problem.main, entry, options.flags)
    form = Extension(
        problem.files,
        program,
        unit.sources,
        unit.inline,
        launcher,
        home,
        called,
        kept,
        entry,
        arch,
        tuple(includes.values()),
    )
    return replace(problem, files=files, args=args, options=options, form=form, notes=(*problem.notes, *notes))


def _units(problem: Problem) -> list[_Unit]:
    if not problem.main.endswith(".py"):
        return [_Unit(problem.files, problem.main, problem.options.flags)]
    units = []
    for inline in read_inlines(problem.files[problem.main], problem.main):
        files = {**problem.files, problem.main: inline.source}
        units.append(
            _Unit(
                {name: files[name] for name in headers_of(files, problem.main)},
                problem.main,
                problem.options.flags,
                inline,
            )
        )
    return units


def _sites(unit: _Unit) -> tuple[list[Site], dict[str, str]]:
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


def _chosen(units: list[_Unit], entry: str | None) -> tuple[_Unit, Site | tuple[str, str], tuple[str, ...]]:
    """A site, or the file and the name of a plain launcher."""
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
            f"`{wrappers[0]}` has PyTorch code between or around its launches, so they are optimized apart. "
            f"Choose one with entry=: {', '.join(kernels)}."
        )
    unit, site = every[0]
    if site.obstacle:
        raise InputError(
            f"The launch in `{wrappers[0]}` uses `{site.obstacle}`, which needs PyTorch's headers. Kernels must take "
            "pointers and numbers: pass `data_ptr<T>()` and sizes, and put any other value in a variable first."
        )
    others = f"`{wrappers[0]}` launches in {len(every)} places. Only the first was optimized; the others run as before."
    return unit, site, (others,) * (len(every) > 1)


def _launcher(values: Values, unit: _Unit, problem: Problem) -> Launcher:
    function, bindings = values.site.wrapper.function, generic_names(values.site)
    if "scalar_t" in bindings and (given := dispatched_type(values, problem.workloads[0])):
        bindings["scalar_t"] = given
    if listed := (problem.options.entry or "").partition("<")[2].rpartition(">")[0]:
        bindings |= dict(zip(bindings, map(str.strip, listed.split(",")), strict=False))
    taken = {word for text in unit.sources.values() for word in re.findall(r"\w+", text)}
    stem = f"launch_{function.name.removeprefix('launch_')}"
    name = next(name for count in range(1, 999) if (name := stem + str(count) * (count > 1)) not in taken)
    return write_launcher(values, name, bindings)


def _with_launcher(site: Site, launcher: Launcher) -> str:
    """The launcher goes just above the wrapper. Patching has moved nothing that stands before the wrapper's body."""
    wrapper = next(
        item for item in reversed(split(launcher.patched)) if item.start <= site.wrapper.function.name_span[0]
    )
    return f"{launcher.patched[: wrapper.start]}\n{launcher.text}{launcher.patched[wrapper.start :]}"


def _task(values: Values, launcher: Launcher, problem: Problem) -> tuple[Any, Options]:
    def converted(args: Any) -> Any:
        if isinstance(args, list | tuple):
            return [converted(each) for each in args]
        return for_launcher(values, launcher.inputs, args) if isinstance(args, Mapping) else args

    options, scratch = problem.options, terms.temporaries(values)
    tests = options.tests
    allow = (*options.allow, "aliasing") if terms.outputs_are_new(values, launcher.inputs) else options.allow
    changes: dict[str, Any] = {
        "assume": tuple(dict.fromkeys((*options.assume, *terms.preconditions(values)))),
        "scratch": tuple(dict.fromkeys((*options.scratch, *scratch))),
        "extents": scratch | options.extents,
        "allow": tuple(dict.fromkeys(allow)),
        "tests": (lambda random: converted(tests(random))) if callable(tests) else converted(tests),
    }
    return converted(problem.args), replace(options, **changes)


def _notes(site: Site, launcher: Launcher, options: Options, given: Options) -> tuple[str, ...]:
    taken = ", ".join(
        f"{each.name} is {each.argument}"
        for each in launcher.inputs
        if "size" in each.argument or "numel" in each.argument
    )
    notes = [
        f"The launches of `{site.wrapper.function.name}` were optimized as `{launcher.name}`, without the PyTorch code "
        f"around them{f' ({taken})' * bool(taken)}. The times are for those launches."
    ]
    if launcher.guards:
        notes.append(f"The edit applies where {' and '.join(launcher.guards)}. Other calls run your kernel as it was.")
    if options.allow != given.allow:
        notes.append("The wrapper allocates all that is written, so calls in place need not work.")
    return tuple(notes)


def _require_plain(entry: str, kept: dict[str, list[Item]], whole: dict[str, list[Item]]) -> None:
    items = [item for each in kept.values() for item in each]
    needed = closure([entry], items) - {name for item in items for name in item.defines}
    for item in (item for each in whole.values() for item in each):
        is_device_code = {"__global__", "__device__"} & item.mentions or entry in item.defines
        if is_device_code and item.defines & needed:
            foreign = torch_name(item.code) or min(item.mentions & tainted_names(whole), default="PyTorch")
            raise InputError(
                f"`{min(item.defines & needed)}` uses `{foreign}`, which needs PyTorch's headers. "
                "Kernels must take pointers and numbers, and use CUDA's own functions."
            )
