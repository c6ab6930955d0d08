"""From a brief to a prompt. The words are in prompts/."""

import functools
from pathlib import Path, PurePosixPath

import jinja2

from optiml.core.records import Brief, HotLine, Program

MAX_ERROR_CHARACTERS = 4000  # a compiler's first errors cause the rest


def prompt(brief: Brief) -> str:
    return render(
        "edit",
        **vars(brief) | {"error": brief.error[:MAX_ERROR_CHARACTERS].strip()},
        card=brief.terms.card,
        quote=functools.partial(_quote, brief.program),
    )


def render(template: str, **values: object) -> str:
    return _templates().get_template(f"{template}.md.jinja").render(values).replace("\r\n", "\n")


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("prompts"))
    return jinja2.Environment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _quote(program: Program, hot: HotLine) -> str:
    """The text of a hot line, or nothing if it is not in the program. Tools spell paths in their own ways."""
    by_name = (text for name, text in program.files.items() if PurePosixPath(name).name == PurePosixPath(hot.file).name)
    lines = (program.files.get(hot.file) or next(by_name, "")).split("\n")
    return lines[hot.line - 1].strip() if 0 < hot.line <= len(lines) else ""
