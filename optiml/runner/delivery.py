"""Writing the winner, in the encodings of the user's own files: into the run's folder, and over them if asked."""

import os
from pathlib import Path

from optiml.core.errors import InputError
from optiml.core.files import write_whole
from optiml.inputs.kernel.sources import SourceInput
from optiml.inputs.problem import Problem
from optiml.report.outcome import Outcome
from optiml.source import saved_text

DIFF = "best.diff"
BACKUPS = "original"


def refuse_overwriting(source: SourceInput, problem: Problem, folder: Path) -> None:
    if problem.root is None:
        if problem.options.in_place:
            raise InputError("in_place= needs the source as a path, and it was given as text.")
        return
    names = [
        saved_text.winner_name(problem.main),
        *(f"{to}/{name}" for name in problem.files for to in ("best", BACKUPS)),
    ]
    own = {(problem.root / name).resolve() for name in problem.files}
    if clash := next((name for name in names if (folder / name).resolve() in own), None):
        raise InputError(f"The winner of {source} would overwrite {folder / clash}. Use another run_dir.")


def write_winner(result: Outcome, problem: Problem, folder: Path) -> None:
    """An edit may lie in a header, so a program of several files is also written out whole."""
    given = problem.given
    before = _encoded(given, problem)
    after = _encoded(
        {name: saved_text.saved_like(given.get(name, ""), text) for name, text in result.files.items()}, problem
    )
    places = {name: folder / "best" / name for name in after if len(after) > 1}
    best = folder / saved_text.winner_name(problem.main)
    earlier = {name: path.read_bytes() for name, path in {problem.main: best, **places}.items() if path.is_file()}
    for name, path in [(problem.main, best), *places.items()]:
        write_whole(path, after[name])
    # Latin-1 maps bytes to characters and back, so each file's lines stay in its own encoding.
    old, new = (
        {os.fsencode(n).decode("latin-1"): data.decode("latin-1") for n, data in each.items()}
        for each in (before, after)
    )
    write_whole(folder / DIFF, saved_text.diff(old, new).encode("latin-1"))
    if problem.options.in_place and problem.root is not None:
        changed = {
            name: problem.root / name
            for name in after
            if after[name] != earlier.get(name, before[name]) or after[name] != before[name]
        }
        for name, path in changed.items():
            if not path.is_file() or path.read_bytes() not in (before[name], earlier.get(name)):
                raise InputError(f"{path} changed during the search, so it was left alone. The winner is in {folder}.")
        for name, path in changed.items():
            write_whole(folder / BACKUPS / name, before[name])
            write_whole(path.resolve(), after[name])


def _encoded(files: dict[str, str], problem: Problem) -> dict[str, bytes]:
    return {name: text.encode(problem.encodings.get(name, "utf-8"), "replace") for name, text in files.items()}
