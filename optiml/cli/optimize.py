"""`optiml optimize`."""

import itertools
from pathlib import Path
from typing import Annotated, Any

import typer

from optiml.api.limits import checked_limits
from optiml.api.optimize import Folder
from optiml.api.result import Result
from optiml.cli.batch import print_outcomes, search_each
from optiml.cli.options import Device, Seed, TaskOptions, numbers, option, with_task_options
from optiml.cli.output import Json, clear_errors, exit_with, live_progress
from optiml.core.events import Limits

Out = Annotated[Path | None, typer.Option("--out", help="The run's folder; an existing run resumes.")]
Price = Annotated[str | None, option("The model's dollars per million tokens.", "IN,OUT", "Model")]
Candidates = Annotated[int | None, option("Programs to try.", panel="Limits")]
GpuRuns = Annotated[int | None, option("Timings and profiles.", panel="Limits")]
Seconds = Annotated[float | None, option("Wall time; 60 if there is no model and no limit.", panel="Limits")]
Dollars = Annotated[float | None, option("The most to spend on the model.", panel="Limits")]


@with_task_options
def optimize(
    task: TaskOptions,
    files: Annotated[list[Path], typer.Argument(help="CUDA sources. Several share the limits and the options.")],
    run_dir: Out = None,
    model: Annotated[
        str | None, option("A model at OPENAI_BASE_URL, or 'ask' to answer the prompts yourself.", panel="Model")
    ] = None,
    price: Price = None,
    prompts: Annotated[int, option("How many prompts may await a reply at once; 3 by default.", panel="Model")] = 3,
    judge: Annotated[bool, option("Have the model score whether its edits met the bottleneck.", panel="Model")] = False,
    rewrites: Annotated[bool, typer.Option(help="Let the built-in rewrites propose edits too.")] = True,
    skip: Annotated[bool, typer.Option(help="Let the surrogate spare the GPU hopeless candidates.")] = True,
    learn: Annotated[bool, typer.Option(help="Use and add to what earlier runs on this machine taught.")] = True,
    candidates: Candidates = None,
    gpu_runs: GpuRuns = None,
    seconds: Seconds = None,
    dollars: Dollars = None,
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Search for a faster version of each file, and write it to best.cu in its run's folder."""
    limits = Limits(candidates, gpu_runs, seconds, dollars, model, rewrites, prompts=prompts, judge=judge, skip=skip)
    with clear_errors(as_json):
        rates: Any = numbers("--price", price) if price else None
        args, keywords, limits = task.args(), task.keywords(), checked_limits(limits, rates)

        def search(file: Path, path: Path, share: Limits) -> Result:
            folder = Folder(path)
            with live_progress() as watch:
                return folder.search(
                    folder.call_for(file, args, keywords, seed, device, rates, learn), share, watch=watch
                )

        if len(files) == 1:
            return exit_with(search(files[0], run_dir or new_folder(files[0].stem), limits), as_json)
        outcomes = search_each(files, run_dir or new_folder("batch"), limits, search)
    print_outcomes(outcomes, as_json)


def new_folder(name: str) -> Path:
    folders = (Path("runs", f"{name}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
