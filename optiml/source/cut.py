"""A program cut down to what its entry point reaches, and the way back into its whole files.

What is left out cannot be checked, so it must not change. Where an edit touches a function, a macro or a constant that
such code uses too, the edited one gets a new name and the original stays beside it. Types, variables, operators and
whatever a flag or an #if may set cannot be copied, and are frozen.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from optiml.core.records import Program
from optiml.source.clang import Declaration, TranslationUnit, parse, reach
from optiml.source.definitions import definitions, lines_of, words_in
from optiml.source.directives import directives, included
from optiml.source.excerpt import Excerpt, excerpt
from optiml.source.kernel.fresh_names import claim
from optiml.source.restore import renamed, restored
from optiml.source.tokens import tokenize


@dataclass(frozen=True)
class Cut:
    whole: Program  # its entry is a launcher, or a bare kernel
    arch: str
    lean: bool = False  # see `excerpt`
    _excused: set[str] = field(default_factory=set, init=False)  # clang's errors in edited excerpts that nvcc compiles

    @functools.cached_property
    def unit(self) -> TranslationUnit:
        return self.parsed(self.whole.files)

    @functools.cached_property
    def roots(self) -> list[Declaration]:
        name = self.whole.entry.partition("<")[0].strip()
        functions = (each for each in self.unit.declarations if each.kind == "function")
        return [each for each in functions if name in (each.name, each.qualified_name)]

    @functools.cached_property
    def excerpt(self) -> Excerpt:
        return excerpt(self.unit, self.roots, lean=self.lean)

    @functools.cached_property
    def shared(self) -> set[str]:
        """The names in the excerpt that other code uses, or may: any file can include a header."""
        unit, kept = self.unit, self.excerpt.reach
        reached = set(kept.declarations)
        others = [each for each in unit.declarations if each not in reached]
        words = {each.name for each in reached if each.place.file != self.whole.main}
        words |= {each.name for each in unit.macros if each.place.file != self.whole.main} & kept.words
        for name, text in unit.files.items():
            declared = (each.place.span for each in others if each.place.file == name)
            loose = self.excerpt.hidden[name] - lines_of(text, declared)
            words |= words_in(["\n".join(line for at, line in enumerate(text.split("\n")) if at in loose)])
        return self._needed_by(words, others) & {*kept.words, *(each.name for each in reached)}

    @functools.cached_property
    def frozen(self) -> set[str]:
        """Those of the shared names that cannot be edited as copies, and what they need."""
        fixed = {each.name for each in self.excerpt.reach.declarations if not self._can_be_copied(each)}
        return self._needed_by((fixed | self.excerpt.reach.tested) & self.shared) & self.shared

    def parsed(self, files: Mapping[str, str]) -> TranslationUnit:
        return parse(files, self.whole.main, self.whole.flags, self.arch)

    def patched(self, files: Mapping[str, str]) -> dict[str, str]:
        """The whole files, with the edits that `files` made to the excerpt."""
        names = self._new_names(files)
        files = {name: renamed(text, names) for name, text in files.items()}
        edited, result = self.parsed(files), {**self.whole.files, **files}
        self._excused.update(each.message for each in edited.errors)
        for name in files.keys() & self.unit.files.keys():
            text, left = self.unit.files[name], set(files[name].split("\n"))
            spans = [
                each.place.span for each in self.unit.declarations if each.place.file == name and each.name in names
            ]
            spans += [each.span for each in directives(tokenize(text)) if each.macro in names]
            dropped = {at for at, line in enumerate(text.split("\n")) if _is_ambient(line) and line not in left}
            hidden = self.excerpt.hidden[name] | lines_of(text, spans) | dropped
            result[name] = restored(name, self.unit, hidden, edited, files[name])
        return result

    def harm(self, files: Mapping[str, str]) -> str:
        """What the patched files do to the code that was left out, if anything."""
        before, after = self.unit, self.parsed(files)
        known = self._excused.union(each.message for each in before.errors)
        if error := next((each for each in after.errors if each.message not in known), None):
            return f"the whole file does not compile with it: {error}"
        old, now = definitions(before), definitions(after)
        own = definitions(self.parsed(self.excerpt.files)).keys() - self.shared
        others = {each.qualified_name for each in before.declarations if (each.owner or each.name) not in own}
        changed = [name for name in old.keys() - own if old[name] != now.get(name)]
        changed += others.difference(each.qualified_name for each in after.declarations)
        return f"it changes `{min(changed)}`, which the rest of the program uses" if changed else ""

    def copies(self, files: Mapping[str, str]) -> dict[str, str]:
        """The shared names that the patched files have an edited copy of, each with the copy's."""
        added = sorted(definitions(self.parsed(files)).keys() - definitions(self.unit).keys())
        return {name: new for name in sorted(self.shared) for new in added if new.startswith(_copy_of(name))}

    def _can_be_copied(self, found: Declaration) -> bool:
        if found.kind == "variable":
            head = self.unit.text(found.place._replace(end=found.name_at))
            return bool(re.search(r"\bconst(expr)?\b", head)) and not re.search(r"\*|__(device|constant)__", head)
        return found.kind == "function" and not found.owner and found.name.isidentifier()

    def _needed_by(self, words: set[str], roots: Iterable[Declaration] = ()) -> set[str]:
        """What other code reaches through the entry point has been checked."""
        if not words and not roots:
            return set()
        found = reach(self.unit, roots, words, avoiding=[each for each in self.roots if each.space == "host"])
        macros = {each.name for each in self.unit.macros}
        return {each.name for each in found.declarations if each.name} | (found.words & macros)

    def _new_names(self, files: Mapping[str, str]) -> dict[str, str]:
        """For what is shared and changed, what is shared and uses that, and new names that the other code has too."""
        whole, copied = definitions(self.unit), self.shared - self.frozen
        old, new = definitions(self.parsed(self.excerpt.files)), definitions(self.parsed(files))
        own = {name: text for name, text in files.items() if name in self.unit.files or name not in self.whole.files}
        words, shown, used = (words_in(each.values()) for each in (self.whole.files, self.excerpt.files, own))
        names = {name for name in copied if new.get(name) != old.get(name)}
        names |= {name for name in used - shown if name in whole or (name in new and name in words)}
        while users := {name for name in copied - names if names & set(re.findall(r"\w+", new.get(name, "")))}:
            names |= users
        taken = words | used
        return {name: claim(_copy_of(name), taken) for name in sorted(names)}


def _is_ambient(line: str) -> bool:
    """Whether other code may rely on it without naming it."""
    return bool(included(line)) or line.split()[:2] == ["using", "namespace"]


def _copy_of(name: str) -> str:
    return name + ("_TUNED" if name.isupper() else "_tuned")
