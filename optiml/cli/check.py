"""`optiml check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import optiml
from optiml.cli.options import MACHINE, TASK, Json, as_keywords, with_options
from optiml.cli.output import clear_errors, err, out
from optiml.report import terminal


@with_options(MACHINE, TASK)
def check(
    original: Annotated[Path, typer.Argument(help="The source that is taken to be right.")],
    candidate: Annotated[Path, typer.Argument(help="The source to test against it.")],
    as_json: Json = False,
    **shared: Any,
) -> None:
    """Test whether CANDIDATE does what ORIGINAL does."""
    with clear_errors(as_json), terminal.working(err, "Checking"):
        verdict = optiml.check(original, candidate, **as_keywords(shared))
    if as_json:
        print(json.dumps(asdict(verdict) | {"caveats": verdict.caveats}))
    else:
        terminal.show_verdict(out, verdict)
    raise typer.Exit({"passed": 0, "failed": 1, "unsupported": 3}[verdict.status])
