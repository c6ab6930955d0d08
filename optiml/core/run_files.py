"""The files that a run writes beside its journal or at a path that it was given, among the user's own.

A run notes the digest of all that it writes. Whatever else lies in the way is the user's, and is moved to a backup.
"""

import contextlib
import hashlib
import logging
import os
from pathlib import Path

from optiml.core import journal
from optiml.core.errors import InputError
from optiml.core.files import backup_path, create, mode_for, write_whole

CALL, DRAFTS = "call.json", "drafts.json"
_WRITTEN = ".optiml-written"
_log = logging.getLogger("optiml")


def write_run_file(run_dir: Path, path: Path, data: bytes) -> None:
    """It is as readable as the journal, and as the file that it replaces."""
    mode = mode_for(path, [run_dir / journal.FILE, *filter(Path.exists, [path])])
    if not (path.is_file() and path.read_bytes() == data):
        _set_aside(run_dir, path)
    if not was_written(run_dir, data):
        # A run that cannot be written still gives reports. Each then leaves a backup of the last.
        with contextlib.suppress(OSError), create(run_dir / _WRITTEN, mode).open("a") as digests:
            digests.write(f"{_digest(data)}\n")
    write_whole(path, data, mode)


def remove_run_file(run_dir: Path, path: Path) -> None:
    _set_aside(run_dir, path)
    path.unlink(missing_ok=True)


def write_output(run_dir: Path, path: Path, data: bytes) -> None:
    """A report or an export, at the user's own choice of path."""
    if path.resolve() in {(run_dir / name).resolve() for name in (journal.FILE, CALL, DRAFTS)}:
        raise InputError(f"{path} is a record of the run itself. Choose another name.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    try:
        if path.is_fifo() or path.is_char_device():  # such as /dev/stdout
            path.write_bytes(data)
        else:
            write_run_file(run_dir, path.resolve(), data)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def was_written(run_dir: Path, data: bytes) -> bool:
    try:
        return _digest(data) in (run_dir / _WRITTEN).read_text()
    except OSError:
        return False


def _set_aside(run_dir: Path, path: Path) -> None:
    is_plain = path.is_file() and not path.is_symlink()
    is_spare = is_plain and (not path.stat().st_size or was_written(run_dir, path.read_bytes()))
    if os.path.lexists(path) and not is_spare:
        _log.warning("%s was not written by this run, so it is kept as %s.", path, path.rename(backup_path(path)).name)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
