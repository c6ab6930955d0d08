"""The only reader of CUDA text.

`clang/` says what is declared, which branches are in force and what each name means. Syntax trees are built from the
tokens, by the parser that also reads the rewrites' snippets and the wrappers of extensions.
"""

from optiml.source.outline import Function, Parameter
from optiml.source.reader import Source, read

__all__ = ["Function", "Parameter", "Source", "read"]
