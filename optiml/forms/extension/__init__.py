"""PyTorch extensions, as .cu files or as `load_inline` strings. The search never sees PyTorch's headers."""

from optiml.forms.extension.comparing import counterpart
from optiml.forms.extension.reducing import is_extension, reduce

__all__ = ["counterpart", "is_extension", "reduce"]
