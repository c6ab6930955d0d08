"""Writing whole functions into the file, and taking them out."""

import re
import textwrap
from collections.abc import Iterable, Mapping

from optiml.source.edits import Span, Splice, above_comments, deletion, margin
from optiml.source.kernel import Kernel
from optiml.source.outline import Function
from optiml.source.printer import WIDTH, reindent, show_body, show_type
from optiml.source.reader import Source
from optiml.source.syntax import Body, Type


def comment(note: str) -> str:
    return "".join(f"// {line}\n" for line in textwrap.wrap(note, 112))


def wrapped_list(listed: str, column: int) -> str:
    """A list in parentheses over several lines, each of which starts at `column`."""
    unbroken = re.sub(r"(?<!,) ", "\0", listed)
    return (
        ("\n" + " " * column).join(textwrap.wrap(unbroken, WIDTH - column, break_long_words=False)).replace("\0", " ")
    )


def braced(kernel: Kernel, body: Body | str) -> str:
    indent = kernel.source.indent
    text = reindent(body.strip("\n"), indent, 1) if isinstance(body, str) else show_body(body, indent, 1)
    outer = margin(kernel.source.text, kernel.function.span[0])
    return "{\n" + textwrap.indent(text + "\n}", outer)


def parameter_list(parameters: Mapping[str, Type]) -> list[str]:
    return [f"{show_type(type)} {name}" for name, type in parameters.items()]


def definition(head: str, parameters: Iterable[str], body: str) -> str:
    """`head` ends with the function's name."""
    column = len(head.rpartition("\n")[2]) + 1
    return f"{head}{wrapped_list('(' + ', '.join(parameters) + ')', column)} {body}"


def ahead_of(source: Source, span: Span, *definitions: str) -> Splice:
    """Above a function and its comments."""
    top = above_comments(source.text, span[0])
    return Splice((top, top), "".join(f"{each}\n\n" for each in definitions if each))


def removal(source: Source, function: Function) -> Splice:
    """With its comments and the blank line below."""
    text = source.text
    start, end = deletion(text, (above_comments(text, function.span[0]), function.span[1])).span
    return Splice((start, end + 1 if text[end : end + 1] == "\n" and text[:start].endswith("\n\n") else end), "")
