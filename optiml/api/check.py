"""Testing one candidate."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from optiml.core.options import Args, TaskKeywords
from optiml.core.records import Verdict
from optiml.inputs.application.program import whole_program
from optiml.inputs.application.staging import apart_from_copies
from optiml.inputs.kernel.sources import SourceInput
from optiml.inputs.problem import read_candidate, read_problem
from optiml.runner.application.versions import check_program
from optiml.runner.check import check_candidate


def check(
    original: SourceInput,
    candidate: SourceInput,
    args: Args | Sequence[Args] | None = None,
    *,
    device: str = "auto",
    seed: int = 0,
    **task: Unpack[TaskKeywords],
) -> Verdict:
    """Test whether `candidate` does what `original` does. Raises InputError if the original or `args` is at fault."""
    with tempfile.TemporaryDirectory(prefix="optiml-") as folder:
        problem = read_problem(original, args, task, seed, Path(folder))
        problem, (version,) = apart_from_copies(problem, [read_candidate(candidate, task)])
        if whole := whole_program(problem, prefers_launcher=True):
            return check_program(problem, whole, version, device)
        return check_candidate(problem, *version, device)
