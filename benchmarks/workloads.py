"""How each benchmark kernel is called: its scalars, and what its comments state."""

import json
from pathlib import Path

import numpy as np

from optiml.core.options import read_options
from optiml.inputs.kernel.sources import read_sources
from optiml.inputs.problem import Problem
from optiml.runner.prepare import prepare
from optiml.verify.examiner import Examiner
from optiml.workers.machine import Machine

HERE = Path(__file__).parent
SUITE, HARD, UNSEEN = HERE / "suite", HERE / "suite" / "hard", HERE / "unseen"
BLIND, RESULTS = HERE / "blind", HERE / "results"
KEYWORDS = {
    "causal_attention": {"assume": "dim <= 128"},
    "int4_gemm": {"assume": "K % 128 == 0"},
    "sort": {"scratch": "scratch", "extents": {"scratch": "2 * n + 65536"}},
    "topk": {"assume": ["k <= 64", "k <= cols"]},
    "fft": {"assume": ["n & (n - 1) == 0", "n >= 2"]},
}


def scalars(folder: Path) -> dict[str, dict]:
    return json.loads((folder / "scalars.json").read_text())


def tuned_file(folder: Path, name: str) -> Path:
    """The one-shot file, or where the checker refuses that, its mended copy."""
    mended = folder / "mended" / f"{name}.cu"
    return mended if mended.exists() else folder / "oneshot" / f"{name}.cu"


def arguments(folder: Path, name: str, *, small: bool = False) -> dict:
    """Scalars alone, except for the one kernel whose index arrays cannot be inferred."""
    given = scalars(folder)[name]
    if name != "spmv_csr":
        return given
    random, rows = np.random.default_rng(0), 301 if small else given["rows"]
    row_ptr = np.concatenate([[0], random.integers(0, 129, rows).cumsum()]).astype(np.int32)
    col = random.integers(0, rows, row_ptr[-1], dtype=np.int32)
    val, x = (random.standard_normal(count, dtype=np.float32) for count in (row_ptr[-1], rows))
    return {"row_ptr": row_ptr, "col": col, "val": val, "x": x, "rows": rows}


def problem_for(folder: Path, name: str, args: dict) -> Problem:
    """For benchmarks of OptiML's parts."""
    options = read_options(KEYWORDS.get(name, {}))
    sources = read_sources(folder / f"{name}.cu")
    return Problem(sources.files, sources.main, args, options, 0, RESULTS / "arrays")


def examiner_for(folder: Path, name: str, machine: Machine) -> Examiner:
    return prepare(problem_for(folder, name, arguments(folder, name, small=not machine.workers.place.is_gpu)), machine)
