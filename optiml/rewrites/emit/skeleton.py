"""C++ skeletons in files of their own, filled in with syntax trees."""

import functools
import textwrap
from pathlib import Path

import jinja2

from optiml.source.kernel.poly import Poly
from optiml.source.printer import show, show_body, show_operand, show_type
from optiml.source.syntax import Expr, Stmt, Type


def _text(value: object) -> object:
    if isinstance(value, Poly | Expr):
        return show_operand(value.expr() if isinstance(value, Poly) else value)
    if isinstance(value, Stmt) or (isinstance(value, tuple) and all(isinstance(item, Stmt) for item in value)):
        return show_body(value if isinstance(value, tuple) else (value,)).replace("\n", "\n\0")
    return show_type(value) if isinstance(value, Type) else value


@functools.cache
def _template(path: Path) -> jinja2.Template:
    environment = jinja2.Environment(
        finalize=_text, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["bare"] = lambda value: show(value.expr() if isinstance(value, Poly) else value)
    return environment.from_string(path.read_text())


def skeleton(name: str, /, **values: object) -> str:
    """The one of that name in any package's skeletons/, filled in."""
    return render(_paths()[f"{name}.cu.jinja"], **values)


@functools.cache
def _paths() -> dict[str, Path]:
    return {path.name: path for path in Path(__file__).parents[1].rglob("*.cu.jinja")}


def render(path: Path, **values: object) -> str:
    """Fill in a Jinja skeleton that is indented by fours.

    An expression or a form is printed as an operand, in parentheses if it needs them (`{{ e | bare }}` has none).
    Statements take the indentation of their placeholder, and a line that holds only an empty body is dropped.
    """
    lines: list[str] = []
    outer = ""
    for line in _template(path).render(**values).split("\n"):
        if line.lstrip().startswith("\0"):
            lines.append(textwrap.indent(line.lstrip()[1:], outer))
        elif line.strip() or not line:
            outer = line[: len(line) - len(line.lstrip())]
            lines.append(line)
    return "\n".join(lines).strip("\n")
