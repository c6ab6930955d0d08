"""CUDA in the strings of CuPy and PyCUDA. It is optimized as a bare kernel, whose launcher then becomes Python."""

from optiml.inputs.raw_kernels.form import reduce
from optiml.inputs.raw_kernels.python_launcher import objection

__all__ = ["objection", "reduce"]
