"""Writing the winner, in the bytes of the user's own files: into the run's folder, and over them if asked."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from optiml.core.errors import InputError
from optiml.core.files import backup_path, mode_for, write_whole
from optiml.core.run_files import remove_run_file, was_written, write_run_file
from optiml.inputs.problem import Problem
from optiml.source import saved_text

BACKUPS = "original"
_log = logging.getLogger("optiml")


def refuse_overwriting(problem: Problem, folder: Path) -> None:
    """Before the search, so that its time is not spent on a winner that has nowhere to go."""
    own, in_place = problem.paths, problem.options.in_place
    if in_place and not own:
        raise InputError("in_place= needs the source as a path, and it was given as text.")
    if in_place and not any(os.access(path, os.W_OK) for path in own):
        raise InputError(f"in_place= cannot write to {own[0]}. Make it writable, or apply best.diff yourself.")
    names = list(saved_text.winner_files(problem.given, problem.given, problem.main, problem.encodings))
    names += [f"{BACKUPS}/{name}" for name in problem.given if in_place]
    sources = {path.resolve() for path in own}
    for path in (folder / name for name in names):
        if clash := path if path.resolve() in sources else next(filter(Path.is_file, path.parents), None):
            raise InputError(f"The winner would overwrite {clash}. Use another run_dir.")


def write_winner(winner: Mapping[str, str], problem: Problem, folder: Path, stem: str = saved_text.BEST) -> None:
    """With no files, an earlier leg's are removed. So is a main file that would pass for the whole of this winner."""
    given, main = problem.given, problem.main
    files = saved_text.winner_files(given, winner, main, problem.encodings, stem) if winner else {}
    for name, data in files.items():
        write_run_file(folder, folder / name, data)
    for name in saved_text.winner_files(given, given, main, problem.encodings, stem).keys() - files.keys():
        if (folder / name).is_file() and (winner or was_written(folder, (folder / name).read_bytes())):
            remove_run_file(folder, folder / name)


def write_in_place(winner: Mapping[str, str], problem: Problem, folder: Path, *, is_lasting: bool) -> None:
    """All of the user's files or none. Backups go to the run's folder if it lasts, and else beside the files."""
    assert problem.root is not None
    before = saved_text.saved_bytes(problem.given, problem.given, problem.encodings)
    after = saved_text.saved_bytes(problem.given, winner, problem.encodings)
    paths = {name: problem.root / name for name in after}
    now = {name: path.read_bytes() if path.is_file() else None for name, path in paths.items()}
    stale = [name for name in after if now[name] != after[name]]
    earlier_winners = [name for name in stale if (data := now[name]) and was_written(folder, data)]
    if after == before and not earlier_winners:
        return
    for name in stale:
        if now[name] != before.get(name) and name not in earlier_winners:
            raise _left_alone(f"{paths[name]} changed during the search", folder)
        if name in before and not os.access(paths[name], os.W_OK):
            raise _left_alone(f"{paths[name]} cannot be written", folder)
    for name in (name for name in stale if name in before and now[name] == before[name]):
        backup = folder / BACKUPS / name if is_lasting else paths[name]
        backup = backup_path(backup) if os.path.lexists(backup) else backup
        write_whole(backup, before[name], mode_for(backup, [paths[name]]))
        _log.warning("%s now holds the winner. What it held is kept in %s.", paths[name], backup)
    for name in stale:
        if name in before:
            paths[name].write_bytes(after[name])  # the same file, so that its owner, mode and links stay
        else:
            write_whole(paths[name], after[name], mode_for(paths[name], problem.paths))


def _left_alone(reason: str, folder: Path) -> InputError:
    return InputError(f"{reason}, so your files were left alone. The winner is in {folder}.")
