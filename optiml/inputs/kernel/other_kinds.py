"""Files that hold GPU code in a form that `optimize` does not read, and what to run for each."""

import ast
import re
import shlex

from optiml.core.errors import InputError
from optiml.source.saved_text import is_python

_GENERATE = "`optiml generate {} --model MODEL`"
_NUMBA = r"(?m)^\s*(import|from)\s+numba\b"
_PORT = (
    "To have the same operation written in CUDA and optimized, put its PyTorch version in a problem file "
    f"(`class Model`, `get_inputs`) and run {_GENERATE.format('problem.py')}."
)


def is_problem(text: str) -> bool:
    return all(re.search(rf"(?m)^{start}\b", text) for start in (r"class\s+Model", r"def\s+get_inputs"))


def has_raw_kernels(text: str) -> bool:
    imports = re.search(r"(?m)^\s*(import|from)\s+(cupy|pycuda)\b", text)
    return bool(imports and "load_inline" not in text and "triton.jit" not in text)


def is_triton(text: str, name: str) -> bool:
    """Python that imports Triton, or launches kernels as Triton does."""
    signs = r"(?m)^\s*(import|from)\s+triton\b|\w\[\(?grid\b.*\]\("
    is_other = "load_inline" in text or has_raw_kernels(text) or re.search(_NUMBA, text)
    return bool(not is_other and re.search(signs, text) and (is_python(name) or _is_python(text)))


def refuse_other_kinds(text: str, name: str) -> None:
    if "load_inline" in text or is_triton(text, name) or has_raw_kernels(text) or not _is_python(text):
        return
    if re.search(_NUMBA, text):
        raise InputError(f"{name} holds Numba kernels, and OptiML edits CUDA C++ and Triton. {_PORT}")
    if is_problem(text):
        file = shlex.quote(name) if name.endswith(".py") else "problem.py"
        raise InputError(
            f"{name} is a PyTorch problem file, with no kernel yet. To have one written and optimized, "
            f"run {_GENERATE.format(file)}; with `--model ask` you answer the prompts yourself."
        )


def _is_python(text: str) -> bool:
    try:
        return "import" in text and bool(ast.parse(text))
    except (SyntaxError, RecursionError):
        return False
