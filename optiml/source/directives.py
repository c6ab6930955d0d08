"""The directives of a file as they are written, in force or not. clang says which are."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from optiml.source.edits import Span
from optiml.source.tokens import Token, code_only, tokenize

OPENERS = ("if", "ifdef", "ifndef")
BRANCHES = ("elif", "elifdef", "elifndef", "else")

# For what must be known before clang is asked: which files to give it, and which headers to precompile.
INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*(?:"(?P<quoted>[^"\n]+)"|<(?P<bracketed>[^>\n]+)>)[^\n]*\n?')


def included(text: str) -> list[tuple[str, bool]]:
    """The headers that it names in any branch, and for each whether it is in quotes."""
    return [(quoted or bracketed, bool(quoted)) for quoted, bracketed in INCLUDE.findall(text)]


@dataclass(frozen=True)
class Directive:
    command: str  # "define", "ifdef", "pragma"
    words: tuple[Token, ...]  # after the command
    span: Span
    group: Span | None = None  # for a part of a conditional, from its #if to the end of its #endif
    is_guard: bool = False  # the #ifndef of an include guard

    def holds(self, other: "Directive") -> bool:
        """Whether the other lies within its conditional."""
        return self.group is not None and self.group[0] < other.span[0] < self.group[1]

    @property
    def macro(self) -> str:
        """The one that it defines or undefines."""
        return self.words[0].text if self.command in ("define", "undef") and self.words else ""

    @functools.cached_property
    def parameters(self) -> tuple[str, ...] | None:
        """Of a #define; None for an object macro."""
        name, *rest = self.words
        if not rest or rest[0].text != "(" or rest[0].start != name.end:
            return None
        listed = [word.text for word in rest]
        return tuple(word for word in listed[1 : listed.index(")") if ")" in listed else None] if word != ",")

    @functools.cached_property
    def body(self) -> tuple[Token, ...]:
        """Of a #define."""
        if self.parameters is None:
            return self.words[1:]
        return self.words[next((at + 1 for at, word in enumerate(self.words) if word.text == ")"), len(self.words)) :]

    @property
    def mentions(self) -> frozenset[str]:
        if self.command == "include":
            return frozenset(word.text for word in self.words[:1] if word.kind == "name")
        words, own = (self.body, self.parameters or ()) if self.macro else (self.words, ("defined",))
        return frozenset(word.text for word in words if word.kind == "name").difference(own)


def directives(tokens: Iterable[Token]) -> list[Directive]:
    found: list[Directive] = []
    open_groups: list[list[int]] = []
    for token in tokens:
        if token.kind != "directive":
            continue
        after = token.text.index("#") + 1
        command, *words = code_only(tokenize(token.text[after:], token.start + after)) or [token]
        found.append(Directive(command.text, tuple(words), (token.start, token.end)))
        if command.text in OPENERS:
            open_groups.append([])
        if open_groups and command.text in (*OPENERS, *BRANCHES, "endif"):
            open_groups[-1].append(len(found) - 1)
        if open_groups and command.text == "endif":
            members = open_groups.pop()
            for at in members:
                found[at] = replace(found[at], group=(found[members[0]].span[0], token.end))
            if len(members) == 2 and _is_guard(found[members[0]], found[members[0] + 1]):
                found[members[0]] = replace(found[members[0]], is_guard=True)
    return found


def _is_guard(test: Directive, following: Directive) -> bool:
    negative = test.command == "ifndef" or [word.text for word in test.words[:2]] == ["!", "defined"]
    return negative and test.mentions == {following.macro} and not following.body
