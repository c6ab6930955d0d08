"""The statements and variables of a host function, read loosely enough for lambdas and any library's types."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from optiml.source.edits import Span
from optiml.source.tokens import Token, closing

_NO_TYPES = {"return", "delete", "throw", "else", "goto", "case", "new", "do", "typedef", "namespace"}
_RUNS_ONCE = re.compile(r"if|switch|try|\{|\w*(DISPATCH|SWITCH)\w*")
_NEXT_DECLARATOR = re.compile(r", (?:[*&] )*[A-Za-z_]\w* [=;,([{]")


@dataclass(frozen=True)
class Variable:
    name: str
    type: str  # as written, with its qualifiers and stars
    value: Span | None = None  # what follows the `=`
    declarator: Span | None = None  # from its name to the end of its value; None for a function's parameter


@dataclass(frozen=True)
class Statement:
    span: Span
    blocks: tuple[tuple["Statement", ...], ...] = ()  # the bodies of its branches, loops and lambdas
    variables: tuple[Variable, ...] = ()  # those that it declares; a loop's are in force inside it only
    keyword: str = ""  # its first word
    is_governed: bool = False  # it is all that an `if` or a loop governs, without braces

    @property
    def is_loop(self) -> bool:
        return self.keyword in ("for", "while", "do")

    @property
    def may_repeat(self) -> bool:
        """Whether its blocks may run more than once. A dispatch macro calls its lambda once; others may not."""
        return bool(self.blocks) and not _RUNS_ONCE.fullmatch(self.keyword)

    @property
    def is_label(self) -> bool:
        return self.keyword in ("case", "default")

    @property
    def is_declaration(self) -> bool:
        return bool(self.variables) and not self.is_loop


def every(body: tuple[Statement, ...]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.blocks:
            yield from every(inner)


def masked(text: str, tokens: list[Token]) -> str:
    """The text with nothing in its comments and strings, and everything else at its own offset."""
    pieces, position = [], 0
    for token in tokens:
        if token.kind in ("comment", "string"):
            pieces += [text[position : token.start], re.sub(r"[^\n]", " ", text[token.start : token.end])]
            position = token.end
    return "".join(pieces) + text[position:]


def block(text: str, tokens: list[Token]) -> tuple[Statement, ...]:
    """`tokens` are those between the braces, without comments."""
    found, at = [], 0
    while at < len(tokens):
        statement, at = _statement(text, tokens, at, is_governed=False)
        found.append(statement)
    return tuple(found)


def _statement(text: str, tokens: list[Token], first: int, *, is_governed: bool) -> tuple[Statement, int]:
    def word(at: int) -> str:
        return tokens[at].text if at < len(tokens) else ""

    def body(at: int) -> int:
        if word(at) == "{":
            blocks.append(block(text, tokens[at + 1 : closing(tokens, at)]))
            return closing(tokens, at) + 1
        if at < len(tokens):
            inner, at = _statement(text, tokens, at, is_governed=True)
            blocks.append((inner,))
        return at

    blocks: list[tuple[Statement, ...]] = []
    variables: tuple[Variable, ...] = ()
    keyword, head = word(first), first + 1 + (word(first + 1) == "constexpr")
    if tokens[first].kind == "directive":
        at = first + 1
    elif keyword in ("case", "default"):
        at = next((at for at in range(first, len(tokens)) if word(at) == ":"), first) + 1
    elif keyword == "{":
        at = body(first)
    elif keyword == "try":
        at = body(first + 1)
        while word(at) == "catch":
            at = body(closing(tokens, at + 1) + 1)
    elif keyword in ("if", "for", "while", "switch") and word(head) == "(":
        variables = tuple(_variables(text, tokens[head + 1 : closing(tokens, head)])) if keyword == "for" else ()
        at = body(closing(tokens, head) + 1)
        at = body(at + 1) if keyword == "if" and word(at) == "else" else at
    else:
        at = body(first + 1) if keyword == "do" else first
        depth = 0
        while at < len(tokens) and (depth or word(at) != ";"):
            depth += (word(at) == "(") - (word(at) == ")")
            is_body = word(at) == "{" and word(at - 1) in ("]", ")", ":", "try", "mutable")
            at = body(at) if is_body else at + 1
        at += 1
        variables = tuple(_variables(text, tokens[first:at]))
    span = (tokens[first].start, tokens[min(at, len(tokens)) - 1].end)
    return Statement(span, tuple(blocks), variables, keyword, is_governed), at


def _variables(text: str, tokens: list[Token]) -> Iterator[Variable]:
    at = angles = 0
    while at < len(tokens) and (angles or tokens[at].kind == "name" or tokens[at].text in ("::", "*", "&", "<")):
        angles += {"<": 1, ">": -1, ">>": -2}.get(tokens[at].text, 0)
        at += 1
    if not 2 <= at < len(tokens) or tokens[at].text not in "=;,([{:" or tokens[at - 1].kind != "name":
        return
    if tokens[0].kind != "name" or tokens[0].text in _NO_TYPES or tokens[at - 2].text == "::":
        return
    base, at = text[tokens[0].start : tokens[at - 2].end], at - 1
    type = base
    while True:
        name = at
        while at < len(tokens) and tokens[at].text != ";" and not _starts_declarator(tokens, at):
            at = (closing(tokens, at) if tokens[at].text in ("(", "[", "{") else at) + 1
        end = tokens[min(at, len(tokens)) - 1].end
        value = (
            (tokens[name + 2].start, end) if name + 2 < min(at, len(tokens)) and tokens[name + 1].text == "=" else None
        )
        yield Variable(tokens[name].text, " ".join(type.split()), value, (tokens[name].start, end))
        if at >= len(tokens) or tokens[at].text == ";":
            return
        type, at = base.rstrip("*& "), at + 1
        while tokens[at].kind != "name":
            type, at = type + tokens[at].text, at + 1


def _starts_declarator(tokens: list[Token], at: int) -> bool:
    return tokens[at].text == "," and bool(_NEXT_DECLARATOR.match(" ".join(each.text for each in tokens[at : at + 6])))
