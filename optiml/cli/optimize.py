"""`optiml optimize`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import optiml
from optiml.api.limits import checked_limits
from optiml.api.optimize import is_project
from optiml.cli.batch import print_outcomes, search_each
from optiml.cli.options import (
    LIMITS,
    MACHINE,
    REQUESTS,
    TASK,
    Json,
    Out,
    Several,
    as_keywords,
    option,
    with_options,
)
from optiml.cli.output import clear_errors, err, exit_with, new_folder
from optiml.core.events import Limits
from optiml.inputs.kernel.sources import is_one_program
from optiml.report.terminal import live_progress

_FILES = "An application's folder, a program's sources, or CUDA sources that share the limits and the options."


@with_options(REQUESTS, LIMITS, MACHINE, TASK)
def optimize(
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
    prompts: Annotated[int, option("How many prompts may await a reply at once; 3 by default.", panel="Model")] = 3,
    judge: Annotated[bool, option("Have the model score whether its edits met the bottleneck.", panel="Model")] = False,
    rewrites: Annotated[bool, typer.Option(help="Let the built-in rewrites propose edits too.")] = True,
    skip: Annotated[bool, typer.Option(help="Let the surrogate spare the GPU hopeless candidates.")] = True,
    learn: Annotated[bool, typer.Option(help="Use and add to what earlier runs on this machine taught.")] = True,
    as_json: Json = False,
    **shared: Any,
) -> None:
    """Search for a faster version of an application or of each file, and write it to the run's folder."""
    with clear_errors(as_json):
        commands = as_keywords({"build": build, "run": run, "test": test, "kernel": kernel})
        switches = {"prompts": prompts, "judge": judge, "rewrites": rewrites, "skip": skip, "learn": learn}
        keywords = as_keywords(shared | switches | {"model": model}) | commands

        def search(source: Path | list[Path], folder: Path, share: Mapping[str, float]) -> optiml.Result:
            with live_progress(err):
                return optiml.optimize(source, run_dir=folder, **{**keywords, **share})

        if len(files) == 1 or commands or is_project(files[0]) or is_one_program(files):
            folder = run_dir or new_folder(files[0].resolve().stem)
            return exit_with(search(files if files[1:] else files[0], folder, {}), as_json)
        limits = checked_limits(Limits(**{name: shared[name] for name in LIMITS}, model=keywords.get("model")))
        outcomes = search_each(files, run_dir or new_folder("batch"), limits, search)
    print_outcomes(outcomes, as_json)
