"""How much source is read. Anything past these limits is refused before it costs time."""

import re

from optiml.core.errors import InputError

MOST_BYTES = 5_000_000  # of a file and its headers together
MOST_NESTING = 100  # of brackets, and of macros inside macros
MOST_EXPANSION = 200_000  # tokens that one use of a macro gives, summed over the macros inside it

_BRACKETS = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])'|([(\[{])|([)\]}])""", re.DOTALL
)


def require_size(size: int, what: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{what} has {size / 1e6:.1f} MB, and the limit is {MOST_BYTES / 1e6:g} MB. "
            "Give a file with only the kernels to optimize, and pass large tables as arguments."
        )


def require_nesting(text: str, name: str) -> None:
    depth = 0
    for found in _BRACKETS.finditer(text):
        depth = max(0, depth + bool(found[1]) - bool(found[2]))
        if depth > MOST_NESTING:
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(
                f"Brackets are nested more than {MOST_NESTING} deep on line {line} of {name}. "
                "Close those that are left open, or split the code into functions."
            )
