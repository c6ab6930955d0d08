"""Where OptiML keeps what it learns from one run to the next."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from optiml.core.files import PRIVATE, create

T = TypeVar("T")


def data_dir() -> Path:
    default = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "optiml"
    return Path(os.environ.get("OPTIML_HOME") or default).expanduser()


def append_records(name: str, records: Iterable[object]) -> None:
    """As JSON Lines. A home that cannot be written costs later runs what they would learn, and this one nothing."""
    with contextlib.suppress(OSError), create(data_dir() / name, PRIVATE).open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # before `records` is drawn from, which may read the file
        file.write(b"".join(b"\n" + msgspec.json.encode(each) for each in records))  # the newline ends a torn line


def read_records(name: str, kind: type[T]) -> Iterator[T]:
    """Lines that are torn, or of another kind, are passed over and left in place."""
    with contextlib.suppress(OSError):
        for line in (data_dir() / name).read_bytes().splitlines():
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                yield msgspec.json.decode(line, type=kind)
