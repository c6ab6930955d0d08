"""Changing a text by replacing spans of it, so that all else stays as its author wrote it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

Span = tuple[int, int]  # offsets of characters; the end is excluded


@dataclass(frozen=True)
class Splice:
    span: Span
    text: str


def splice(text: str, splices: Iterable[Splice]) -> str:
    """Apply the splices, which must not overlap. Equal ones count once, and new lines end as the text's do."""
    newline = "\r\n" if "\r\n" in text else "\n"
    pieces, position = [], 0
    for edit in sorted(dict.fromkeys(splices), key=lambda edit: edit.span):
        start, end = edit.span
        if start < position:
            raise ValueError(f"two edits overlap at offset {start}")
        pieces += [text[position:start], edit.text.replace("\r\n", "\n").replace("\n", newline)]
        position = end
    return "".join(pieces) + text[position:]


def line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def margin(text: str, position: int) -> str:
    """The white space that starts the line of `position`."""
    line = text[line_start(text, position) : position]
    return line[: len(line) - len(line.lstrip())]


def above_comments(text: str, position: int) -> int:
    """The start of the comment lines that stand directly above `position`."""
    start = line_start(text, position)
    if text[start:position].strip():
        return position
    block = re.search(
        r"(?:^[ \t]*(?://[^\n]*|/\*(?:(?!\*/).)*\*/[ \t\r]*)\n)+\Z", text[:start], re.MULTILINE | re.DOTALL
    )
    return block.start() if block else start


def deletion(text: str, span: Span) -> Splice:
    """Remove the span, and its line too if nothing but a comment is left on it."""
    start, end = span
    first, last = line_start(text, start), text.find("\n", end)
    rest = text[end:last].strip()
    if last >= 0 and not text[first:start].strip() and (not rest or rest.startswith("//")):
        return Splice((first, last + 1), "")
    return Splice((start, end + (text[end : end + 1] == " ")), "")
