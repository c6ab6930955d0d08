"""`optiml report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from optiml.api.application import ApplicationResult
from optiml.api.optimize import load
from optiml.api.result import Result
from optiml.cli.options import Json, Run
from optiml.cli.output import clear_errors, out
from optiml.core.errors import InputError
from optiml.core.run_files import write_output
from optiml.core.text import encoded
from optiml.report import terminal
from optiml.report.application import UNCONFIRMED

_HELP = "The file to write: .html, .md, .json, .csv or .graphml. Repeatable; RUN/report.html by default."
_WITHOUT = f"Write an application's patch without this kernel's edit instead, to RUN/{UNCONFIRMED}. Repeatable."


def report(
    run: Run,
    paths: Annotated[list[Path] | None, typer.Option("--out", "-o", help=_HELP, show_default=False)] = None,
    without: Annotated[list[str] | None, typer.Option(help=_WITHOUT, metavar="KERNEL", show_default=False)] = None,
    as_json: Json = False,
) -> None:
    """Write a report of RUN. It needs no compiler and no GPU."""
    with clear_errors(as_json):
        result = load(run)
        if without:
            written = [_write_patch(result, without, run, path) for path in paths or [run / UNCONFIRMED]]
        else:
            written = [result.report(path) for path in paths or [run / "report.html"]]
    if as_json:
        return print(json.dumps({"reports": list(map(str, written))}))
    for path in written:
        out.print(terminal.plain(f"Wrote {path}"))
    if without:
        out.print("That patch is not confirmed: build and test it yourself.")


def _write_patch(result: Result, without: list[str], run: Path, path: Path) -> Path:
    if not isinstance(result, ApplicationResult):
        raise InputError(f"--without is for the run of an application, and {run} is that of one source.")
    write_output(run, path, encoded(result.diff_without(*without)))
    return path
