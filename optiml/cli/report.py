"""`optiml report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from optiml.api.optimize import load
from optiml.cli.output import Json, clear_errors, out
from optiml.report import terminal

_HELP = "The file to write: .html, .md, .json, .csv or .graphml. Repeatable; RUN/report.html by default."


def report(
    run: Annotated[Path, typer.Argument(help="The run's folder.")],
    paths: Annotated[list[Path] | None, typer.Option("--out", "-o", help=_HELP, show_default=False)] = None,
    as_json: Json = False,
) -> None:
    """Write a report of RUN. It needs no compiler and no GPU."""
    with clear_errors(as_json):
        result = load(run)
        written = [str(result.report(path)) for path in paths or [run / "report.html"]]
    if as_json:
        return print(json.dumps({"reports": written}))
    for path in written:
        out.print(terminal.plain(f"Wrote {path}"))
