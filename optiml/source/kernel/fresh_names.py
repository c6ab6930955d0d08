import itertools
from collections.abc import Container


def fresh(hint: str, taken: Container[str]) -> str:
    """`hint`, or `hint_2`, `hint_3` and so on if it is taken."""
    candidates = itertools.chain([hint], (f"{hint}_{count}" for count in itertools.count(2)))
    return next(name for name in candidates if name not in taken)


def claim(hint: str, taken: set[str]) -> str:
    """A fresh name, which is taken from now on."""
    name = fresh(hint, taken)
    taken.add(name)
    return name
