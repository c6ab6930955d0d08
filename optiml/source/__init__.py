"""The only reader of CUDA text: its declarations, its macros, the syntax of its functions, and edits by span."""

from optiml.source.outline import Function, Parameter
from optiml.source.reader import Source, read

__all__ = ["Function", "Parameter", "Source", "read"]
