"""The definitions that an edit must leave alone, because code which it does not see relies on them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.source import Source
from optiml.source.clang import TranslationUnit, parse
from optiml.source.directives import directives
from optiml.source.tokens import between, code_only, tokenize


def words_in(source: Source, span: tuple[int, int]) -> list[str]:
    return [token.text for token in code_only(between(source.tokens, *span))]


def dependencies(source: Source, names: Iterable[str], avoiding: Collection[str] = ()) -> set[str]:
    """The names, and every word in their definitions, directly or not."""
    found = [name for name in dict.fromkeys(names) if name not in avoiding]
    known, texts = {*found, *avoiding}, definitions(parse({"unit.cu": source.text}, "unit.cu"))
    for name in found:
        new = set(re.findall(r"[A-Za-z_]\w*", texts.get(name, ""))) - known
        found += new
        known |= new
    return set(found)


def operators(source: Source) -> set[str]:
    """The overloaded ones. No word shows where they are used."""
    return {name for name in definitions(parse({"unit.cu": source.text}, "unit.cu")) if re.match(r"operator\W", name)}


def freeze(program: Program, names: Iterable[str]) -> dict[str, str]:
    texts = definitions(parse(program.files, program.main, program.flags))
    return {name: texts.get(name, "") for name in sorted(names)}


def breach(frozen: dict[str, str], program: Program) -> str:
    if not frozen:
        return ""
    try:
        unit = parse(program.files, program.main, program.flags)
    except InputError as error:
        return str(error)
    texts = definitions(unit)
    # A new variable or kernel cannot capture a name that the other code already uses, but a macro or an overload can.
    hosts = (each for each in unit.declarations if each.kind == "function" and each.space == "host")
    capturing = {each.name for each in unit.macros} | {each.name for each in hosts}
    for name, text in frozen.items():
        if texts.get(name, "") != text and (text or name in capturing):
            verb = "changes" if text else "defines"
            return f"it {verb} `{name}`, which the rest of the program uses; leave that as it is, and use a new name"
    return ""


def definitions(unit: TranslationUnit) -> dict[str, str]:
    """By name, without comments or layout. A member counts to its class, and a macro has those of every branch."""
    found: defaultdict[str, str] = defaultdict(str)
    tokens = {name: tokenize(text) for name, text in unit.files.items()}
    for each in unit.declarations:
        own = between(tokens[each.place.file], *each.place.span)
        name = each.name if each.kind == "enumerator" else each.owner or each.name
        found[name] += " ".join(token.text for token in own if token.kind != "comment") + "\n"
    for directive in (each for listed in tokens.values() for each in directives(listed) if each.macro):
        found[directive.macro] += f"#{directive.command} {' '.join(word.text for word in directive.words)}\n"
    return dict(found)
