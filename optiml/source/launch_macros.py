"""Launches within macros, written out where the macros are used so that they can be edited, and folded up again."""

import functools
import re
from dataclasses import dataclass
from itertools import groupby

from optiml.source.edits import Splice, margin, splice
from optiml.source.reader import Source, read
from optiml.source.tokens import Token, between, code_only, spell

_PLACE = "#pragma launch_macro {}"  # stands where a definition stood
_MAY_HIDE_A_LAUNCH = re.compile(r"(?m)^[ \t]*#[ \t]*define\b(?:\\\r?\n|.)*?<<\s*<|\w\s*\([^;{}()]*<<\s*<")
_SPACED = re.compile(r"[-+*/%&|^<>=!]?=|[-+/%?:]|&&|\|\||\{|while")


@dataclass(frozen=True)
class WrittenOut:
    text: str
    definitions: dict[str, str]  # by the macro's name
    uses: dict[str, tuple[str, frozenset[str]]]  # by what stands in their place; with the macros that each needs

    def folded(self, edited: str) -> str:
        """A use that the edit left alone is the macro again. A macro that has lost all its uses goes."""
        needed: set[str] = set()
        for written, (use, macros) in self.uses.items():
            start = max((edited.find(_PLACE.format(name)) for name in macros), default=0)
            rest, count = re.subn(rf"(?<![\w:.]){re.escape(written)}", use.replace("\\", r"\\"), edited[start:])
            edited = edited[:start] + rest
            needed |= macros if count else set()
        for name, definition in self.definitions.items():
            edited = edited.replace(f"{_PLACE.format(name)}\n", f"{definition}\n" if name in needed else "")
        return edited


@functools.lru_cache(maxsize=64)
def written_out(text: str) -> WrittenOut:
    """The text as it is if an #if chooses among a macro's meanings, since one of them would be frozen."""
    unchanged = WrittenOut(text, {}, {})
    if not _MAY_HIDE_A_LAUNCH.search(text):
        return unchanged
    source = read(text)
    macros = source.macros
    launching = {name for name in macros.definitions if "<<<" in macros.words([name])}
    opened = launching | {words[0] for words in macros.uses if "<<<" in macros.words(words)}  # `CHECK(k<<<...` too
    definitions = [each for each in source.directives if each.macro in opened]
    tests = [each for each in source.directives if each.group and not each.is_guard and each.command.startswith("if")]
    if len(definitions) > len(opened) or any(test.holds(each) for test in tests for each in definitions):
        return unchanged
    uses, edits = dict[str, tuple[str, frozenset[str]]](), list[Splice]()
    for function in source.functions:
        tokens = macros.expand(code_only(between(source.tokens, *function.body_span)), lambda name: name not in opened)
        for span, group in groupby(tokens, lambda token: (token.start, token.end)):
            use, words = text[slice(*span)], list(group)
            if words[1:] and any(each.text == "<<<" for each in words):
                edits.append(Splice(span, _laid_out(words, margin(text, span[0]), source)))
                uses[edits[-1].text] = use, frozenset(macros.words(re.findall(r"\w+", use)) & launching)
    used = frozenset().union(*(needs for _, needs in uses.values()))
    written = {each.macro: each.span for each in definitions if each.macro in used}
    result = splice(text, [*edits, *(Splice(span, _PLACE.format(name)) for name, span in written.items())])
    if any(re.search(rf"(?<!launch_macro )\b{name}\s*\(", result) for name in used):  # in a branch not taken
        return unchanged
    return WrittenOut(result, {name: text[slice(*span)] for name, span in written.items()}, uses)


def _laid_out(tokens: list[Token], outer: str, source: Source) -> str:
    """A statement a line."""
    lines: list[tuple[int, list[Token]]] = [(0, [])]
    braces = parentheses = 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        parentheses += {"(": 1, ")": -1}.get(token.text, 0)
        braces += 0 if parentheses else {"{": 1, "}": -1}.get(token.text, 0)
        lines[-1][1].append(token._replace(text=f" {token.text} ") if _SPACED.fullmatch(token.text) else token)
        ends = token.text in (";", "{") or token.kind == "directive"
        ends = ends or (token.text == "}" and following is not None and following.text not in ("while", "else", ";"))
        if following and not parentheses and (ends or following.kind == "directive"):
            lines.append((braces - (following.text == "}"), []))
    return f"\n{outer}".join(source.indent * depth + spell(line).strip() for depth, line in lines)
