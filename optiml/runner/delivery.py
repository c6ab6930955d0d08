"""Writing the winner into the run's folder."""

from pathlib import Path

from optiml.errors import InputError
from optiml.result import Result
from optiml.runner.problem import Problem
from optiml.task.reading import SourceInput

BEST = "best.cu"


def refuse_overwriting(source: SourceInput, problem: Problem, folder: Path) -> None:
    if problem.main == BEST and Path(source).expanduser().resolve().parent == folder.resolve():
        raise InputError(f"The winner would overwrite {source}. Use another run_dir.")


def write_winner(result: Result, problem: Problem, folder: Path) -> None:
    """An edit may lie in a header, so a program of several files is also written out whole."""
    whole = {f"best/{name}": text for name, text in result.files.items() if len(result.files) > 1}
    for name, text in {BEST: result.source, **whole}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
