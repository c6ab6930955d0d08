"""Only what the entry point reaches is built, tuned and shown to a model. The rest cannot block a run, or change."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from optiml.core.errors import InputError
from optiml.core.records import Program, Verdict
from optiml.inputs.kernel.absent_headers import absent_headers, require_unneeded
from optiml.inputs.kernel.handles import beyond_the_emulator
from optiml.inputs.problem import Problem
from optiml.source.clang import Declaration, TranslationUnit, parse, reach
from optiml.source.directives import directives
from optiml.source.excerpt import Excerpt, excerpt
from optiml.source.kernel.fresh_names import claim
from optiml.source.restore import renamed, restored, words_of
from optiml.source.tokens import tokenize
from optiml.toolchain.build import build, link
from optiml.toolchain.find import toolchain
from optiml.toolchain.native import BuildError
from optiml.verify.frozen import breach, definitions, freeze

_COPY = "_optimized"
_INSTANTIATION = "auto optiml_also_{} = &{};  // the rest of the program uses this instantiation\n"
_INSTANTIATIONS = re.compile(r"(?m)^auto optiml_also_\d+ = .*\n?")


@dataclass(frozen=True)
class Excerpted:
    """The way back into the whole files. What other code shares is kept, and its edited version is a renamed copy."""

    whole: Program
    arch: str
    cut: Excerpt
    copied: frozenset[str]  # the functions, and the macros with parameters, that other code uses too

    @property
    def given(self) -> dict[str, str]:
        return self.whole.files

    def patch_back(self, program: Program) -> dict[str, str]:
        files = {name: _INSTANTIATIONS.sub("", text) for name, text in program.files.items()}
        names, whole = self._new_names(files), self._parsed(self.given)
        files = {name: renamed(text, names) for name, text in files.items()}
        edited, result = self._parsed(files), {**self.given, **files}
        for name in files.keys() & whole.files.keys():
            hidden = self.cut.hidden[name] | _lines_of(whole, name, self.copied.intersection(names))
            result[name] = restored(name, whole, hidden, edited, files[name])
        return result

    def confirm(self, files: dict[str, str]) -> Verdict:
        before, after = self._parsed(self.given), self._parsed(files)
        if new := Counter(each.message for each in after.errors) - Counter(each.message for each in before.errors):
            error = next(each for each in after.errors if each.message in new)
            return Verdict("failed", f"the whole file does not compile with it: {error}")
        own = set(definitions(self._parsed(self.cut.files))) - self.copied
        others = {each.qualified_name for each in before.declarations if (each.owner or each.name) not in own}
        old, now = definitions(before), definitions(after)
        changed = [name for name in old.keys() - own if old[name] != now.get(name)]
        if moved := [*changed, *others.difference(each.qualified_name for each in after.declarations)]:
            return Verdict("failed", f"it changes `{min(moved)}`, which the rest of the program uses")
        copies = sorted(name for name in self.copied if any(each.startswith(name + _COPY) for each in now.keys() - old))
        note = "`{0}` may have other users, so it stays as it was. The entry point uses a faster copy, `{0}{1}`."
        return Verdict("passed", notes=tuple(note.format(name, _COPY) for name in copies))

    def counterpart(self, files: dict[str, str], main: str) -> tuple[dict[str, str], str]:
        """The same cut of another version of the whole files, and what that version changes outside of it."""
        other = replace(self.whole, files=files, main=main)
        unit = parse(files, main, other.flags, self.arch)
        outside = definitions(self._parsed(self.given)).keys() - definitions(self._parsed(self.cut.files)).keys()
        change = breach(freeze(self.whole, outside | _shared(self._parsed(self.given), self.cut, other.entry)), other)
        roots = [each for each in unit.declarations if each.name in {root.name for root in self.cut.reach.declarations}]
        return excerpt(unit, [*roots, *_named(unit, other.entry)]).files, change

    def _parsed(self, files: Mapping[str, str]) -> TranslationUnit:
        return parse(files, self.whole.main, self.whole.flags, self.arch)

    def _new_names(self, files: dict[str, str]) -> dict[str, str]:
        """For the shared functions that changed, those that call them, and new names that the other code has too."""
        whole = definitions(self._parsed(self.given))
        old, new = definitions(self._parsed(self.cut.files)), definitions(self._parsed(files))
        words, shown, used = _words(self.given.values()), _words(self.cut.files.values()), _words(files.values())
        names = {name for name in self.copied if new.get(name) != old.get(name)}
        names |= {name for name in used - shown if name in whole or (name in new and name in words)}
        while callers := {name for name in self.copied - names if names & set(re.findall(r"\w+", new.get(name, "")))}:
            names |= callers
        taken = words | used
        return {name: claim(name + _COPY, taken) for name in sorted(names)}


def cut_to_entry(problem: Problem, arch: str, *, on_gpu: bool) -> Problem:
    """The problem itself if the entry point reaches all that there is."""
    if problem.form is not None and not absent_headers(problem.files):
        return problem
    unit = parse(problem.files, problem.main, problem.options.flags, arch)
    entry = _entry_name(problem, unit)
    whole, roots = Program(problem.files, problem.main, entry, problem.options.flags), _named(unit, entry)
    if not roots:
        return problem
    if absent_headers(problem.files):
        require_unneeded(whole, unit, reach(unit, roots))
    if problem.form is not None or (problem.is_whole and _builds(problem, arch, on_gpu=on_gpu)):
        return problem
    lean = _reduced(problem, whole, unit, excerpt(unit, roots, lean=True), arch)
    if lean is problem or _builds(lean, arch):
        return lean
    full = _reduced(problem, whole, unit, excerpt(unit, roots), arch)
    # Where clang lost its way in code that nvcc takes, the whole file still serves.
    return full if _builds(full, arch) or not _builds(problem, arch) else problem


def _reduced(problem: Problem, whole: Program, unit: TranslationUnit, cut: Excerpt, arch: str) -> Problem:
    shared, reached = _shared(unit, cut, whole.entry), set(cut.reach.declarations)
    if not shared and reached.issuperset(unit.declarations):
        return problem
    macros = [each for text in unit.files.values() for each in directives(tokenize(text)) if each.command == "define"]
    fixed = {each.name for each in reached if each.kind != "function" or each.owner or not each.name.isidentifier()}
    fixed |= {each.macro for each in macros if each.parameters is None}
    frozen = _closure(unit, fixed & shared, whole.entry)
    name = whole.entry.partition("<")[0]
    others = [each for each in unit.instantiations if each.startswith(f"{name}<") and "..." not in each]
    kept = "".join(_INSTANTIATION.format(at, each) for at, each in enumerate(others))
    files = cut.files | ({whole.main: f"{cut.files[whole.main]}\n{kept}"} if kept else {})
    origin = replace(problem.origin, frozen=freeze(replace(whole, files=files), frozen))
    form = Excerpted(whole, arch, cut, frozenset(shared - frozen))
    return replace(problem, files=files, form=form, origin=origin)


def _entry_name(problem: Problem, unit: TranslationUnit) -> str:
    """A kernel that only main() launches is taken as a bare one."""
    asked = (problem.options.entry or "").partition("<")[0].strip()
    kernels = {each.symbol for each in unit.instances if asked in (each.name, each.qualified_name)}
    if kernels and all(site.host == "main" for site in unit.launches if site.symbol in kernels):
        return problem.options.entry or ""
    return problem.chosen().qualified_name


def _named(unit: TranslationUnit, entry: str) -> list[Declaration]:
    name = entry.partition("<")[0].strip()
    return [each for each in unit.declarations if each.kind == "function" and name in (each.name, each.qualified_name)]


def _shared(unit: TranslationUnit, cut: Excerpt, entry: str) -> set[str]:
    """The names in the excerpt that other code uses, or may: any file can include a header."""
    reached = set(cut.reach.declarations)
    others = [each for each in unit.declarations if each not in reached]
    words = set[str]()
    for at, (name, text) in enumerate(unit.files.items()):
        loose = cut.hidden[name] - _lines_of(unit, name, {each.name for each in others}, macros=False)
        words |= _words(["\n".join(line for n, line in enumerate(text.split("\n")) if n in loose)])
        if at:
            words |= {each.name for each in reached if each.place.file == name}
            words |= {each.name for each in unit.macros if each.place.file == name} & cut.reach.words
    return _closure(unit, words, entry, others) & {*cut.reach.words, *(each.name for each in reached)}


def _closure(unit: TranslationUnit, words: set[str], entry: str, roots: Iterable[Declaration] = ()) -> set[str]:
    if not words and not roots:
        return set()
    found = reach(unit, roots, words=words, avoiding=[each for each in _named(unit, entry) if each.space == "host"])
    return {each.name for each in found.declarations if each.name} | (found.words & {m.name for m in unit.macros})


def _lines_of(unit: TranslationUnit, file: str, names: Iterable[str], *, macros: bool = True) -> frozenset[int]:
    text, wanted = unit.files[file], set(names)
    spans = [each.place.span for each in unit.declarations if each.place.file == file and each.name in wanted]
    spans += [each.span for each in directives(tokenize(text)) if macros and each.macro in wanted]
    return frozenset(n for start, end in spans for n in range(text.count("\n", 0, start), text.count("\n", 0, end) + 1))


def _words(texts: Iterable[str]) -> set[str]:
    return {word.text for text in texts for word in words_of(text)}


def _builds(problem: Problem, arch: str, *, on_gpu: bool | None = None) -> bool:
    """With `on_gpu`, also whether it links and can run there."""
    try:
        built = build(problem.entry().program, arch)
        if on_gpu is not None:
            link(built, toolchain().cudart, "-Wl,--no-undefined")
    except (BuildError, InputError):
        return False
    return on_gpu is not False or not beyond_the_emulator(built)
