"""Forecasting candidates with no GPU."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack

from optiml.core.errors import InputError
from optiml.core.options import Args, TaskKeywords
from optiml.core.records import Prediction
from optiml.inputs.application.program import whole_program
from optiml.inputs.application.staging import apart_from_copies
from optiml.inputs.kernel.sources import SourceInput
from optiml.inputs.problem import read_candidate, read_problem
from optiml.runner.application.versions import predict_programs
from optiml.runner.predict import predict_candidates


def predict(
    original: SourceInput,
    candidates: SourceInput | Iterable[SourceInput],
    args: Args | Sequence[Args] | None = None,
    **task: Unpack[TaskKeywords],
) -> list[Prediction]:
    """Forecast each candidate's speedup over `original`, with a 90% interval. Nothing is checked, and no GPU is used.

    The card is `gpu=`, else the one present, else an H100. Raises InputError if a source does not compile.
    """
    if isinstance(candidates, str | os.PathLike):
        candidates = [candidates]
    if not isinstance(candidates, Iterable):
        raise InputError(f"candidates must be a list of sources or paths, not {type(candidates).__name__}.")
    with tempfile.TemporaryDirectory(prefix="optiml-") as folder:
        problem = read_problem(original, args, task, 0, Path(folder))
        problem, versions = apart_from_copies(problem, [read_candidate(each, task) for each in candidates])
        whole = whole_program(problem, prefers_launcher=True)
        return predict_programs(problem, whole, versions) if whole else predict_candidates(problem, versions)
