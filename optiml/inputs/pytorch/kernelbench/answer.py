"""The winner as a `ModelNew` file, and that file's time beside eager PyTorch and torch.compile."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

from optiml.core.events import Started
from optiml.core.formulas import names_in, with_python_logic
from optiml.core.records import Program
from optiml.core.run_files import write_run_file
from optiml.inputs.pytorch.kernelbench.bench import ENTRY, Bench, render
from optiml.toolchain.native import environment_without_secrets

FILE = "model_new.py"
FORMAT = 1
_TIMING_SECONDS = 900
# The kernels were tested without PyTorch's definitions, which switch off the operators of half and bfloat16.
_FLAGS = ["-O3", *(f"-U__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS"))]
_FLAGS += ["-U__CUDA_NO_BFLOAT16_CONVERSIONS__"]


def write_answer(bench: Bench, source: str, started: Started, folder: Path) -> list[str]:
    """Returns notes for the user."""
    path, flags = folder / FILE, list(started.program.flags)
    if re.search(r"wgmma|setmaxnreg", source):
        flags.append("-gencode=arch=compute_90a,code=sm_90a")
    write_run_file(folder, path, model_new(bench, source, flags, started.terms.assume).encode())
    times, notes = _timed(path) if started.evidence == "measured" else ({}, ["Without a GPU, ModelNew was not run."])
    record = {"format": FORMAT, "milliseconds": times, "notes": notes}
    write_run_file(folder, path.with_suffix(".json"), json.dumps(record).encode())
    return [f"ModelNew is in {path}.", *notes]


def model_new(bench: Bench, source: str, flags: list[str], conditions: tuple[str, ...]) -> str:
    """The kernels are compiled apart from PyTorch's headers, as they were when they were tested."""
    scalars = [*((each.c_type, each.name) for each in bench.numbers), *(("int", name) for name in bench.sizes)]
    declared = [*(f"void* {each.name}" for each in bench.tensors), *(f"{type} {name}" for type, name in scalars)]
    declaration = f"const char* call_forward({', '.join(declared)}, void* stream)"
    casts = [*(f"({each.c_type}){each.name}" for each in bench.tensors), *(name for _, name in scalars)]
    body = [f"{ENTRY}({', '.join(casts)}, (cudaStream_t)stream);", "cudaError_t error = cudaGetLastError();"]
    body += ["return error ? cudaGetErrorString(error) : nullptr;"]
    cuda = f"\n{source.strip()}\n\n{declaration} {{\n" + "".join(f"    {line}\n" for line in body) + "}\n"
    tensors = [each.name for each in bench.tensors]
    inputs = {each.place: each.name for each in bench.tensors if each.role == "input"}
    inputs |= {each.place: each.name for each in bench.numbers}
    given = [each for each in bench.tensors if each.role != "output"]
    trivial = {f"{size} >= 1" for size in bench.sizes}
    return render(
        "model_new.py.jinja",
        bench=bench,
        name=f"model_new_{Program({'': cuda}, '', ENTRY, tuple(flags)).digest}",
        cuda=_literal(cuda),
        flags=json.dumps([*_FLAGS, *flags]),
        declaration=f"#include <torch/extension.h>\n\n{declaration}",
        python_parameters=", ".join(
            [*(f"torch::Tensor {name}" for name in tensors), *map(" ".join, scalars), "uintptr_t stream"]
        ),
        python_arguments=", ".join([*(f"{n}.data_ptr()" for n in tensors), *(n for _, n in scalars), "(void*)stream"]),
        inputs=[inputs[at] for at in range(len(inputs))],
        axes={size: next((t.name, t.shape.index(size)) for t in given if size in t.shape) for size in bench.sizes},
        conditions=[_in_python(each, bench) for each in conditions if each not in trivial],
    )


def _timed(path: Path) -> tuple[dict[str, float], list[str]]:
    """Its milliseconds beside PyTorch's, and notes. In a process of its own, since a model wrote the code."""
    command = [sys.executable, "-m", "optiml.inputs.pytorch.kernelbench.timing", str(path)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment_without_secrets(), timeout=_TIMING_SECONDS
        )
    except subprocess.TimeoutExpired:
        return {}, [f"ModelNew was not timed: that took more than {_TIMING_SECONDS} s."]
    if done.returncode:
        cause = done.stderr.strip().splitlines()[-1:] or [f"status {done.returncode}"]
        return {}, [f"ModelNew was not timed: {cause[0][:400]}"]
    report = json.loads(done.stdout.splitlines()[-1])
    times = ", ".join(f"{name} {value:.4g} ms" for name, value in report["milliseconds"].items())
    return report["milliseconds"], [f"Measured on an {report['card']}: {times}.", *report["notes"]]


def _literal(text: str) -> str:
    raw = f'r"""{text}"""'
    return raw if '"""' not in text and ast.literal_eval(raw) == text else repr(text)


def _in_python(condition: str, bench: Bench) -> str:
    spelled = with_python_logic(condition)
    has_floats = any(each.c_type == "float" and each.name in names_in(condition) for each in bench.numbers)
    return spelled if has_floats or "." in spelled else re.sub(r"(?<!/)/(?!/)", "//", spelled)
