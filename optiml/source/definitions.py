"""What a unit defines and mentions, by name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from optiml.source.clang import TranslationUnit
from optiml.source.directives import directives
from optiml.source.edits import Span
from optiml.source.tokens import Token, between, tokenize


def definitions(unit: TranslationUnit) -> dict[str, str]:
    """Without comments or layout. A member counts to its class, and a macro has those of every branch."""
    found: defaultdict[str, str] = defaultdict(str)
    tokens = {name: tokenize(text) for name, text in unit.files.items()}
    # A variable's template is declared once more for each of its instances.
    for each in {(each.place.file, each.name_at, each.name): each for each in unit.declarations}.values():
        own = between(tokens[each.place.file], *each.place.span)
        name = each.name if each.kind == "enumerator" else each.owner or each.name
        found[name] += " ".join(token.text for token in own if token.kind != "comment") + "\n"
    for directive in (each for listed in tokens.values() for each in directives(listed) if each.macro):
        found[directive.macro] += f"#{directive.command} {' '.join(word.text for word in directive.words)}\n"
    return dict(found)


def identifiers(text: str) -> Iterator[Token]:
    """Those in directives too, but for the members of an object or of `std`."""
    tokens = tokenize(text)
    lines = (each.words for each in directives(tokens) if each.command != "include")
    for line in (tokens, *lines):
        for at, token in enumerate(line):
            before = [each.text for each in line[max(at - 2, 0) : at]]
            if token.kind == "name" and before != ["std", "::"] and before[-1:] not in (["."], ["->"]):
                yield token


def words_in(texts: Iterable[str]) -> set[str]:
    return {word.text for text in texts for word in identifiers(text)}


def lines_of(text: str, spans: Iterable[Span]) -> frozenset[int]:
    """Counted from 0."""
    return frozenset(n for start, end in spans for n in range(text.count("\n", 0, start), text.count("\n", 0, end) + 1))
