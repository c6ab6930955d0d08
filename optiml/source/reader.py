"""A CUDA file, read."""

import functools

from optiml.source.macros import preprocess
from optiml.source.outline import Function, outline
from optiml.source.tokens import tokenize


class Source:
    """Reading never fails: what cannot be understood is left out."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens, self.macros = preprocess(tokenize(text))
        self._outline = outline(text, self.tokens, self.macros)
        self.functions: tuple[Function, ...] = tuple(self._outline.functions)

    def struct_fields(self, name: str) -> tuple[str, ...] | None:
        """The names of a plain struct's data members, or None if the file defines no such struct."""
        members = self._outline.structs.get(name.split("::")[-1].removeprefix("struct ").strip())
        return None if members is None else tuple(member.name for member in members)

    def size_expressions(self, entry: str) -> tuple[str, ...]:
        return ()


@functools.lru_cache(maxsize=256)
def read(text: str) -> Source:
    return Source(text)
