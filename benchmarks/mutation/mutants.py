"""Small faults, each one change of a source's tokens."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from optiml.source.tokens import Token, closing, code_only, tokenize

BOUNDS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
NARROWER = {"size_t": "int", "int64_t": "int", "double": "float", "int": "short", "unsigned": "unsigned short"}
LIMITS = {"INFINITY": "1e4f", "FLT_MAX": "1e4f"}


@dataclass(frozen=True)
class Mutant:
    kind: str
    start: int
    end: int
    text: str

    def applied(self, source: str) -> str:
        return source[: self.start] + self.text + source[self.end :]

    def label(self, source: str) -> str:
        line = source.count("\n", 0, self.start) + 1
        column = self.start - source.rfind("\n", 0, self.start)
        return f"{line}:{column} {' '.join(source[self.start : self.end].split())} -> {self.text}"


def mutants_of(source: str, seed: str) -> list[Mutant]:
    """In a seeded order. Barriers are few, so they are drawn sooner."""
    chance, tokens = random.Random(seed), code_only(tokenize(source))
    mutants = [mutant for at in range(1, len(tokens) - 2) for mutant in _at(source, tokens, at, chance)]
    return sorted(mutants, key=lambda mutant: chance.random() / (4 if mutant.kind == "barrier" else 1))


def _at(source: str, tokens: list[Token], at: int, chance: random.Random) -> Iterator[Mutant]:
    before, token, after = tokens[at - 1 : at + 2]
    word, span = token.text, (token.start, token.end)
    if word in ("__syncthreads", "__syncwarp"):
        yield Mutant("barrier", token.start, tokens[closing(tokens, at + 1)].end, "")
    elif word == "if" and after.text == "(":
        condition = after.end, tokens[closing(tokens, at + 1)].start
        yield from (Mutant("branch", *condition, value) for value in ("true", "false"))
    elif word in ("&&", "||"):
        yield Mutant("branch", *span, {"&&": "||", "||": "&&"}[word])
    elif word in BOUNDS and before.end < token.start and token.end < after.start:  # a template's brackets are tight
        yield Mutant("bound", *span, BOUNDS[word])
    elif word in NARROWER and (after.text == ")" or tokens[at + 2].text == "=") and before.text != "constexpr":
        is_index = "blockIdx" in source[token.start : source.find(";", token.start)]
        if is_index or "short" not in NARROWER[word]:  # most other integers are small by design
            yield Mutant("type", *span, NARROWER[word])
    elif word in LIMITS:
        yield Mutant("constant", *span, LIMITS[word])
    elif token.kind == "number":
        yield _changed_number(token, before.text, chance)


def _changed_number(token: Token, before: str, chance: random.Random) -> Mutant:
    word, span = token.text.lower(), (token.start, token.end)
    if word.startswith("0x") and "p" not in word:
        return Mutant("mask", *span, hex(int(word.rstrip("ul"), 16) >> 1) + "u")
    if "." in word or "e" in word or "p" in word:
        return Mutant("constant", *span, f"({token.text} * 1.01f)" if word.strip("0.f") else "0.01f")
    digits = word.rstrip("ul")
    value = int(digits) + (chance.choice((-1, 1)) if int(digits) else 1)
    return Mutant("mask" if before in ("&", "^") else "constant", *span, f"{value}{word[len(digits) :]}")
