"""A unit's files with only what some declarations reach. The other lines are blank, so every line keeps its number."""

import bisect
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from optiml.source.clang import Declaration, Place, Reach, TranslationUnit, reach
from optiml.source.clang.facts import Include
from optiml.source.directives import Directive, directives
from optiml.source.edits import Span
from optiml.source.tokens import Token, closing, code_only, tokenize

# Headers that are slow to compile, and the words that show a use of them.
_LARGE = {r"thrust/.*": "thrust", r"cub/.*": "cub", r"(?!c(?!hrono|omplex))[a-z_]+": "std"}
_LARGE |= {r"cooperative_groups\W.*": "cooperative_groups", r"cuda_(bf|fp)16\.h": r".*(half|bfloat).*"}
_LARGE |= {"chrono": "chrono", "execution": "execution", "random": r"mt19937.*|random_device|.*_(distribution|engine)"}
_LARGE |= {r"(torch|ATen|c10|pybind11)/.*": r"torch|at|c10|py|(TORCH|AT|C10)_\w+"}


@dataclass(frozen=True)
class Excerpt:
    files: dict[str, str]  # those that hold something; the main one always
    hidden: dict[str, frozenset[int]]  # for each of the unit's files, the lines that were made blank, from 0
    reach: Reach


def excerpt(unit: TranslationUnit, roots: Iterable[Declaration], *, lean: bool = False) -> Excerpt:
    """The #include of a missing header is left out.

    `lean` also leaves out large libraries that no word points to, and own headers that define nothing needed.
    That may not compile, if the code counts on what they include.
    """
    files = {name: _File(unit, name) for name in unit.files}
    found = reach(unit, roots)
    while True:
        kept = _kept_lines(files, found, lean)
        reached = set(found.declarations)
        # Lines are kept whole, so whatever shares one with something that is needed stays too.
        beside = [
            each for each in unit.declarations if kept[each.place.file] & files[each.place.file].lines(each.place.span)
        ]
        if reached.issuperset(beside):
            break
        found = reach(unit, [*beside, *reached.intersection(unit.declarations)])
    texts, hidden, main = {}, {}, next(iter(files))
    for name, text in unit.files.items():
        lines = text.split("\n")
        hidden[name] = frozenset(at for at, line in enumerate(lines) if at not in kept[name] and line.strip())
        if kept[name] or name == main or not lean:
            texts[name] = _without_lines(text, hidden[name])
    return Excerpt(texts, hidden, found)


def _without_lines(text: str, hidden: frozenset[int]) -> str:
    return "\n".join("" if at in hidden else line for at, line in enumerate(text.split("\n")))


def _kept_lines(files: dict[str, "_File"], found: Reach, lean: bool) -> dict[str, set[int]]:
    needed = {next(iter(files))} | {each.place.file for each in found.declarations}
    needed |= {name for name, file in files.items() if not lean or any(d.macro in found.words for d in file.directives)}
    needed = needed.union(*(_route(files, next(iter(files)), name) for name in needed))
    return {name: file.kept_lines(found, needed, lean) if name in needed else set() for name, file in files.items()}


def _route(files: dict[str, "_File"], start: str, goal: str) -> set[str]:
    """The fewest files through which one includes another. One that a flag includes needs none."""
    routes = {start: {start}}
    for name in (pending := [start]):
        for included in sorted(files[name].included & files.keys() - routes.keys()):
            routes[included] = routes[name] | {included}
            pending.append(included)
    return routes.get(goal, set())


