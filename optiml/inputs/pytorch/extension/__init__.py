"""PyTorch extensions, as .cu files or as `load_inline` strings. The search never sees PyTorch's headers."""

from optiml.inputs.pytorch.extension.other_version import counterpart
from optiml.inputs.pytorch.extension.to_problem import is_extension, reduce

__all__ = ["counterpart", "is_extension", "reduce"]
