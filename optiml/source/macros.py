"""A text's macros. clang says which are defined and where they are used, and the host's preprocessor expands them."""

import bisect
import contextlib
import functools
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from optiml.source.directives import Directive
from optiml.source.edits import Span
from optiml.source.tokens import Token, between, closing, code_only, tokenize
from optiml.toolchain.find import toolchain
from optiml.toolchain.native import BuildError, run_tool

_BETWEEN_USES = "\n@@\n"
_OF_THE_PLACE = ("__LINE__", "__FILE__", "__COUNTER__", "__DATE__", "__TIME__", "__cplusplus")  # these keep their names


class Macros:
    def __init__(self, text: str, tokens: list[Token], in_force: Iterable[Directive], uses: Iterable[Span]) -> None:
        self._text = text
        self._directives = [each for each in in_force if each.macro]
        self.definitions: dict[str, list[Directive]] = {}
        for each in self._directives:
            history = self.definitions.setdefault(each.macro, [])
            if each.command == "define":
                history.append(each)
        self._uses = self._outermost(code_only(tokens), uses)
        self._expansions: dict[frozenset[str], dict[int, list[Token]]] = {}

    def expand(
        self, tokens: Sequence[Token], keep: Callable[[str], bool] | frozenset[str] = frozenset()
    ) -> list[Token]:
        """Some of the text's tokens with every macro replaced, but for those whose name `keep` has or accepts."""
        kept = keep if isinstance(keep, frozenset) else frozenset(filter(keep, self.definitions))
        result: list[Token] = []
        end = -1
        for token in tokens:
            if token.start in self._uses and token.text not in kept and token.start in self._expanded(kept):
                result += self._expanded(kept)[token.start]
                end = self._uses[token.start][1]
            elif token.start >= end:
                result.append(token)
        return result

    @property
    def uses(self) -> list[list[str]]:
        """The words of each use in code, with its arguments."""
        return [words for words, _ in self._uses.values()]

    def words(self, names: Iterable[str]) -> set[str]:
        """The names, and the tokens of those that are macros, and so on."""
        found = set(pending := list(names))
        while pending:
            new = {token.text for macro in self.definitions.get(pending.pop(), ()) for token in macro.body} - found
            found |= new
            pending += new
        return found

    def _outermost(self, code: list[Token], uses: Iterable[Span]) -> dict[int, tuple[list[str], int]]:
        """The words and the end of each use in code, by its start."""
        found, done = {}, 0
        for start, end in sorted(uses):
            if start < done or not (own := between(code, start, end)) or own[0].text not in self.definitions:
                continue
            after = bisect.bisect_left(code, end, key=lambda token: token.start)
            last_words = (macro.body[-1].text for macro in self.definitions[own[0].text] if macro.body)
            if [each.text for each in code[after : after + 1]] == ["("] and any(
                w in self.definitions for w in last_words
            ):
                own += code[after : closing(code, after) + 1]  # it stands for a macro that takes these arguments
            found[start], done = ([token.text for token in own], own[-1].end), own[-1].end
        return found

    def _expanded(self, kept: frozenset[str]) -> dict[int, list[Token]]:
        if kept not in self._expansions:
            wanted = {start: words for start, (words, _) in self._uses.items() if words[0] not in kept}
            # A name that is pasted to another must first become its value.
            pasting = {start for start, words in wanted.items() if "##" in self.words(words)}
            self._expansions[kept] = self._preprocessed(wanted.keys() - pasting, kept)
            self._expansions[kept] |= self._preprocessed(pasting, frozenset())
        return self._expansions[kept]

    def _preprocessed(self, starts: set[int], kept: frozenset[str]) -> dict[int, list[Token]]:
        """Each token has the place of the use. If the preprocessor fails, the uses stay as they are written."""
        if not starts:
            return {}
        pieces = {
            each.span[0]: f"{self._text[slice(*each.span)]}\n" for each in self._directives if each.macro not in kept
        }
        pieces |= {start: _BETWEEN_USES + self._text[start : self._uses[start][1]] + "\n" for start in starts}
        texts = _preprocess("".join(text for _, text in sorted(pieces.items())))
        expansions = {}
        for start, words in zip(sorted(starts), map(tokenize, texts), strict=False):
            end, last = self._uses[start][1], len(words) - 1
            expansions[start] = [Token(t.kind, t.text, start, end, n == 0, n == last) for n, t in enumerate(words)]
        return expansions if len(texts) == len(starts) else {}


@functools.lru_cache(maxsize=256)
def _preprocess(script: str) -> tuple[str, ...]:
    """What follows each mark. Most candidates use their macros just as their parent did."""
    command = [str(toolchain().cxx), "-E", "-P", "-w", "-undef", "-nostdinc", *(f"-U{n}" for n in _OF_THE_PLACE)]
    with tempfile.TemporaryDirectory(prefix="optiml-") as folder, contextlib.suppress(BuildError):
        (Path(folder) / "uses.cpp").write_text(script, "utf-8")
        return tuple(re.split(r"(?m)^\s*@@", run_tool([*command, "uses.cpp"], Path(folder)))[1:])
    return ()
