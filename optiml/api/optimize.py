"""Beginning a run, and loading one."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, cast

from optiml.api.application import ApplicationResult, Commands, Settings, optimize_application
from optiml.api.folder import Folder
from optiml.api.limits import with_request
from optiml.api.program import optimize_source, resume_stored
from optiml.api.progress import watched
from optiml.api.result import Result
from optiml.core.application import is_application
from optiml.core.errors import InputError
from optiml.core.events import Limits
from optiml.core.journal import read_journal
from optiml.core.options import Args, TaskKeywords
from optiml.inputs.kernel.sources import SourceInput
from optiml.search import fold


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
    folder, commands = Folder(run_dir), Commands(build, run, test, kernels)
    if commands.are_for(kernel_src):
        settings = Settings(args, task, seed, device, price, learn)
        leg = functools.partial(optimize_application, folder, kernel_src, commands, settings, limits)
        return watched(leg, has_one_tree=False)
    call = folder.call_for(cast(SourceInput, kernel_src), args, task, seed, device, price, learn)
    return optimize_source(folder, call, limits)


def load(run_dir: str | os.PathLike[str]) -> Result:
    """The result of a stored run. It needs no compiler and no GPU."""
    if is_application(Path(run_dir).expanduser()):
        return ApplicationResult(Folder(run_dir))
    entries = read_journal(Path(run_dir).expanduser())
    if not entries:
        raise InputError(f"The run in {run_dir} ended before its search began, so it has no result.")
    folder = Folder(run_dir)
    return Result(
        fold.replay(entries), Path(run_dir), functools.partial(resume_stored, folder), folder.path, is_loaded=True
    )
