"""The public functions. They check their arguments and hand over to the runner."""

import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from optiml.errors import InputError
from optiml.events import Limits
from optiml.journal import read_journal
from optiml.records import Progress, Verdict
from optiml.result import Result
from optiml.search.state import Search
from optiml.task.options import Args, TaskKeywords, read_options
from optiml.task.reading import SourceInput, read_files

BEST = "best.cu"
DEFAULT_SECONDS = 60.0  # when no limit is given and there is no model
DEFAULT_CANDIDATES = 100  # when a model is used and nothing but dollars is limited


def optimize(
    kernel_src: SourceInput,
    args: Args | Sequence[Args] | None = None,
    *,
    model: str | None = None,
    price: tuple[float, float] | None = None,
    rewrites: bool = True,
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
    such workloads; what it leaves out is inferred. `model` names a model at an OpenAI-compatible server, and `price`
    is its dollars per million input and output tokens; without a model, nothing is sent anywhere, and with
    `rewrites=False` the model alone proposes edits. The first limit
    reached ends the search. An existing `run_dir` resumes. docs/api.md lists the task keywords.
    """
    limits = Limits(candidates, gpu_runs, seconds, dollars, model, rewrites)
    return watched_optimize(kernel_src, args, limits, price, device, run_dir, seed, task, lambda progress: None)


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
    from optiml.runner.prepare import Problem
    from optiml.runner.run import check_candidate

    with tempfile.TemporaryDirectory(prefix="optiml-") as folder:
        problem = Problem(*read_files(original), args, read_options(task), _checked_seed(seed), Path(folder))
        return check_candidate(problem, *read_files(candidate), device)


def load(run_dir: str | os.PathLike[str]) -> Result:
    """The result of a stored run. It needs no compiler and no GPU."""
    entries = read_journal(Path(run_dir))
    if not entries:
        raise InputError(f"The run in {run_dir} ended before its search began, so it has no result.")
    return Result(Search.replay(entries), Path(run_dir))


def watched_optimize(
    kernel_src: SourceInput,
    args: Args | Sequence[Args] | None,
    limits: Limits,
    price: tuple[float, float] | None,
    device: str,
    run_dir: str | os.PathLike[str] | None,
    seed: int,
    task: Mapping[str, Any],
    watch: Callable[[Progress], None],
) -> Result:
    from optiml.llm import Client
    from optiml.runner.prepare import Problem
    from optiml.runner.run import search_in

    limits = _checked_limits(limits, price)
    client = None if limits.model is None else Client(limits.model, price)
    with tempfile.TemporaryDirectory(prefix="optiml-") as scratch:
        folder = Path(scratch if run_dir is None else run_dir).expanduser().absolute()
        problem = Problem(*read_files(kernel_src), args, read_options(task), _checked_seed(seed), folder / "arrays")
        if problem.main == BEST and Path(kernel_src).expanduser().resolve().parent == folder.resolve():
            raise InputError(f"The winner would overwrite {kernel_src}. Use another run_dir.")
        result = Result(search_in(folder, problem, device, limits, client, watch), None if run_dir is None else folder)
        _write_winner(result, folder)
    return result


def _write_winner(result: Result, folder: Path) -> None:
    """An edit may lie in a header, so a program of several files is also written out whole."""
    whole = {f"best/{name}": text for name, text in result.files.items() if len(result.files) > 1}
    for name, text in {BEST: result.source, **whole}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _checked_limits(limits: Limits, price: tuple[float, float] | None) -> Limits:
    given: dict[str, Any] = {}
    for name, kind in (("candidates", int), ("gpu_runs", int), ("seconds", float), ("dollars", float)):
        value = getattr(limits, name)
        if value is None:
            continue
        if (
            isinstance(value, str | bool)
            or not hasattr(value, "real")
            or not 0 <= value < math.inf
            or value != kind(value)
        ):
            raise InputError(f"{name}={value!r} is no limit. Give a {'whole ' * (kind is int)}number, zero or more.")
        given[name] = kind(value)
    if limits.model is not None and "dollars" in given and price is None:
        raise InputError("dollars= needs the model's price: pass price=(input, output), in dollars per million tokens.")
    if limits.model is None and not limits.rewrites:
        raise InputError("With rewrites=False and no model, nothing could propose an edit. Pass model=.")
    if not given.keys() - {"dollars"}:
        given |= {"seconds": DEFAULT_SECONDS} if limits.model is None else {"candidates": DEFAULT_CANDIDATES}
    return Limits(**given, model=limits.model, rewrites=bool(limits.rewrites))


def _checked_seed(seed: int) -> int:
    if not hasattr(seed, "__index__") or seed < 0:
        raise InputError(f"seed={seed!r} must be a whole number, zero or more.")
    return int(seed)
