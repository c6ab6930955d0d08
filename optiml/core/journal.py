"""A run's journal: a header line with the format version, then one event a line, only ever appended to."""

import contextlib
import errno
import fcntl
import os
import shutil
from pathlib import Path
from types import TracebackType
from typing import get_args

import msgspec

from optiml.core.errors import InputError
from optiml.core.events import Event
from optiml.core.files import SHARED, create

FORMAT = 1
FILE = "journal.jsonl"
_SPARE, _SPARE_BYTES = ".optiml-spare", 2 << 20  # room held back for the answers under way when the disk fills
_HEADER = {"optiml_journal": FORMAT}
_TYPES = {kind.__name__: kind for kind in get_args(Event)}

Entry = tuple[float, Event]  # the seconds that the run had spent, and what happened


class _Line(msgspec.Struct):
    at: float
    type: str
    data: msgspec.Raw


def read_journal(run_dir: Path) -> list[Entry]:
    try:
        return _parse(run_dir / FILE, (run_dir / FILE).read_bytes())
    except OSError as error:
        raise InputError(f"{run_dir} holds no OptiML run: {FILE} cannot be read ({error.strerror}).") from None


def has_begun(run_dir: Path) -> bool:
    """A process that was killed while it prepared leaves a journal with no events."""
    if not (run_dir / FILE).is_file():
        return False
    with (run_dir / FILE).open("rb") as file:
        return bool(_parse(run_dir / FILE, file.readline() + file.readline()))


class Journal:
    """The one writer of a run. The operating system drops its lock when the process ends, however that happens."""

    def __init__(self, run_dir: Path, mode: int = SHARED) -> None:
        self.path, self._made_folder = run_dir / FILE, not run_dir.exists()
        try:
            self._file = create(self.path, mode).open("a+b", buffering=0)
        except OSError as error:
            raise InputError(f"Cannot write a run to {run_dir}: {error.strerror}.") from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            data = self.path.read_bytes()
            self.entries = _parse(self.path, data)
        except BlockingIOError:
            self._file.close()
            raise InputError(
                f"Another process, or a search begun in an explorer, is writing the run in {run_dir}. "
                "Wait for it, or use another folder."
            ) from None
        except InputError:
            self._file.close()
            raise
        self._is_empty = not self.entries
        self.fault: OSError | None = None  # set once the disk has been full; the writer should then wind down
        with contextlib.suppress(OSError), self.path.with_name(_SPARE).open("wb") as spare:
            os.posix_fallocate(spare.fileno(), 0, _SPARE_BYTES)
        self._file.truncate(data.rfind(b"\n") + 1)
        if b"\n" not in data:
            self._write(_HEADER)

    def append(self, at: float, event: Event) -> None:
        self._is_empty = False
        self._write({"at": round(at, 3), "type": type(event).__name__, "data": event})

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.path.with_name(_SPARE).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            os.fsync(self._file.fileno())
        if self._is_empty:  # bad input should leave no run behind
            self.path.unlink()
            if self._made_folder:
                shutil.rmtree(self.path.parent, ignore_errors=True)
        self._file.close()

    def _write(self, value: object) -> None:
        line = memoryview(msgspec.json.encode(value) + b"\n")
        while line:
            try:
                line = line[self._file.write(line) :]
            except OSError as error:
                if self.fault or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self.fault = OSError(error.errno, error.strerror, str(self.path))
                self.path.with_name(_SPARE).unlink(missing_ok=True)


def _parse(path: Path, data: bytes) -> list[Entry]:
    """A last line without its newline was torn by a crash, and is left out."""
    lines = data.split(b"\n")[:-1]
    if msgspec.json.encode(_HEADER).startswith(data):
        return []
    try:
        version = msgspec.json.decode(lines[0], type=dict[str, int])["optiml_journal"]
    except (msgspec.DecodeError, LookupError):
        raise InputError(f"{path} is not an OptiML journal.") from None
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this OptiML reads up to {FORMAT}. Upgrade optiml-cuda.")
    entries: list[Entry] = []
    for number, text in enumerate(lines[1:], 2):
        try:
            line = msgspec.json.decode(text, type=_Line)
            entries.append((line.at, msgspec.json.decode(line.data, type=_TYPES[line.type])))
        except (msgspec.DecodeError, KeyError) as error:
            raise InputError(
                f"Line {number} of {path} is damaged ({error}). Cut the file there to keep the rest."
            ) from None
    return entries
