"""The definitions that an edit must leave alone, because code which it does not see relies on them."""

import re
from collections.abc import Collection, Iterable

from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.source import Source
from optiml.source.clang import parse
from optiml.source.definitions import definitions
from optiml.source.tokens import between, code_only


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
