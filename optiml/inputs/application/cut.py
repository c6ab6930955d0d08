"""Cutting a program down to some launchers and their kernels, and putting it together again after an edit.

What is cut keeps its heading and its number of lines, so that a finding names a line of the user's file.
"""

import functools
import re
from dataclasses import dataclass

from optiml.core.records import Program
from optiml.inputs.application.mark import Whole, by_identity
from optiml.inputs.application.sites import Site, namespace_of
from optiml.rewrites.emit.kernel_edits import above_comments, wrapped_list
from optiml.rewrites.emit.launch_edits import without_dead_variables
from optiml.source import Function, Source, read
from optiml.source.edits import Span, Splice, splice
from optiml.source.joined_files import joined, separated
from optiml.source.kernel.fresh_names import fresh
from optiml.source.tokens import code_only, tokenize
from optiml.verify.frozen import dependencies, freeze, operators, words_in

_CUT = "/* Left out. It is put back as it was. */"


@dataclass(frozen=True)
class Cut:
    whole: Whole
    sites: tuple[Site, ...]
    entry: str
    driver: str  # the entry's text

    @functools.cached_property
    def program(self) -> Program:
        source, text = self.whole.source, self.whole.source.text
        edits, late, padding = list(self._copies()), [], {each: _lines(text, each.body_span) for each in self._hidden}
        for site in self._distinct:
            host = site.launcher.region.host
            kernels = (each for each in source.functions if each.name in site.launcher.region.kernels)
            is_late = any(kernel.span[0] > host.span[0] for kernel in kernels)  # new kernels will be added beside those
            early = definition(site, self._body(site), source, is_late)
            if is_late:
                late.append(early)
                early = f"static void {site.launcher.name}({site.parameters});\n"
            start = above_comments(text, host.span[0])
            edits.append(Splice((start, start), early))
            padding[host] -= early.count("\n")
        edits += [stub(function, lines) for function, lines in padding.items()]
        ending = "".join([*late, self.driver])
        cut = separated(self.whole.program, f"{splice(text, edits).rstrip()}\n\n{ending}")
        return Program(cut.files, cut.main, self.entry, cut.flags)

    @functools.cached_property
    def frozen(self) -> dict[str, str]:
        return freeze(self.program, {*self._relied_on, self.entry, *self._driver_structs})

    def rejoined(self, program: Program) -> Program:
        """The user's program with the edits. A region whose launcher has not changed stays where it was."""
        before, source = read(joined(self.program)), read(joined(program))
        edits = [Splice(span, "") for span in self._driver_spans(source)]
        for name in {site.launcher.name for site in self.sites}:
            old, new = before.function(name), source.function(name)
            if old and new and words_in(before, old.span) == words_in(source, new.span) and _is_unused(name, source):
                spans = [new.span, *source.prototypes(name)]
                edits += [Splice(_with_blank_lines(source.text, span), "") for span in spans]
        text = splice(source.text, edits).rstrip() + self.whole.source.text[len(self.whole.source.text.rstrip()) :]
        return self._with_hidden(program, text, marked=False)

    def marked(self, rejoined: Program) -> Program:
        """The same program, telling capture.cpp of each region."""
        return self._with_hidden(rejoined, joined(rejoined), marked=True)

    def is_rejoined(self, program: Program) -> bool:
        """Whether all that was cut stands in it as `rejoined` would write it."""
        places = by_identity(read(joined(program)))
        has_all = all(key in places for key, each in by_identity(self.whole.source).items() if each in self._hidden)
        return has_all and self._with_hidden(program, joined(program), marked=False) == program

    def _with_hidden(self, program: Program, text: str, *, marked: bool) -> Program:
        source = read(text)
        places, defined = by_identity(source), {each.name for each in source.functions}
        calling = [site.number for site in self.sites if site.launcher.name in defined]
        edits = [
            Splice(places[key].span, self.whole.host_text(function, calling, marked=marked))
            for key, function in by_identity(self.whole.source).items()
            if function in self._hidden
        ]
        text = splice(text, edits)
        return separated(program, text if marked else without_dead_variables(self.whole.source, text))

    def _driver_spans(self, source: Source) -> list[Span]:
        function = source.function(self.entry)
        assert function is not None  # it is frozen
        spans = [function.span]
        for struct in self._driver_structs:
            spans += [found.span() for found in re.finditer(rf"struct\s+{struct}\s*\{{[^}}]*\}}\s*;", source.text)]
        return [(above_comments(source.text, start), end) for start, end in spans]

    @functools.cached_property
    def _distinct(self) -> list[Site]:
        return list({site.launcher.name: site for site in reversed(self.sites)}.values())[::-1]

    @property
    def _driver_structs(self) -> list[str]:
        return re.findall(r"struct (\w+) \{", self.driver)

    @functools.cached_property
    def _hidden(self) -> list[Function]:
        source, hosts = self.whole.source, {each.region.host for each in self.whole.launchers}
        roots = {word for site in self.sites for word in _words(site.launcher.body)}
        needed = dependencies(source, roots | loose_names(source), avoiding={each.name for each in hosts})
        return [each for each in source.functions if each in hosts or is_dispensable(each, source, needed)]

    @functools.cached_property
    def _relied_on(self) -> set[str]:
        """All that the hidden code names, once it calls the launchers. Code that #if leaves out counts too."""
        source, numbers = self.whole.source, [site.number for site in self.sites]
        edits = (Splice(each.span, self.whole.host_text(each, numbers, marked=False)) for each in self._hidden)
        calling = read(without_dead_variables(source, splice(source.text, edits)))
        keys = [key for key, function in by_identity(source).items() if function in self._hidden]
        roots = {word for key in keys for word in _words(calling.text[slice(*by_identity(calling)[key].span)])}
        roots |= loose_names(source) | operators(source)
        return dependencies(calling, roots, avoiding={site.launcher.name for site in self.sites})

    @functools.cached_property
    def _copied(self) -> dict[str, str]:
        """A kernel that other code launches too must stay as it is, so the launchers get a copy to change."""
        shared = {name for site in self.sites for name in site.launcher.region.kernels} & self._relied_on
        return {name: fresh(f"{name}_tuned", self.whole.source.identifiers) for name in sorted(shared)}

    def _copies(self) -> list[Splice]:
        text, copies = self.whole.source.text, []
        for kernel in (each for each in self.whole.source.functions if each.name in self._copied):
            (start, end), (before, after) = kernel.span, kernel.name_span
            copy = text[start:before] + self._copied[kernel.name] + text[after:end]
            copies.append(Splice((start, start), f"{copy}\n\n"))
        return copies

    def _body(self, site: Site) -> str:
        body = site.launcher.body
        return splice(
            body, (Splice((t.start, t.end), self._copied[t.text]) for t in tokenize(body) if t.text in self._copied)
        )


