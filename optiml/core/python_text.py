"""Python source that is read, and not run."""

import ast

from optiml.core.errors import InputError


def parse_python(text: str, name: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{name} is not valid Python: {error}.") from None


def span_in(text: str, node: ast.expr | ast.stmt | ast.keyword | ast.arg) -> tuple[int, int]:
    """In characters. The node's own columns count bytes."""
    lines = text.split("\n")

    def offset(line: int, column: int) -> int:
        return sum(len(each) + 1 for each in lines[: line - 1]) + len(lines[line - 1].encode()[:column].decode())

    return offset(node.lineno, node.col_offset), offset(node.end_lineno or 1, node.end_col_offset or 0)
