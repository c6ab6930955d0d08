"""The only reader of CUDA text.

`clang/` says what is declared, which branches are in force and what each name means. Syntax trees are built from the
tokens, by the parser that also reads the rewrites' snippets: libclang shows neither built-in template arguments nor
what stands inside a macro's expansion, and printed code must keep its author's spelling.
"""

from optiml.source.outline import Function, Parameter
from optiml.source.reader import Source, read

__all__ = ["Function", "Parameter", "Source", "read"]