def definition(site: Site, body: str, source: Source, is_at_end: bool) -> str:
    """Of the site's launcher. At the end of the file, it must open its namespace again."""
    heading, namespace = f"static void {site.launcher.name}(", namespace_of(site.launcher, source).removesuffix("::")
    text = f"{heading}{wrapped_list(site.parameters, len(heading))}) {{\n{body}\n}}\n"
    return f"namespace {namespace} {{\n{text}}}\n\n" if namespace and is_at_end else f"{text}\n"


def stub(function: Function, lines: int) -> Splice:
    trap = " __builtin_trap();" * (function.kind == "host")
    return Splice(function.body_span, f"{{ {_CUT}{trap}" + ("\n" * lines or " ") + "}")


def is_dispensable(function: Function, source: Source, needed: set[str]) -> bool:
    heading = set(words_in(source, (function.span[0], function.name_span[0])))
    return function.kind != "device" and function.name not in needed and not heading & {"constexpr", "auto"}


def loose_names(source: Source) -> set[str]:
    """The functions that are named outside of every function, as in a class or a table."""
    names = {each.name for each in source.functions}
    spans = [each.span for each in source.functions]
    spans += [span for name in names for span in source.prototypes(name) if not _has_code(source.text[slice(*span)])]
    mentions = (token for token in code_only(source.tokens) if token.text in names)
    return {token.text for token in mentions if not any(start <= token.start < end for start, end in spans)}


def _has_code(declaration: str) -> bool:
    return "{" in declaration or "=" in declaration.partition("(")[0]


def _words(text: str) -> set[str]:
    return {token.text for token in tokenize(text) if token.kind == "name"}


def _lines(text: str, span: Span) -> int:
    return text.count("\n", *span)


def _is_unused(name: str, source: Source) -> bool:
    """By all but the entry point."""
    return sum(name in each.calls for each in source.functions) <= 1


def _with_blank_lines(text: str, span: Span) -> Span:
    found = re.compile(r";?(?:[ \t]*\n){0,2}").match(text, span[1])
    return span[0], found.end() if found else span[1]
