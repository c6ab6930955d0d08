"""Beginning a run, and loading one."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, cast

from optiml.api.application import ApplicationResult, begin_application
from optiml.api.folder import Folder
from optiml.api.limits import with_request
from optiml.api.program import optimize_source, resume_stored, stored_search
from optiml.api.result import Result
from optiml.core.application import DATABASE, is_application
from optiml.core.errors import InputError
from optiml.core.events import Limits
from optiml.core.options import Args, TaskKeywords, read_options
from optiml.inputs.application.project import read_project
from optiml.inputs.kernel.sources import SourceInput
from optiml.inputs.problem import Problem, checked_seed
from optiml.runner.stored import ARRAYS, Call

_FOR_ONE_SOURCE = ("entry", "grid", "block", "shared_bytes", "tests", "reference")


def optimize(
    kernel_src: SourceInput | Sequence[SourceInput],
    args: Args | Sequence[Args] | None = None,
    *,
    build: str | None = None,
    run: str | Sequence[str] | None = None,
    test: str | None = None,
    kernels: str | Sequence[str] | None = None,
    model: str | Sequence[str] | None = None,
    price: tuple[float, float] | None = None,
    max_tokens: int | None = None,
    reasoning_effort: str | None = None,
    request_fields: Mapping[str, Any] | None = None,
    prompts: int = 3,
    judge: bool = False,
    rewrites: bool = True,
    skip: bool = True,
    learn: bool = True,
    device: str = "auto",
    candidates: int | None = None,
    gpu_runs: int | None = None,
    seconds: float | None = None,
    dollars: float | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    seed: int = 0,
    **task: Unpack[TaskKeywords],
) -> Result:
    """Search for a faster version of a CUDA source that does the same thing.

    `kernel_src` is source text or a path. `args` maps parameter names to scalars, arrays or tensors, or is a list of
    such workloads; what it leaves out is inferred. `model` names a model at an OpenAI-compatible server, or a list
    of them, or is "ask" to leave the prompts in `run_dir` for you to answer; without one, nothing is sent anywhere.
    An application is its folder with the commands `build` and `run`, or a list of its sources.
    The first limit reached ends the search. An existing `run_dir` resumes. docs/api.md lists all keywords.
    """
    models: Any = model  # checked with the limits
    limits = Limits(candidates, gpu_runs, seconds, dollars, models, rewrites, prompts=prompts, judge=judge, skip=skip)
    limits = with_request(limits, max_tokens, reasoning_effort, request_fields)
    folder, commands = Folder(run_dir), (build, run, test, kernels)
    if all(each is None for each in commands) and not is_project(kernel_src):
        problem = folder.problem_for(cast(SourceInput, kernel_src), args, task, seed)
        return optimize_source(folder, Call(problem, device, price, bool(learn)), limits)
    options = read_options(task)
    if name := next((name for name in _FOR_ONE_SOURCE if getattr(options, name)), None):
        raise InputError(
            f"{name}= describes one launcher, and an application's kernels get their launches from the program. "
            "Leave it out: the program's own arguments set the sizes, and kernels= chooses among the kernels."
        )
    project = read_project(kernel_src, options, *commands)
    problem = Problem({}, "", args, options, checked_seed(seed), folder.path / ARRAYS)
    return begin_application(folder, project, Call(problem, device, price, bool(learn)), limits)


def is_project(source: object) -> bool:
    """Several sources, a folder or a compilation database, and not one source as text or a path."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, list | tuple)
    return os.path.isdir(os.path.expanduser(source)) or os.path.basename(source) == DATABASE  # noqa: PTH111, PTH112, PTH119


def load(run_dir: str | os.PathLike[str]) -> Result:
    """The result of a stored run. It needs no compiler and no GPU."""
    folder = Folder(run_dir)
    if is_application(folder.path):
        return ApplicationResult(folder)
    go_on = functools.partial(resume_stored, folder)
    return Result(stored_search(Path(run_dir).expanduser()), Path(run_dir), go_on, folder.path, is_loaded=True)
