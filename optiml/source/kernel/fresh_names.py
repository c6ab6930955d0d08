"""New names that a reader would accept."""

import itertools
from collections.abc import Container, Sequence

LOCAL, FILE_LEVEL, NEW_VALUE = ("local", "inner", "other"), ("tuned", "other"), ("new", "next", "last")


def fresh(hint: str, taken: Container[str], words: Sequence[str] = LOCAL) -> str:
    """`hint`, or if that is taken, `hint` with one of the words after it. Numbers are the last resort."""
    endings = [f"_{word.upper() if hint.isupper() and len(hint) > 1 else word}" for word in words]
    stem = next((hint.removesuffix(each) for each in endings if hint.endswith(each)), hint)
    numbered = (f"{stem}_{count}" for count in itertools.count(2))
    return next(
        name for name in itertools.chain([hint], (stem + each for each in endings), numbered) if name not in taken
    )


def claim(hint: str, taken: set[str], words: Sequence[str] = LOCAL) -> str:
    """A fresh name, which is taken from now on."""
    name = fresh(hint, taken, words)
    taken.add(name)
    return name
