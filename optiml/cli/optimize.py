"""`optiml optimize`."""

import itertools
from pathlib import Path
from typing import Annotated, Any

import typer

from optiml.api.application import Commands, Settings, optimize_application
from optiml.api.folder import Folder
from optiml.api.limits import checked_limits, with_request
from optiml.api.program import optimize_source
from optiml.api.result import Result
from optiml.cli.batch import print_outcomes, search_each
from optiml.cli.model_options import MaxTokens, Price, ReasoningEffort, RequestFields, read_fields
from optiml.cli.options import Device, Seed, Several, TaskOptions, numbers, option, with_task_options
from optiml.cli.output import Json, clear_errors, exit_with, live_progress
from optiml.core.events import Limits
from optiml.inputs.kernel.sources import is_one_program

_FILES = "An application's folder, a program's sources, or CUDA sources that share the limits and the options."
Out = Annotated[Path | None, typer.Option("--out", help="The run's folder; an existing run resumes.")]
Candidates = Annotated[int | None, option("Programs to try.", panel="Limits")]
GpuRuns = Annotated[int | None, option("Timings and profiles.", panel="Limits")]
Seconds = Annotated[float | None, option("Wall time; 60 if there is no model and no limit.", panel="Limits")]
Dollars = Annotated[float | None, option("The most to spend on the model.", panel="Limits")]


@with_task_options
def optimize(
    task: TaskOptions,
    files: Annotated[list[Path], typer.Argument(help=_FILES)],
    run_dir: Out = None,
    build: Annotated[str | None, option("The command that builds the folder.", "COMMAND", "Application")] = None,
    run: Annotated[Several, option("A command to time and compare. Repeatable.", "COMMAND", "Application")] = None,
    test: Annotated[str | None, option("Your own check, which the patch must pass.", "COMMAND", "Application")] = None,
    kernel: Annotated[Several, option("Optimize only kernels so named. Repeatable.", "PATTERN", "Application")] = None,
    model: Annotated[
        list[str] | None,
        option("A model at OPENAI_BASE_URL, or 'ask' to answer it yourself. Repeatable.", panel="Model"),
    ] = None,
    price: Price = None,
    max_tokens: MaxTokens = None,
    reasoning_effort: ReasoningEffort = None,
    request_field: RequestFields = None,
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
    """Search for a faster version of an application or of each file, and write it to the run's folder."""
    models = tuple(model) if model else None
    limits = Limits(candidates, gpu_runs, seconds, dollars, models, rewrites, prompts=prompts, judge=judge, skip=skip)
    with clear_errors(as_json):
        rates: Any = numbers("--price", price) if price else None
        limits = with_request(limits, max_tokens, reasoning_effort, read_fields(request_field))
        args, keywords = task.args(), task.keywords()
        commands, source = (
            Commands(build, run or None, test, kernel or None),
            files if is_one_program(files) else files[0],
        )
        if commands.are_for(source):
            folder = Folder(run_dir or new_folder(files[0].resolve().stem))
            with live_progress() as watch:
                settings = Settings(args, keywords, seed, device, rates, learn)
                result = optimize_application(folder, files, commands, settings, limits, watch)
            return exit_with(result, as_json)
        checked = checked_limits(limits)

        def search(file: Path, path: Path, share: Limits) -> Result:
            folder = Folder(path)
            with live_progress() as watch:
                call = folder.call_for(file, args, keywords, seed, device, rates, learn)
                return optimize_source(folder, call, share, watch)

        if len(files) == 1:
            return exit_with(search(files[0], run_dir or new_folder(files[0].stem), limits), as_json)
        outcomes = search_each(files, run_dir or new_folder("batch"), checked, search)
    print_outcomes(outcomes, as_json)


def new_folder(name: str) -> Path:
    folders = (Path("runs", f"{name}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
