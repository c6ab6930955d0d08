"""The definitions that an edit must leave alone, because code which it does not see relies on them."""

import itertools
from collections.abc import Iterable

from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.source.clang import parse
from optiml.source.definitions import definitions
from optiml.source.directives import BRANCHES, OPENERS, directives
from optiml.source.joined_files import joined
from optiml.source.tokens import Token, code_only, tokenize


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


def lost_switch(original: Program, program: Program) -> str:
    """Tests see one setting of the user's macros, so the branches for the others must stay."""
    before, after = (tokenize(joined(each)) for each in (original, program))
    lost = _switches(before) - _switches(after) - {token.text for token in code_only(after)}
    return f"it no longer depends on the macro `{min(lost)}`; keep each branch of the user's #if" if lost else ""


def _switches(tokens: Iterable[Token]) -> set[str]:
    """The macros that conditionals test, unless they are the toolkit's or the test only gives one its default."""
    pairs = itertools.pairwise(directives(tokens))
    tested = (test.mentions - {following.macro} for test, following in pairs if test.command in OPENERS + BRANCHES)
    return {name for names in tested for name in names if not name.startswith(("_", "CUDA"))}
