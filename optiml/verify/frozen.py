"""The definitions that an edit must leave alone, because code which it does not see relies on them."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator

from optiml.core.records import Program
from optiml.source import Source, read
from optiml.source.joined_files import joined
from optiml.source.printer import show, show_body, show_type
from optiml.source.tokens import between, closing, code_only

_CLASS_HEAD = re.compile(r"(?:struct|class|union) (?:\w+ \( .*? \) )*(\w+)(?: final)?(?: [<:] .*)?")


def words_in(source: Source, span: tuple[int, int]) -> list[str]:
    return [token.text for token in code_only(between(source.tokens, *span))]


def dependencies(source: Source, names: Iterable[str], avoiding: Collection[str] = ()) -> set[str]:
    """The names, and every word in their definitions, directly or not."""
    found = [name for name in dict.fromkeys(names) if name not in avoiding]
    known, definitions = {*found, *avoiding}, _definitions(source)
    for name in found:
        new = set(re.findall(r"[A-Za-z_]\w*", definitions.get(name, ""))) - known
        found += new
        known |= new
    return set(found)


def operators(source: Source) -> set[str]:
    """The overloaded ones. No word shows where they are used."""
    return {name for name, _ in _classes_and_operators(source) if name.startswith("operator ")}


def freeze(program: Program, names: Iterable[str]) -> dict[str, str]:
    definitions = _definitions(read(joined(program)))
    return {name: definitions.get(name, "") for name in sorted(names)}


def breach(frozen: dict[str, str], program: Program) -> str:
    if not frozen:
        return ""
    source = read(joined(program))
    definitions = _definitions(source)
    # A new variable or kernel cannot capture a name that the other code already uses, but a macro or an overload can.
    capturing = {*source.macros.definitions, *(each.name for each in source.functions if each.kind == "host")}
    for name, text in frozen.items():
        if definitions.get(name, "") != text and (text or name in capturing):
            verb = "changes" if text else "defines"
            return f"it {verb} `{name}`, which the rest of the program uses; leave that as it is, and use a new name"
    return ""


@functools.lru_cache(maxsize=8)
def _definitions(source: Source) -> dict[str, str]:
    """By name, without comments or layout."""
    pairs = [(each.name, " ".join(words_in(source, each.span))) for each in source.functions]
    for name, history in source.macros.definitions.items():
        pairs += [(name, " ".join(["#", *(m.parameters or ()), ":", *(t.text for t in m.body)])) for m in history]
    pairs += [(name, show(value)) for name, value in source.constants.items()]
    pairs += [(name, show_type(type)) for name, type in source.aliases.items()]
    for name, variable in source.variables.items():
        pairs.append((name, " ".join(re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", show_body((variable,))).split())))
    for name in sorted(source.identifiers):
        pairs += [(name, f"{show_type(type)} {member}") for member, type in source.member_types(name).items()]
    found: dict[str, str] = {}
    for name, text in (*pairs, *_classes_and_operators(source)):
        found[name] = f"{found.get(name, '')}{text};"
    return found


def _classes_and_operators(source: Source) -> Iterator[tuple[str, str]]:
    """With their bodies, which the source's own outline does not list."""
    tokens = code_only(source.tokens)
    words, end = [*(token.text for token in tokens), ";"], 0
    for at, word in enumerate(words):
        if at < end or word not in ("struct", "class", "union", "operator"):
            continue
        body = next(index for index in range(at, len(words)) if words[index] in ("{", ";"))
        head = _CLASS_HEAD.fullmatch(" ".join(words[at:body]))
        if words[body] == "{" and (head or word == "operator" or body == at + 1):
            end = min(closing(tokens, body) + 1, len(tokens))
            name = head[1] if head else f"operator {words[at + 1]}" if word == "operator" else words[end]
            yield name, " ".join(words[at:end])
