"""What a declaration needs, directly or not.

It goes by the words of the text, so that it holds in every branch of an #if, for every instantiation, and where a
header is missing. clang says which of the words are only local names, and which overloads are meant.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from optiml.source.clang.facts import Declaration, Error, Place, Reference, TranslationUnit
from optiml.source.directives import Directive, directives
from optiml.source.tokens import Token, between, closing, code_only, tokenize

_IN_ANY_OPERATOR = {"operator", "template", "typename", "class", "static", "inline", "const", "constexpr", "void"}
_IN_ANY_OPERATOR |= {"__device__", "__host__", "__forceinline__", "float", "double", "int", "unsigned", "bool"}
_DEFINING = ("typedef", "using", "const", "constexpr", "static")


@dataclass(frozen=True)
class Reach:
    declarations: tuple[Declaration, ...]  # in the unit's order, and then their other versions in branches not taken
    words: frozenset[str]  # all that they mention, with the macros, and the names that conditionals around them test
    tested: frozenset[str]  # those last
    errors: tuple[Error, ...]  # within the declarations


def reach(
    unit: TranslationUnit, roots: Iterable[Declaration], words: Iterable[str] = (), avoiding: Iterable[Declaration] = ()
) -> Reach:
    """`words` are followed as if a root mentioned them. Nothing is reached through `avoiding`."""
    closure, avoided = _Closure(unit), set(map(id, avoiding))
    closure.reached |= avoided
    closure.mention(words)
    for root in roots:
        closure.add(root)
    closure.complete()
    found = tuple(each for each in closure.declarations if id(each) in closure.reached and id(each) not in avoided)
    errors = tuple(error for error in unit.errors if any(each.place.holds(error.place) for each in found))
    return Reach(found, frozenset(closure.words), frozenset(closure.tested), errors)


class _Closure:
    def __init__(self, unit: TranslationUnit) -> None:
        self.unit = unit
        self.reached: set[int] = set()
        self.words: set[str] = set()
        self.tested: set[str] = set()
        self._pending: list[Declaration | str] = []
        self._tokens = {name: tokenize(text) for name, text in unit.files.items()}
        self._directives = {name: directives(tokens) for name, tokens in self._tokens.items()}
        self._named: defaultdict[str, list[Declaration]] = defaultdict(list)
        self._macros: defaultdict[str, list[tuple[str, Directive]]] = defaultdict(list)
        self._at = {(each.place.file, each.name_at): each for each in unit.declarations}
        self.declarations = (*unit.declarations, *(each for place in unit.skipped for each in self._dormant(place)))
        self._sharing = _overlapping(self.declarations)
        self._broken = {
            id(each) for error in unit.errors for each in unit.declarations if each.place.holds(error.place)
        }
        for declaration in self.declarations:
            self._named[declaration.name if not declaration.owner or declaration.kind == "enumerator" else ""].append(
                declaration
            )
        for file, listed in self._directives.items():
            for directive in listed:
                if directive.macro:
                    self._macros[directive.macro].append((file, directive))

    def add(self, declaration: Declaration) -> None:
        for each in self._sharing[id(declaration)]:
            if id(each) not in self.reached:
                self.reached.add(id(each))
                self._pending.append(each)

    def complete(self) -> None:
        while self._pending:
            while self._pending:
                item = self._pending.pop()
                self._follow_word(item) if isinstance(item, str) else self._follow(item)
            for each in self.declarations:
                if id(each) not in self.reached and id(each) not in self._broken and self._is_implied(each):
                    self.add(each)

    def mention(self, words: Iterable[str]) -> None:
        new = set(words) - self.words
        self.words |= new
        self._pending += sorted(new)

    def _follow(self, declaration: Declaration) -> None:
        place, references = declaration.place, self._references(declaration.place)
        local = declaration.locals - {each.name for each in references}
        if declaration.kind != "using":
            self.mention(word for word in self._words(place) if word not in local or word in self._macros)
        self.mention([declaration.owner] if declaration.owner else [])
        self._under_conditions(place)
        for reference in references:
            if target := self._at.get((reference.target.file, reference.target.start)):
                self.add(target)

    def _follow_word(self, word: str) -> None:
        named = self._named.get(word, [])
        sound = [each for each in named if id(each) not in self._broken]
        # An overload for a missing library's types is left out, unless clang found it to be the one that is called.
        for declaration in sound if any(each.body for each in sound) else named:
            self.add(declaration)
        for file, directive in self._macros.get(word, ()):
            self.mention(directive.mentions)
            self._under_conditions(Place(file, *directive.span))

    def _is_implied(self, declaration: Declaration) -> bool:
        """What no word leads to: operators, members defined apart, using-directives and assertions."""
        if declaration.owner:
            return declaration.owner in self.words
        head = declaration.place._replace(end=declaration.body[0]) if declaration.body else declaration.place
        if declaration.kind in ("using", "assertion"):
            return {word for word in self._words(head) if word in self._named or word in self._macros} <= self.words
        if declaration.kind != "function" or declaration.name.isidentifier():
            return False
        # Where clang has not resolved an operator, the types that it takes tell whether it may be meant.
        types = set(self._words(head)).difference(declaration.locals, _IN_ANY_OPERATOR, self._macros)
        return all(type in self.words or f"make_{type}" in self.words for type in types)

    def _dormant(self, skipped: Place) -> Iterator[Declaration]:
        """The types and constants in a branch not taken; and its functions, if another compiler pass takes it."""
        if any(each.place.holds(skipped) for each in self.unit.declarations):
            return
        around = [d for d in self._directives[skipped.file] if d.group and d.group[0] <= skipped.end <= d.group[1]]
        is_live = any("__CUDA_ARCH__" in each.mentions for each in around)
        tokens, first, at = code_only(between(self._tokens[skipped.file], *skipped.span)), 0, 0
        names: list[Token] = []
        while at < len(tokens):
            word = tokens[at].text
            if at and tokens[at - 1].kind == "name" and word in ("(", "[", "{", "=", ";"):
                names.append(tokens[at - 1])
            at = min(closing(tokens, at), len(tokens) - 1) + 1 if word in ("(", "[", "{") else at + 1
            if word == ";" or (word == "{" and [each.text for each in tokens[at : at + 1]] != [";"]):
                place = Place(skipped.file, tokens[first].start, tokens[at - 1].end)
                for name in names if is_live or (word == ";" and tokens[first].text in _DEFINING) else ():
                    yield Declaration("alias", name.text, name.text, place, name.start)
                first, names = at, []

    def _words(self, place: Place) -> Iterator[str]:
        tokens: list[Token] = between(self._tokens[place.file], place.start, place.end)
        for before, token in zip([None, *tokens], tokens, strict=False):
            if token.kind == "directive":
                yield from (word for each in directives([token]) for word in each.mentions)
            elif token.kind == "name" and (token.text in self._macros or not before or before.text not in (".", "->")):
                yield token.text

    def _under_conditions(self, place: Place) -> None:
        """Mention what the conditionals around it and within it test."""
        for each in self._directives[place.file]:
            if each.group and each.group[0] < place.end and place.start < each.group[1] and not each.is_guard:
                self.tested |= each.mentions
                self.mention(each.mentions)

    def _references(self, place: Place) -> tuple[Reference, ...]:
        listed = self.unit.references
        first, last = (bisect.bisect_left(listed, (place.file, at), key=lambda r: r.place[:2]) for at in place.span)
        return listed[first:last]


def _overlapping(declarations: Iterable[Declaration]) -> dict[int, list[Declaration]]:
    """For each, those that share its text: a class and its members, or `int a, b;`."""
    groups: dict[int, list[Declaration]] = {}
    group: list[Declaration] = []
    extent = Place("", 0, 0)
    for each in sorted(declarations, key=lambda each: each.place):
        if not extent.holds(each.place):
            group, extent = [], each.place
        extent = extent._replace(end=max(extent.end, each.place.end))
        group.append(each)
        groups[id(each)] = group
    return groups
