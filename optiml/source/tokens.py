"""Splitting CUDA text into tokens that remember where they stood."""

import bisect
import re
from collections.abc import Sequence
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>//(?:\\\r?\n|[^\r\n])*|/\*.*?(?:\*/|\Z))
      | (?P<directive>^[ \t]*\#(?:\\\r?\n|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\r\n])*"?|//[^\r\n]*|[^\r\n])*)
      | (?P<string>R"(?P<fence>\w*)\(.*?(?:\)(?P=fence)"|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){1,12}')
      | (?P<number>\.?\d(?:[eEpP][+-]|[\w.]|'\w)*)
      | (?P<name>[A-Za-z_$][\w$]*)
      | (?P<punct><<\s*<|>>\s*>(?=\s*\()|<<=|>>=|\.\.\.|->|::|\+\+|--|<<|>>|&&|\|\||\#\#|[-+*/%&|^<>=!]=|[^\s\\])
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<<<": ">>>"}
_ANGLES = {"<": 1, ">": -1, ">>": -2}


class Token(NamedTuple):
    """A token that came out of a macro has the position of the macro's use."""

    kind: str  # comment, directive, string, number, name or punct
    text: str
    start: int
    end: int
    opens: bool = True  # False inside a macro's expansion, for all tokens but the first
    closes: bool = True  # likewise, for all but the last


def tokenize(text: str, offset: int = 0) -> list[Token]:
    tokens: list[Token] = []
    in_launch = False
    for found in _TOKEN.finditer(text):
        kind, word, start = found.lastgroup or "", found[0], found.start() + offset
        if kind == "punct" and len(word) >= 3 and word[-1] in "<>":
            if word[0] == ">" and not in_launch:  # the end of nested template arguments
                tokens += [Token(kind, ">", start + at, start + at + 1) for at, c in enumerate(word) if c == ">"]
                continue
            in_launch, word = word[0] == "<", word[0] * 3
        tokens.append(Token(kind, word, start, found.end() + offset))
    return tokens


def code_only(tokens: Sequence[Token]) -> list[Token]:
    return [token for token in tokens if token.kind not in ("comment", "directive")]


def between(tokens: list[Token], start: int, end: int) -> list[Token]:
    """Those that start within the span."""
    first, last = (bisect.bisect_left(tokens, at, key=lambda token: token.start) for at in (start, end))
    return tokens[first:last]


def closing(tokens: Sequence[Token], at: int) -> int:
    """The index of the bracket that closes the one at `at`, or len(tokens)."""
    opener, depth = tokens[at].text, 0
    closer = _CLOSERS[opener]
    for index in range(at, len(tokens)):
        word = tokens[index].text
        depth += (word == opener) - (word == closer)
        if depth == 0:
            return index
    return len(tokens)


def listed(tokens: Sequence[Token], *, angles: bool = False) -> list[list[Token]]:
    """The items of a list whose brackets have been taken off. With `angles`, `<` and `>` are brackets too."""
    steps = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
    items: list[list[Token]] = [[]]
    depth, in_value = 0, False
    for token in tokens:
        in_value = in_value or (token.text == "=" and not depth)
        depth += steps.get(token.text, _ANGLES.get(token.text, 0) if angles and not in_value else 0)
        if token.text == "," and not depth:
            items.append([])
            in_value = False
        else:
            items[-1].append(token)
    return [item for item in items if item]


def spell(tokens: Sequence[Token]) -> str:
    """Tokens as text, with a space only where two would run together, and after a comma or a pointer's star."""
    text = ""
    for token in tokens:
        wordlike = token.kind in ("name", "number")
        is_apart = text and (text[-1] == "," or (wordlike and (text[-1].isalnum() or text[-1] in "_*&")))
        text += f" {token.text}" if is_apart else token.text
    return text
