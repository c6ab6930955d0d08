"""Cutting preprocessed headers into their top-level declarations, each with the names that call for it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

WORD = re.compile(r"[A-Za-z_]\w*")
_MARK = re.compile(r"""^#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'|[(){};]""", re.MULTILINE)
_SCOPE = re.compile(r'\s*((inline\s+)?namespace\b[^=]*|extern\s*"C\+*"\s*)')
_ATTRIBUTE = re.compile(
    r"\b(__attribute(__)?|(__)?decltype|alignas|__typeof(__)?|explicit)\s*\(\)|\[\[.*?\]\]|\bfinal\b"
)
_ANGLES = re.compile(r"<[^<>]*>")
_NOT_ANGLES = re.compile(r"[<>]=|<<|->")
_NAMED = re.compile(r"(\w+)\s*(\(|\{|;|=|:(?!:)|\[)")
_ENUMERATOR = re.compile(r"[{,]\s*(\w+)")
_KEYWORDS = {"enum", "class", "typedef", "unsigned", "int", "char"}
_NOT_VARIABLES = {"template", "typedef", "using", "struct", "class", "union", "extern"}
_FOR_THE_NEXT = ("#pragma nv_exec_check_disable", "#pragma hd_warning_disable")


class Declaration(NamedTuple):
    text: str
    names: tuple[str, ...]  # with none, it is always kept
    is_operator: bool = False  # its names are the words of its parameters, since no use of it spells one


def declarations(text: str) -> Iterator[Declaration]:
    """Together they are the whole text. A namespace's head, its closing brace and a directive each count as one."""
    start = depth = seen = 0
    outline = ""  # the declaration so far, with its brackets emptied
    for found in _MARK.finditer(text):
        mark = found[0]
        if not depth:
            outline += text[seen : found.start()]
        seen, is_frame = found.end(), False
        if mark[0] == "#":
            is_frame = not (depth or outline.strip() or mark.startswith(_FOR_THE_NEXT))
        elif not depth and (mark == "}" or (mark == "{" and _SCOPE.fullmatch(outline))):
            is_frame = True
        else:
            depth -= mark in ")}"
            outline += "" if depth else mark
            depth += mark in "({"
        if is_frame or (not depth and (mark == ";" or (mark == "}" and _is_function(outline)))):
            yield Declaration(text[start:seen], ()) if is_frame else _named(text[start:seen], _bare(outline))
            start, outline = seen, ""
    yield Declaration(text[start:], ())


def _bare(outline: str) -> str:
    """Without attributes and template arguments."""
    outline, count = _NOT_ANGLES.sub(" ", _ATTRIBUTE.sub(" ", outline)), 1
    while count:
        outline, count = _ANGLES.subn(" ", outline)
    return outline


def _is_function(outline: str) -> bool:
    """Whose body has just ended, and not the initialiser of a member."""
    return "(" in _bare(outline) and not re.search(r"\)[^:]*(?<!:):(?!:).*\w\s*\{\}$", outline, re.DOTALL)


def _named(text: str, outline: str) -> Declaration:
    words, named = WORD.findall(outline), _NAMED.search(outline)
    if "operator" in words:
        return Declaration(text, tuple(WORD.findall(text.partition("operator")[2].partition("{")[0])), True)
    if "enum" in words:
        return Declaration(text, (*(each for each in words if each not in _KEYWORDS), *_ENUMERATOR.findall(text)))
    if named is None or "namespace" in words or "static_assert" in words or ("typedef" in words and "(" in outline):
        return Declaration(text, ())
    if named[2] != "(" and _NOT_VARIABLES.isdisjoint(words):
        return Declaration(text, ())  # a variable is in the output, and is constructed, even if nothing names it
    after_body = [] if "(" in outline else WORD.findall(outline.partition("}")[2])  # `typedef struct {} name`
    return Declaration(text, (named[1], *after_body))
