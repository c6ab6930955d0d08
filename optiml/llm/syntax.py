"""What a prompt and the reader of replies need to know of each language's text."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from optiml.source.limits import require_nesting

TOKEN = re.compile(r"\w+|\S")
COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|("(?:\\.|[^"\\\n])*"?)', re.DOTALL)
_PYTHON_COMMENT_OR_STRING = re.compile(r'#[^\n]*|("(?:\\.|[^"\\\n])*"?)')


@dataclass(frozen=True)
class Syntax:
    title: str
    fence: str  # the tag of its code blocks
    kernel_mark: str
    code: Callable[[str], list[str]]  # what is left of a text without its comments and spacing
    require_readable: Callable[[str, str], None] = lambda text, name: None  # or InputError


def tokens_of(text: str) -> list[str]:
    return TOKEN.findall(COMMENT_OR_STRING.sub(lambda found: found[1] or " ", text))


def _python_lines(text: str) -> list[str]:
    """Indentation counts, and `//` divides."""
    lines = _PYTHON_COMMENT_OR_STRING.sub(lambda found: found[1] or "", text).split("\n")
    return [line.rstrip() for line in lines if line.strip()]


SYNTAXES = {
    "cuda": Syntax("CUDA", "cuda", "__global__", tokens_of, require_nesting),
    "triton": Syntax("Triton", "python", "triton.jit", _python_lines),
}
