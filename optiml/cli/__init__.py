"""The `optiml` command. Exit status: 0 done, 1 a check failed, 2 bad input or usage, 3 cannot be checked here."""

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


def main() -> None:
    app()
