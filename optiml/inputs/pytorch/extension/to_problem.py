"""From an extension to a program with one plain entry point."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from optiml.core.errors import InputError
from optiml.core.options import Options
from optiml.core.records import Program
from optiml.inputs.kernel.sources import is_for_pytorch
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch.extension import terms, torch_build
from optiml.inputs.pytorch.extension.arguments import dispatched_type, for_launcher
from optiml.inputs.pytorch.extension.choose import choose, choose_plain
from optiml.inputs.pytorch.extension.form import Extension
from optiml.inputs.pytorch.extension.launcher import Launcher, generic_names, write_launcher
from optiml.inputs.pytorch.extension.sites import Site
from optiml.inputs.pytorch.extension.unit import Unit
from optiml.inputs.pytorch.extension.values import Values
from optiml.source.cut import Cut
from optiml.source.definitions import definitions
from optiml.source.kernel.fresh_names import FILE_LEVEL, fresh
from optiml.verify.frozen import freeze
from optiml.workers.machine import Machine


def is_extension(problem: Problem) -> bool:
    return is_for_pytorch(problem.files, problem.main)


def reduce(problem: Problem, machine: Machine) -> Problem:
    return reduced(problem, machine.workers.place.card.arch)


def reduced(problem: Problem, arch: str, own_launcher: str | None = None) -> Problem:
    """`own_launcher` names a plain function to take as the entry, whoever calls it."""
    unit, site, notes = choose_plain(problem, own_launcher) if own_launcher else choose(problem)
    sources, launcher, args, options = dict(unit.sources), None, problem.args, problem.options
    if isinstance(site, Site):
        given = first.items() if isinstance(first := problem.workloads[0], Mapping) else ()
        values = Values(site, {name: len(each.shape) for name, each in given if hasattr(each, "shape")})
        home = site.wrapper.file
        launcher = _launcher(values, unit, problem)
        entry = launcher.name
        scope = site.wrapper.function.qualified_name.removesuffix(site.wrapper.function.name)
        sources[home] = _with_launcher(site, launcher)
        args, options = _task(values, launcher, problem)
        options = replace(options, entry=scope + entry)
        notes += _notes(site, launcher, options, problem.options)
    else:
        home, entry = site
        options = replace(options, entry=entry if own_launcher else options.entry or entry)
    cut = Cut(replace(unit, sources=sources).for_clang(entry), arch)
    _require_plain(cut, unit)
    files = {name: text for name, text in cut.excerpt.files.items() if name != torch_build.PRELUDE}
    includes = torch_build.implied_includes(files.values())
    files[problem.main] = "".join(includes.values()) + files[problem.main]
    files |= {torch_build.STAND_INS: torch_build.stand_ins()} if torch_build.STAND_INS in includes else {}
    options = replace(options, flags=(*torch_build.FLAGS, *(unit.inline.flags if unit.inline else ()), *options.flags))
    if unit.inline and any(piece.is_formatted for piece in unit.inline.pieces):
        notes += ("An edited f-string becomes a plain string, with the values that its fields have now.",)
    if unit.inline and unit.inline.unread_flags:
        unread = ", ".join(f"`{each[:60]}`" for each in unit.inline.unread_flags)
        notes += (f"Left out of extra_cuda_cflags, as only known when the file runs: {unread}. Pass that as flags=.",)
    program = Program(files, problem.main, entry, options.flags)
    form = Extension(problem.files, program, unit, cut, launcher, home, tuple(includes.values()))
    origin = replace(problem.origin, frozen=freeze(program, cut.frozen), targets=("native",), takes_tensors=True)
    return replace(
        problem, files=files, args=args, options=options, form=form, origin=origin, notes=(*problem.notes, *notes)
    )


def _launcher(values: Values, unit: Unit, problem: Problem) -> Launcher:
    function, bindings = values.site.wrapper.function, generic_names(values.site)
    if "scalar_t" in bindings and (given := dispatched_type(values, problem.workloads[0])):
        bindings["scalar_t"] = given
    if listed := (problem.options.entry or "").partition("<")[2].rpartition(">")[0]:
        bindings |= dict(zip(bindings, map(str.strip, listed.split(",")), strict=False))
    taken = {word for text in unit.sources.values() for word in re.findall(r"\w+", text)}
    return write_launcher(values, fresh(f"launch_{function.name.removeprefix('launch_')}", taken, FILE_LEVEL), bindings)


def _with_launcher(site: Site, launcher: Launcher) -> str:
    """The launcher goes above the wrapper and its comments. Patching has moved nothing ahead of the wrapper's body."""
    before = re.sub(r"(?m)(^[ \t]*//.*\n)*[ \t]*\Z", "", launcher.patched[: site.wrapper.function.span[0]])
    gap = "" if before.endswith("\n") else "\n"
    return f"{before}{gap}{launcher.text}\n{launcher.patched[len(before) :]}"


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
        f"around them{taken and f' ({taken})'}. The times are for those launches."
    ]
    if launcher.guards:
        notes.append(f"Only calls where {' and '.join(launcher.guards)} were checked, so only they get an edit.")
    if options.allow != given.allow:
        notes.append("The wrapper allocates every output, so calls in place were not required to work.")
    return tuple(notes)


def _require_plain(cut: Cut, unit: Unit) -> None:
    for name, text in definitions(cut.parsed(cut.whole.files | cut.excerpt.files)).items():
        if name in cut.excerpt.reach.words and (foreign := unit.foreign(re.sub(r'"(?:\\.|[^"\\])*"', "", text))):
            raise InputError(
                f"`{name}` uses `{foreign}`, which needs PyTorch's headers. "
                "Kernels must take pointers and numbers, and use CUDA's own functions."
            )
