"""Asking for a first kernel from a description, and reading it."""

import re

from optiml.core.records import Edit, Program, Terms
from optiml.llm.prompt_builder import MAX_ERROR_CHARACTERS, render
from optiml.llm.replies import BadReply, after_reasoning, read_reply
from optiml.llm.syntax import COMMENT_OR_STRING, TOKEN


def is_python_signature(signature: str) -> bool:
    return signature.startswith("def ")


def draft_prompt(
    description: str, signature: str, terms: Terms, is_measured: bool, ordinal: int, reply: str = "", fault: str = ""
) -> str:
    """Each ordinal has a strategy of its own. With a `fault`, it asks for the repair of `reply`."""
    language = "triton" if is_python_signature(signature) else "cuda"
    return render(
        f"{language}/draft",
        language,
        description=description.strip(),
        signature=signature,
        terms=terms,
        card=terms.card,
        evidence="measured" if is_measured else "predicted",
        ordinal=ordinal,
        reply=after_reasoning(reply).strip(),
        fault=fault[:MAX_ERROR_CHARACTERS],
    )


def read_draft(blank: Program, signature: str, reply: str) -> Edit:
    edit = read_reply(blank, reply)
    code = _spelling(edit.program.source)
    if f"{_spelling(signature)} {':' if is_python_signature(signature) else '{'}" not in code or (
        '"C"' in signature and '" C "' not in " ".join(TOKEN.findall(edit.program.source))
    ):
        raise BadReply(f"The file does not define `{signature}`. Use exactly that signature.", edit.title)
    return edit


def _spelling(text: str) -> str:
    """The tokens that decide a function's name and type."""
    code = COMMENT_OR_STRING.sub(" ", re.sub(r'extern\s*"C"|__restrict__', " ", text))
    return " ".join(TOKEN.findall(code))
