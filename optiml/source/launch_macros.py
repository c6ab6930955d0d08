"""Launches within macros, written out where the macros are used so that they can be edited, and folded up again."""

import functools
import re
from dataclasses import dataclass
from itertools import groupby

from optiml.source.edits import Splice, margin, splice
from optiml.source.reader import Source, read
from optiml.source.tokens import Token, between, code_only, spell

_PLACE = "#pragma launch_macro {}"  # stands where a definition stood
_DEFINES_A_LAUNCH = re.compile(r"(?m)^[ \t]*#[ \t]*define\b(?:\\\r?\n|.)*?<<\s*<")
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
            start = max(edited.find(_PLACE.format(name)) for name in macros)
            rest, count = re.subn(rf"(?<![\w:.]){re.escape(written)}", use.replace("\\", r"\\"), edited[start:])
            edited = edited[:start] + rest
            needed |= macros if count else set()
        for name, definition in self.definitions.items():
            edited = edited.replace(f"{_PLACE.format(name)}\n", f"{definition}\n" if name in needed else "")
        return edited


@functools.lru_cache(maxsize=64)
def written_out(text: str) -> WrittenOut:
    if not _DEFINES_A_LAUNCH.search(text):
        return WrittenOut(text, {}, {})
    source = read(text)
    macros = source.macros
    launching = {name for name in macros.definitions if "<<<" in macros.words([name])}
    definitions = [each for each in source.directives if each.macro in launching]
    tests = [each for each in source.directives if each.group and not each.is_guard and each.command.startswith("if")]
    if len(definitions) > len(launching) or any(test.holds(each) for test in tests for each in definitions):
        return WrittenOut(text, {}, {})  # one meaning of the macro would be frozen
    uses, edits = dict[str, tuple[str, frozenset[str]]](), list[Splice]()
    for function in source.functions:
        tokens = code_only(between(source.tokens, *function.body_span))
        for span, group in groupby(
            macros.expand(tokens, lambda name: name not in launching), lambda t: (t.start, t.end)
        ):
            use = text[slice(*span)]
            if needs := frozenset(macros.words(re.findall(r"\w+", use)) & launching):
                edits.append(Splice(span, _laid_out(list(group), margin(text, span[0]), source)))
                uses[edits[-1].text] = use, needs
    used = frozenset().union(*(needs for _, needs in uses.values()))
    written = {each.macro: each.span for each in definitions if each.macro in used}
    result = splice(text, [*edits, *(Splice(span, _PLACE.format(name)) for name, span in written.items())])
    if any(re.search(rf"(?<!launch_macro )\b{name}\s*\(", result) for name in used):  # also in a branch not taken
        return WrittenOut(text, {}, {})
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
