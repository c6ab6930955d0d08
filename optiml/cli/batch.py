"""Several files under one budget."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import typer

from optiml.api.result import Result
from optiml.cli.options import LIMITS
from optiml.cli.output import described, is_unchecked, out, print_result
from optiml.core.errors import InputError, OptimlError
from optiml.core.events import Limits
from optiml.report.terminal import plain
from optiml.search.budget import gpu_runs_used

Outcomes = dict[Path, Result | OptimlError]


def search_each(
    files: Sequence[Path], folder: Path, limits: Limits, search: Callable[[Path, Path, Mapping[str, float]], Result]
) -> Outcomes:
    """Each gets an even share of what those before it left. A file that fails does not stop the rest; Ctrl-C does."""
    left = {name: amount for name in LIMITS if (amount := getattr(limits, name)) is not None}
    names, outcomes = _folder_names(files), Outcomes()
    for index, (file, name) in enumerate(names.items()):
        share = {unit: type(getattr(limits, unit))(amount / (len(names) - index)) for unit, amount in left.items()}
        try:
            result = outcomes[file] = search(file, folder / name, share)
        except OptimlError as error:
            outcomes[file] = error
            continue
        except KeyboardInterrupt:
            break
        used = dict(result.cost)
        if "gpu_runs" in left:  # on the CPU the limit counts checks, and the cost does not
            used["gpu_runs"] = gpu_runs_used(result._search)
        left = {unit: max(0, amount - used[unit]) for unit, amount in left.items()}
        if result.stop_reason in ("interrupted", "unfinished"):
            break
    return outcomes


def print_outcomes(outcomes: Outcomes, as_json: bool) -> None:
    errors = [each for each in outcomes.values() if isinstance(each, OptimlError)]
    if as_json:
        rows = {
            str(f): {"error": str(each)} if isinstance(each, OptimlError) else described(each)
            for f, each in outcomes.items()
        }
        print(json.dumps({"results": rows}))
    for file, outcome in {} if as_json else outcomes.items():
        out.print(plain(f"\n{file}", "bold underline"))
        if isinstance(outcome, OptimlError):
            out.print(plain("error: ", "bold red") + plain(outcome))
        else:
            print_result(outcome, as_json=False)
    if errors:
        raise typer.Exit(2 if any(isinstance(error, InputError) for error in errors) else 3)
    if any(is_unchecked(each) for each in outcomes.values() if isinstance(each, Result)):
        raise typer.Exit(3)


def _folder_names(files: Sequence[Path]) -> dict[Path, Path]:
    """A file's own name, or its path below their common folder where two have one name. A repeated file counts once."""
    distinct = {file.resolve(): file for file in files}
    common = os.path.commonpath([path.parent for path in distinct])
    stems = [path.stem for path in distinct]
    return {
        file: Path(path.stem) if stems.count(path.stem) == 1 else path.relative_to(common)
        for path, file in distinct.items()
    }
