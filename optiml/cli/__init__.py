"""The `optiml` command. Exit status: 0 done, 1 a check failed, 2 bad input or usage, 3 cannot be checked here."""

import importlib.metadata
from typing import Annotated

import typer

from optiml.cli.ask_tell import ask, export, tell
from optiml.cli.check import check
from optiml.cli.doctor import doctor
from optiml.cli.generate import generate
from optiml.cli.mcp import mcp
from optiml.cli.optimize import optimize
from optiml.cli.predict import predict
from optiml.cli.report import report
from optiml.cli.train import train

app = typer.Typer(
    help="Make CUDA kernels faster, and check that they still do the same thing.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (optimize, check, predict, generate, report, ask, tell, export, train, mcp, doctor):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"optiml {importlib.metadata.version('optiml-cuda')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    app()
