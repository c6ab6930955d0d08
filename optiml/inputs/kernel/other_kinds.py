"""Files that hold GPU code in a form that `optimize` does not read, and what to run for each."""

import ast
import re
import shlex

from optiml.core.errors import InputError
from optiml.source.saved_text import is_python

_GENERATE = "`optiml generate {} --model MODEL`"
_PORT = (
    "To have the same operation written in CUDA and optimized, put its PyTorch version in a problem file "
    f"(`class Model`, `get_inputs`) and run {_GENERATE.format('problem.py')}."
)
_ADVICE = {
    r"cupy|pycuda": "passes its CUDA source to CuPy or PyCUDA as a string. Save that string as kernel.cu, and run "
    "`optiml optimize kernel.cu --entry KERNEL`. The winner's launcher shows the grid and block to call it with.",
    r"numba": f"holds Numba kernels, and OptiML edits CUDA C++. {_PORT}",
}


def is_problem(text: str) -> bool:
    return all(re.search(rf"(?m)^{start}\b", text) for start in (r"class\s+Model", r"def\s+get_inputs"))


def is_triton(text: str, name: str) -> bool:
    """Python that imports Triton, or launches kernels as Triton does."""
    signs = r"(?m)^\s*(import|from)\s+triton\b|\w\[\(?grid\b.*\]\("
    is_other = "load_inline" in text or re.search(r"(?m)^\s*(import|from)\s+numba\b", text)
    return bool(not is_other and re.search(signs, text) and (is_python(name) or _is_python(text)))


def refuse_other_kinds(text: str, name: str) -> None:
    if "load_inline" in text or is_triton(text, name) or not _is_python(text):
        return
    for module, advice in _ADVICE.items():
        if re.search(rf"(?m)^\s*(import|from)\s+({module})\b", text):
            raise InputError(f"{name} {advice}")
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
