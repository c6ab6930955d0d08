"""`optiml check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import optiml
from optiml.cli.options import Device, Seed, TaskOptions, with_task_options
from optiml.cli.output import Json, clear_errors, err, out
from optiml.report import terminal


@with_task_options
def check(
    task: TaskOptions,
    original: Annotated[Path, typer.Argument(help="The source that is taken to be right.")],
    candidate: Annotated[Path, typer.Argument(help="The source to test against it.")],
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Test whether CANDIDATE does what ORIGINAL does."""
    with clear_errors(as_json), terminal.working(err, "Checking"):
        verdict = optiml.check(original, candidate, task.args(), device=device, seed=seed, **task.keywords())
    if as_json:
        print(json.dumps(asdict(verdict) | {"caveats": verdict.caveats}))
    else:
        terminal.show_verdict(out, verdict)
    raise typer.Exit({"passed": 0, "failed": 1, "unsupported": 3}[verdict.status])
