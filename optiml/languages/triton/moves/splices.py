"""Changing a Python text at the places of its syntax tree."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from optiml.core.python_text import span_in
from optiml.languages.triton.script import Function, Script, last_name
from optiml.source.declined import Declined

Located = ast.expr | ast.stmt | ast.keyword | ast.arg
WIDTH = 120


class Splice(NamedTuple):
    start: int
    end: int
    text: str


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Insertions at one place keep their order."""
    parts, at = list[str](), 0
    for splice in sorted(dict.fromkeys(splices), key=lambda each: each[:2]):
        if splice.start < at:
            raise Declined("two of its settings are one piece of text", "settings")
        parts, at = [*parts, text[at : splice.start], splice.text], splice.end
    return "".join([*parts, text[at:]])


def span(script: Script, node: Located) -> tuple[int, int]:
    return span_in(script.text, node)


def line_start(script: Script, line: int) -> int:
    return sum(len(each) + 1 for each in script.text.split("\n")[: line - 1])


def text_of(script: Script, node: Located) -> str:
    return script.text[slice(*span(script, node))]


def operand(script: Script, node: ast.expr) -> str:
    """Its text, in brackets unless it binds tightly."""
    is_tight = isinstance(node, ast.Name | ast.Constant | ast.Attribute | ast.Call | ast.Subscript)
    return text_of(script, node) if is_tight else f"({text_of(script, node)})"


def indent_of(script: Script, node: Located) -> str:
    return re.match(r"[ \t]*", script.text[line_start(script, node.lineno) :])[0]  # type: ignore[index]


def indent_step(script: Script, function: Function) -> str:
    return indent_of(script, function.body[0]).removeprefix(indent_of(script, function))


def replacing(script: Script, node: Located, text: str) -> Splice:
    return Splice(*span(script, node), text)


def before(script: Script, node: Located, *lines: str) -> Splice:
    """Lines above the one on which the node starts, indented like it."""
    start = line_start(script, node.lineno)
    return Splice(start, start, "".join(f"{indent_of(script, node)}{line}\n" for line in lines))


def after(script: Script, node: ast.stmt, *lines: str) -> Splice:
    end = min(line_start(script, (node.end_lineno or 0) + 1) - 1, len(script.text))
    return Splice(end, end, "".join(f"\n{indent_of(script, node)}{line}" for line in lines))


def indenting(script: Script, statements: Sequence[ast.stmt], step: str) -> Iterator[Splice]:
    lines = script.text.split("\n")
    for line in range(statements[0].lineno, (statements[-1].end_lineno or 0) + 1):
        if lines[line - 1].strip():
            yield Splice(line_start(script, line), line_start(script, line), step)


def appending(script: Script, items: Sequence[Located], texts: Sequence[str]) -> Iterator[Splice]:
    """More items at the end of a list of arguments or parameters. If its bracket has a line to itself, so do they."""
    last = max(items, key=lambda each: span(script, each))
    end = span(script, last)[1]
    rest = re.match(r"[ \t]*(,?)[ \t]*(#[^\n]*)?(?=\n)", script.text[end:])
    if texts and rest:
        yield Splice(end, end, "" if rest[1] else ",")
        yield Splice(
            end + rest.end(), end + rest.end(), "".join(f"\n{indent_of(script, last)}{each}," for each in texts)
        )
    elif texts:
        is_long = (last.end_col_offset or 0) + len(", ".join(texts)) + 4 > WIDTH
        first = min(items, key=lambda each: span(script, each))
        separator = ",\n" + " " * first.col_offset if is_long else ", "
        yield Splice(end, end, separator + ", ".join(texts))


def with_keywords(script: Script, call: ast.Call, values: Mapping[str, str]) -> Iterator[Splice]:
    present = {each.arg: each.value for each in call.keywords}
    yield from (replacing(script, present[name], text) for name, text in values.items() if name in present)
    added = [f"{name}={text}" for name, text in values.items() if name not in present]
    yield from appending(script, [*call.args, *call.keywords], added)


def with_parameters(script: Script, kernel: Function, parameters: Sequence[str]) -> Iterator[Splice]:
    """After the others, where launches name them. They need defaults if any before them has one."""
    arguments = kernel.args
    texts = (
        [f"{each} = None" if ":" in each else f"{each}=None" for each in parameters]
        if arguments.defaults
        else parameters
    )
    return appending(script, [*arguments.args, *arguments.defaults], texts)


def with_heuristic(script: Script, kernel: Function, name: str, value: str) -> Iterator[Splice]:
    """A new constant of the kernel, which Triton computes from its `args` at every launch."""
    jit = next(each for each in kernel.decorator_list if last_name(getattr(each, "func", each)) == "jit")
    yield before(script, jit, f'@{module(script, "triton")}.heuristics({{"{name}": lambda args: {value}}})')
    yield from with_parameters(script, kernel, [f"{name}: {module(script, 'triton.language')}.constexpr"])


def module(script: Script, path: str) -> str:
    """The name under which the file imports it."""
    name = next((name for name, each in script.imports.items() if each == path), None)
    if name is None:
        raise Declined(f"the file does not import {path}")
    return name


def fresh(function: Function, name: str) -> str:
    taken = {each.id if isinstance(each, ast.Name) else getattr(each, "arg", "") for each in ast.walk(function)}
    if name in taken:
        raise Declined(f"`{name}` is taken")
    return name
