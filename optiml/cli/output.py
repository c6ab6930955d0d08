"""What every command prints in the same way."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import typer
from rich.console import Console

from optiml.api.application import ApplicationResult
from optiml.api.result import Result
from optiml.core.errors import AwaitingReplies, InputError, OptimlError
from optiml.core.options import TaskKeywords
from optiml.report import terminal
from optiml.report.no_gain import why_no_gain
from optiml.report.reports import application_attributes, attributes
from optiml.runner.prompt_files import how_to_answer

out, err = Console(soft_wrap=True), Console(stderr=True, soft_wrap=True)
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in (*TaskKeywords.__annotations__, "model", "price", "dollars")}
_FLAGS |= {"args": "--arg NAME=VALUE", "extents": "--extents NAME=FORMULA", "inputs": "--input", "run_dir": "--out"}
_FLAGS = {name: flag for name, flag in _FLAGS.items() if name not in ("tests", "reference")}  # these are functions


@contextlib.contextmanager
def clear_errors(as_json: bool) -> Iterator[None]:
    try:
        yield
    except AwaitingReplies as waiting:
        out.print(terminal.plain(json.dumps({"stop_reason": "waiting"}) if as_json else waiting))
        raise typer.Exit(0) from None
    except (OptimlError, OSError) as error:
        err.print(terminal.plain("error: ", "bold red") + terminal.plain(f"{error}{_flags_in(str(error))}"))
        if as_json:
            print(json.dumps({"error": str(error)}))
        raise typer.Exit(2 if isinstance(error, InputError) else 3) from None


def _flags_in(message: str) -> str:
    """Errors name the library's keywords. A compiler's words, on the later lines, do not."""
    words = re.findall(r"\b(\w+)=|\bin (args)\b", message.partition("\n")[0])
    flags = dict.fromkeys(_FLAGS[name] for word in words if (name := "".join(word)) in _FLAGS)
    return f"\nOn the command line: {', '.join(flags)}" if flags else ""


def described(result: Result) -> dict[str, object]:
    more = application_attributes(result._application) if isinstance(result, ApplicationResult) else {}
    return attributes(result) | more | {"run_dir": str(result.run_dir)}


def is_unchecked(result: Result) -> bool:
    searches = result._searches.values() if isinstance(result, ApplicationResult) else [result._search]
    return bool(result.no_gain) and all(not each.winner and why_no_gain(each).is_unchecked for each in searches)


def exit_with(result: Result, as_json: bool) -> None:
    print_result(result, as_json)
    if is_unchecked(result):
        raise typer.Exit(3)


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        return print(json.dumps(described(result)))
    if isinstance(result, ApplicationResult):
        terminal.show_application(out, result._application, result.run_dir)
    else:
        terminal.show_result(out, result)
    if result.stop_reason == "waiting" and result.run_dir:
        out.print(terminal.plain(how_to_answer(result.run_dir)))


def new_folder(name: str) -> Path:
    folders = (Path("runs", f"{name}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
