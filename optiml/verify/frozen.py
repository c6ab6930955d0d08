"""The definitions that an edit must leave alone, because code which it does not see relies on them."""

import functools
import re
from collections.abc import Collection, Iterable

from optiml.records import Program
from optiml.rewrites.joining import joined
from optiml.source import Source, read
from optiml.source.printer import show, show_body, show_type
from optiml.source.tokens import between, code_only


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
    for name, text in pairs:
        found[name] = f"{found.get(name, '')}{text};"
    return found