class _File:
    def __init__(self, unit: TranslationUnit, name: str) -> None:
        self.unit, self.name, self.text = unit, name, unit.files[name]
        self.tokens = tokenize(self.text)
        self.directives = directives(self.tokens)
        self._line_ends = [each.start() for each in re.finditer("\n", self.text)]
        self._includes = {self._line(each.place.start): each for each in unit.includes if each.place.file == name}
        self.included = {each.found for each in self._includes.values() if each.found}

    def lines(self, span: Span) -> set[int]:
        return set(range(self._line(span[0]), self._line(max(span[0], span[1] - 1)) + 1))

    def kept_lines(self, found: Reach, needed: set[str], lean: bool) -> set[int]:
        spans = [each.place.span for each in found.declarations if each.place.file == self.name]
        kept = [each for each in self.directives if self._is_needed(each, found, needed, lean)]
        spans = [*map(self._with_comments, [*spans, *(each.span for each in kept if each.macro)])]
        spans += [each.span for each in kept]
        spans += [each.span for each in self.directives if each.command == "pragma" and self._is_outside(each.span[0])]
        spans += list(self._scopes(spans))
        for each in self.directives:
            if each.group and any(each.group[0] < end and start < each.group[1] for start, end in spans):
                spans.append(each.span)
                spans += [self.directives[self.directives.index(each) + 1].span] if each.is_guard else []
        lines = set().union(*map(self.lines, spans))
        for token in self.tokens:
            if token.kind == "comment" and lines & (own := self.lines((token.start, token.end))):
                lines |= own
        return lines

    def _is_needed(self, directive: Directive, found: Reach, needed: set[str], lean: bool) -> bool:
        if directive.macro:  # one that the project never mentions again is there for a library's headers
            is_for_library = directive.macro.startswith(("_", "NDEBUG", "CUB_", "THRUST_", "CUDA_API_"))
            return directive.macro in found.words or (is_for_library and self._precedes_library(directive))
        if directive.command != "include":
            return False
        include = self._includes.get(self._line(directive.words[0].start if directive.words else directive.span[0]))
        if include is None:  # in a branch not taken
            return any("__CUDA_ARCH__" in each.mentions for each in self.directives if each.holds(directive))
        if include.found in self.unit.files:
            return include.found in needed
        return include.found is not None and not (lean and _is_unnamed(include, found))

    def _precedes_library(self, directive: Directive) -> bool:
        is_guard = any(each.is_guard and each.mentions == {directive.macro} for each in self.directives)
        return not is_guard and any(each.place.start > directive.span[0] for each in self._includes.values())

    def _with_comments(self, span: Span) -> Span:
        """Those on the lines just above it."""
        at, start = bisect.bisect_left(self.tokens, span[0], key=lambda token: token.start), span[0]
        while at and (comment := self.tokens[at - 1]).kind == "comment":
            is_alone = at == 1 or self._line(self.tokens[at - 2].end - 1) < self._line(comment.start)
            if not is_alone or self._line(start) - self._line(comment.end - 1) > 1:
                break
            at, start = at - 1, comment.start
        return start, span[1]

    def _scopes(self, spans: list[Span]) -> Iterator[Span]:
        """The heads and the closing braces of the namespaces and `extern "C"` blocks round the spans."""
        code = code_only(self.tokens)
        for at, token in enumerate(code):
            is_linkage = token.text == "extern" and [each.kind for each in code[at + 1 : at + 2]] == ["string"]
            if not is_linkage and token.text != "namespace":
                continue
            brace = next((n for n in range(at, len(code)) if code[n].text in ("{", ";", "(", "=")), at)
            if code[brace].text == "{" and (not is_linkage or brace == at + 2) and not self._is_skipped(token):
                last = code[min(closing(code, brace), len(code) - 1)]
                named = any(each.text in self._used_namespaces for each in code[at + 1 : brace])
                if named or any(token.start <= start < last.end for start, _ in spans):
                    yield from ((token.start, code[brace].end), (last.start, last.end))

    @property
    def _used_namespaces(self) -> set[str]:
        usings = (each.place for each in self.unit.declarations if each.kind == "using")
        return {word for place in usings for word in re.findall(r"\w+", self.unit.text(place))}

    def _is_skipped(self, token: Token) -> bool:
        return any(each.holds(Place(self.name, token.start, token.start)) for each in self.unit.skipped)

    def _is_outside(self, position: int) -> bool:
        """Of every function, and of the branches not taken."""
        places = (*(each.place for each in self.unit.declarations), *self.unit.skipped)
        return not any(each.holds(Place(self.name, position, position)) for each in places)

    def _line(self, position: int) -> int:
        return bisect.bisect_left(self._line_ends, position)


def _is_unnamed(include: Include, found: Reach) -> bool:
    signs = [re.compile(sign) for header, sign in _LARGE.items() if re.fullmatch(header, include.name)]
    return any(not any(map(sign.fullmatch, found.words)) for sign in signs)
