"""What the worker does for each request. Only here, and in what this imports, is libclang loaded."""

import os
from pathlib import Path

from clang import cindex

from optiml.source.clang.cursors import own_children, parsed
from optiml.source.clang.facts import Layout, TranslationUnit
from optiml.source.clang.layouts import layout_of
from optiml.source.clang.survey import survey

_PREAMBLE = "/optiml-preamble.cuh"


def precompile(text: str, arguments: list[str], folder: Path) -> None:
    """The header's own text is kept in the result, since `folder` is yet to be renamed."""
    os.chdir(folder)
    options = cindex.TranslationUnit.PARSE_INCOMPLETE | cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES
    cindex.Index.create().parse(_PREAMBLE, arguments, [(_PREAMBLE, text)], options).save(str(folder / "preamble.pch"))


def describe(main: str, arguments: list[str], folder: Path, root: Path) -> TranslationUnit:
    os.chdir(folder)
    return survey(parsed(main, arguments), root)


def aliased(main: str, arguments: list[str], folder: Path, prefix: str) -> dict[str, Layout]:
    """What each alias whose name has the prefix stands for."""
    os.chdir(folder)
    aliases = (each for each in own_children(parsed(main, arguments).cursor) if each.kind.name == "TYPE_ALIAS_DECL")
    return {each.spelling: layout_of(each.type) for each in aliases if each.spelling.startswith(prefix)}
