"""Only what the entry point reaches is built, tuned and shown to a model. The rest cannot block a run, or change."""

import re
from dataclasses import dataclass, replace

from optiml.core.errors import InputError
from optiml.core.records import Program, Verdict
from optiml.inputs.kernel.absent_headers import absent_headers, require_unneeded
from optiml.inputs.kernel.handles import beyond_the_emulator
from optiml.inputs.problem import Problem
from optiml.source.clang import parse
from optiml.source.cut import Cut
from optiml.source.definitions import definitions
from optiml.source.excerpt import excerpt
from optiml.toolchain.build import build, link
from optiml.toolchain.find import toolchain
from optiml.toolchain.native import BuildError
from optiml.verify.frozen import breach, freeze

_INSTANTIATION = "auto optiml_also_{} = &{};  // the rest of the program uses this instantiation\n"
_INSTANTIATIONS = re.compile(r"(?m)^auto optiml_also_\d+ = .*\n?")
_COPIED = "`{}` may have other users, so it stays as it was. The entry point uses an edited copy, `{}`."


@dataclass(frozen=True)
class Excerpted:
    cut: Cut

    @property
    def given(self) -> dict[str, str]:
        return self.cut.whole.files

    def patch_back(self, program: Program) -> dict[str, str]:
        return self.cut.patched({name: _INSTANTIATIONS.sub("", text) for name, text in program.files.items()})

    def confirm(self, files: dict[str, str]) -> Verdict:
        if harm := self.cut.harm(files):
            return Verdict("failed", harm)
        return Verdict("passed", notes=tuple(_COPIED.format(*pair) for pair in self.cut.copies(files).items()))

    def counterpart(self, files: dict[str, str], main: str) -> tuple[dict[str, str], str]:
        """The same cut of another version of the whole files, and what that version changes outside of it."""
        cut = self.cut
        other = replace(cut, whole=replace(cut.whole, files=files, main=main))
        outside = definitions(cut.unit).keys() - definitions(cut.parsed(cut.excerpt.files)).keys()
        reached = {each.name for each in cut.excerpt.reach.declarations}
        roots = [each for each in other.unit.declarations if each.name in reached]
        return excerpt(other.unit, roots).files, breach(freeze(cut.whole, outside | cut.shared), other.whole)


def cut_to_entry(problem: Problem, arch: str, *, on_gpu: bool) -> Problem:
    """The problem itself if the entry point reaches all that there is."""
    is_lacking = bool(absent_headers(problem.files))
    if problem.form is not None and not is_lacking:
        return problem
    cut = Cut(Program(problem.files, problem.main, _entry_name(problem, arch), problem.options.flags), arch, lean=True)
    if is_lacking:
        require_unneeded(cut.whole, cut.unit, cut.excerpt.reach)
    is_all = not cut.roots or (not cut.shared and set(cut.excerpt.reach.declarations).issuperset(cut.unit.declarations))
    if is_all or problem.form is not None or (problem.is_whole and _stands_alone(problem, arch, on_gpu=on_gpu)):
        return problem
    if _builds(lean := _reduced(problem, cut), arch):
        return lean
    full = _reduced(problem, replace(cut, lean=False))
    # Where clang lost its way in code that nvcc takes, the whole file still serves.
    return full if _builds(full, arch) or not _builds(problem, arch) else problem


def _reduced(problem: Problem, cut: Cut) -> Problem:
    files, name = dict(cut.excerpt.files), cut.whole.entry.partition("<")[0]
    if others := [each for each in cut.unit.instantiations if each.startswith(f"{name}<") and "..." not in each]:
        files[problem.main] += "\n" + "".join(_INSTANTIATION.format(at, each) for at, each in enumerate(others))
    origin = replace(problem.origin, frozen=freeze(replace(cut.whole, files=files), cut.frozen))
    return replace(problem, files=files, form=Excerpted(cut), origin=origin)


def _entry_name(problem: Problem, arch: str) -> str:
    """A kernel that only main() launches is taken as a bare one."""
    unit, asked = parse(problem.files, problem.main, problem.options.flags, arch), problem.options.entry or ""
    kernels = {each.symbol for each in unit.instances if asked.partition("<")[0] in (each.name, each.qualified_name)}
    if kernels and all(site.host == "main" for site in unit.launches if site.symbol in kernels):
        return asked
    return problem.chosen().qualified_name


def _builds(problem: Problem, arch: str) -> bool:
    try:
        return bool(build(problem.entry().program, arch))
    except (BuildError, InputError):
        return False


def _stands_alone(problem: Problem, arch: str, *, on_gpu: bool) -> bool:
    """Whether it builds, needs nothing from other files or libraries, and can run there."""
    try:
        built = build(problem.entry().program, arch)
        link(built, toolchain().cudart, "-Wl,--no-undefined")
    except (BuildError, InputError):
        return False
    return on_gpu or not beyond_the_emulator(built)
