"""How much source is read. Anything past these limits is refused before it costs time."""

import re
from collections.abc import Iterable

from optiml.core.errors import InputError
from optiml.source.directives import directives
from optiml.source.tokens import tokenize

MOST_BYTES = 5_000_000  # of a file and its headers together
MOST_NESTING = 100  # of brackets
MOST_EXPANSION = 200_000  # tokens that one macro gives, with the macros inside it

_DEFINITION = re.compile(r"(?m)^[ \t]*#[ \t]*define\b(?:\\\r?\n|.)*")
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


def require_expansion(texts: Iterable[str]) -> None:
    """Macros that double one another would keep a compiler busy for ever."""
    lines = "\n".join(line for text in texts for line in _DEFINITION.findall(text))
    bodies = {each.macro: [word.text for word in each.body] for each in directives(tokenize(lines)) if each.macro}
    sizes: dict[str, int] = {}
    for name in bodies:
        path = [name]
        while path:
            sizes.setdefault(path[-1], 1)  # within itself, a macro is one token
            if inner := next((word for word in bodies[path[-1]] if word in bodies and word not in sizes), None):
                path.append(inner)
            else:
                sizes[path[-1]] = sum(sizes.get(word, 1) for word in bodies[path[-1]])
                path.pop()
        if sizes[name] > max(MOST_EXPANSION, len(bodies[name])):
            raise InputError(f"The macro `{name}` expands to more than {MOST_EXPANSION:,} tokens, which is the limit.")
