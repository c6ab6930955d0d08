"""From a brief to a prompt. The words are in prompts/."""

import difflib
import re
from pathlib import PurePosixPath

from optiml.core.records import Brief, Program
from optiml.core.templates import templates
from optiml.llm.syntax import SYNTAXES

MAX_ERROR_CHARACTERS = 2000  # a compiler's first errors cause the rest
_CONTEXT_LINES = 3


def prompt(brief: Brief) -> str:
    return render(
        "edit",
        brief.program.language,
        **vars(brief) | {"error": brief.error[:MAX_ERROR_CHARACTERS].strip()},
        card=brief.terms.card,
        quote=lambda hot: _quote(brief.program, hot.file, hot.line),
        compact=_compact,
        cited=_cited(brief.broken.program, brief.error[:MAX_ERROR_CHARACTERS]) if brief.broken else {},
        replaced=_replaced(brief.program, brief.broken.program) if brief.broken and brief.ran else "",
    )


def render(template: str, language: str = "cuda", **values: object) -> str:
    """The card, the rules and the knobs are worded in the language's own folder of prompts/."""
    values |= {"language": language, "fence": SYNTAXES[language].fence, "language_title": SYNTAXES[language].title}
    return templates("optiml.llm", "prompts").get_template(f"{template}.md.jinja").render(values).replace("\r\n", "\n")


def _compact(text: str) -> str:
    """Code that the entry point does not reach leaves empty lines behind."""
    return re.sub(r"\n\s*\n", "\n\n", text).strip()


def _cited(program: Program, error: str) -> dict[str, str]:
    """The lines that an error names, since a listing has no line numbers."""
    places = re.finditer(r"([\w./-]+):(\d+)", error)
    return {place[0]: text for place in places if (text := _quote(program, place[1], int(place[2])))}


def _replaced(working: Program, attempt: Program) -> str:
    """The passages of the working program that the attempt no longer has as they were."""
    passages = []
    for name, text in working.files.items():
        old, new = _compact(text).splitlines(), _compact(attempt.files.get(name, "")).splitlines()
        groups = difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(_CONTEXT_LINES)
        passages += ["\n".join(old[group[0][1] : group[-1][2]]) for group in groups]
    return "\n[...]\n".join(passages)


def _quote(program: Program, file: str, line: int) -> str:
    """The text of a line, or nothing if it is not in the program. Tools spell paths in their own ways."""
    by_name = (text for name, text in program.files.items() if PurePosixPath(name).name == PurePosixPath(file).name)
    lines = (program.files.get(file) or next(by_name, "")).split("\n")
    return lines[line - 1].strip() if 0 < line <= len(lines) else ""
