"""The definitions that an edit must leave alone, because code which it does not see relies on them."""

from collections.abc import Iterable

from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.source.clang import parse
from optiml.source.definitions import definitions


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
