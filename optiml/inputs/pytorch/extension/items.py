"""A file as a list of its top-level items, each with the names that it defines and those that it mentions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from optiml.source.tokens import Token, closing, code_only, tokenize

Kind = Literal["function", "variable", "other", "open", "turn", "close"]  # `turn` is #else or #elif
Scope = tuple[tuple[str, str], ...]  # what opens and what closes each namespace or conditional around an item

_ATTRIBUTES = {"__launch_bounds__", "__attribute__", "__align__", "alignas", "__cluster_dims__", "__maxnreg__"}
_TYPES = {"struct", "class", "union", "enum", "typedef"}
_REST_OF_LINE = re.compile(r"[ \t]*(//[^\n]*)?\n")
_NAME = re.compile(r"[A-Za-z_]\w*")


@dataclass(frozen=True)
class Item:
    text: str  # with the blank lines and comments above it
    start: int
    kind: Kind
    defines: frozenset[str]
    words: tuple[str, ...]  # its tokens, comments aside
    scope: Scope
    after: Scope  # the scope of whatever follows it

    @property
    def code(self) -> str:
        return " ".join(word for word in self.words if not word.startswith('"') or self.words[:2] == ("#", "include"))

    @property
    def mentions(self) -> frozenset[str]:
        return frozenset(() if self.words[:2] == ("#", "include") else filter(_NAME.fullmatch, self.words))

    @property
    def is_structure(self) -> bool:
        return self.kind in ("open", "turn", "close")


def split(text: str) -> list[Item]:
    """The items, whose texts add up to `text` with a line end after it."""
    text += "\n" * (not text.endswith("\n"))
    tokens = [token for token in tokenize(text) if token.kind != "comment"]
    items: list[Item] = []
    scope: Scope = ()
    first = start = 0
    while first < len(tokens):
        last = _last_token(tokens, first)
        own = [word for token in tokens[first : last + 1] for word in _opened(token)]
        rest = _REST_OF_LINE.match(text, tokens[last].end)
        end = rest.end() if rest else tokens[last].end
        kind, defines = _meaning(own)
        written = text[tokens[first].start : tokens[last].end].strip()
        outer = scope[:-1] if kind in ("turn", "close") else scope
        if kind == "open":
            scope = (*outer, (written, "#endif" if written.startswith("#") else "}"))
        elif kind == "turn" and scope:
            scope = (*outer, (f"{scope[-1][0]}\n{written}", "#endif"))
        else:
            scope = outer
        items.append(Item(text[start:end], start, kind, defines, tuple(word.text for word in own), outer, scope))
        first, start = last + 1, end
    return items + [Item(text[start:], start, "other", frozenset(), (), scope, scope)] * (start < len(text))


def join(texts: Iterable[str]) -> str:
    pieces = ["\n"]
    for text in texts:
        pieces += ["\n"] * (text.lstrip(" \t").startswith("#") and not pieces[-1].endswith("\n")) + [text]
    return "".join(pieces[1:])


def closure(names: Iterable[str], items: Iterable[Item]) -> set[str]:
    """The names, and all that their definitions mention, directly or not."""
    needs: dict[str, set[str]] = {}
    for item in items:
        for name in item.defines:
            needs.setdefault(name, set()).update(item.mentions)
    found, pending = set[str](), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += needs.get(name, ())
    return found


def renamed(text: str, new_names: dict[str, str]) -> str:
    pieces, position, earlier = [], 0, ["", ""]
    for token in (word for each in tokenize(text) for word in _opened(each)):
        if token.text in new_names and earlier[-2:] != ["std", "::"] and "include" not in earlier[-2:]:
            pieces += [text[position : token.start], new_names[token.text]]
            position = token.end
        earlier = [earlier[-1], token.text]
    return "".join(pieces) + text[position:]


def _opened(token: Token) -> list[Token]:
    """A directive as its own tokens."""
    if token.kind != "directive":
        return [token]
    after = token.text.index("#") + 1
    mark = Token("punct", "#", token.start + after - 1, token.start + after)
    return [mark, *(word for word in tokenize(f";{token.text[after:]}", mark.start)[1:] if word.kind != "comment")]


def _last_token(tokens: list[Token], first: int) -> int:
    if tokens[first].kind == "directive" or tokens[first].text == "}":
        return first
    at = first
    while at < len(tokens) and tokens[at].text != ";":
        if tokens[at].text == "{":
            head = code_only(tokens[first:at])
            if _opens_scope([token.text for token in head]):
                return at
            at = closing(tokens, at)
            if _meaning(head)[0] == "function" or (len(head) > 1 and head[-1].text == ")" and head[1].text == "("):
                break
        elif tokens[at].text in ("(", "["):
            at = closing(tokens, at)
        at += 1
    return min(at, len(tokens) - 1)


def _opens_scope(head: list[str]) -> bool:
    return "namespace" in head[:2] or head == ["extern", '"C"']


def _meaning(tokens: list[Token]) -> tuple[Kind, frozenset[str]]:
    words = [token.text for token in tokens]
    if words[:1] == ["#"]:
        command = "".join(words[1:2])
        if command in ("define", "undef"):
            return "other", frozenset(words[2:3])
        kinds: dict[str, Kind] = {"if": "open", "ifdef": "open", "ifndef": "open", "else": "turn", "elif": "turn"}
        return "close" if command == "endif" else kinds.get(command, "other"), frozenset()
    if words == ["}"] or (words[-1:] == ["{"] and _opens_scope(words[:-1])):
        return "close" if words == ["}"] else "open", frozenset()
    outer = list(_outermost(tokens))
    if not outer or outer[0] == "static_assert" or outer[:2] == ["using", "namespace"]:
        return "other", frozenset()
    if outer[1:2] == ["("]:  # a macro, which may define whatever it is given
        opener = words.index("(")
        return "other", frozenset(filter(_NAME.fullmatch, words[opener : closing(tokens, opener)]))
    mark = next((at for at, word in enumerate(outer) if word in ("(", "=", "{", ";")), 0)
    if "operator" in outer or (outer[mark] == "(" and outer[0] != "typedef" and outer[mark - 1] != "dim3"):
        return "function", frozenset(() if "operator" in outer else outer[mark - 1 : mark])
    names = _declared(outer)
    if "enum" in outer:
        names |= {a for before, a in pairwise(words) if before in "{," and _NAME.fullmatch(a)}
    is_fixed = {"using", "constexpr", *_TYPES} & {*outer} or ("const" in outer and "=" in outer)
    return "other" if is_fixed else "variable", frozenset(names)


def _declared(outer: list[str]) -> set[str]:
    names, in_value = set(), False
    for before, word, after in zip(["", *outer], outer, outer[1:], strict=False):
        in_value = word == "=" or (in_value and word != ",")
        if not in_value and _NAME.fullmatch(word) and (before in _TYPES or after in ("=", ";", ",", "[", "{")):
            names.add(word)
    return names - _TYPES


def _outermost(tokens: list[Token]) -> Iterator[str]:
    """The words outside of all brackets, with each opening bracket. Attributes and template arguments are left out."""
    at, angles, in_value = 0, 0, False
    while at < len(tokens):
        word = tokens[at].text
        in_value = in_value or (word == "operator" or (word == "=" and not angles))
        if word in _ATTRIBUTES and at + 1 < len(tokens) and tokens[at + 1].text == "(":
            at = closing(tokens, at + 1)
        elif word in ("<", ">", ">>") and not in_value:
            angles = max(0, angles + {"<": 1, ">": -1, ">>": -2}[word])
        else:
            if not angles and word != "template":
                yield word
            at = closing(tokens, at) if word in ("(", "[", "{") else at
        at += 1
