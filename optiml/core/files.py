"""Writing files: whole or not at all, and no more readable than what they were made from."""

import contextlib
import itertools
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from optiml.core.errors import InputError

PRIVATE, SHARED = 0o600, 0o666  # the umask still applies
T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int = 1


def mode_for(path: Path, sources: Iterable[Path]) -> int:
    """SHARED if whoever can reach `path` can read all the sources too, else PRIVATE."""
    reached = set(path.resolve().parents)

    def is_readable(source: Path) -> bool:
        folders = set(source.resolve().parents) - reached
        return _permits(source, stat.S_IRGRP | stat.S_IROTH) and all(_permits(each, stat.S_IXOTH) for each in folders)

    readable = list(map(is_readable, sources))
    return SHARED if readable and all(readable) else PRIVATE


def create(path: Path, mode: int) -> Path:
    """A new file has the mode from its first moment, and an old one that is to be private becomes so."""
    path.parent.mkdir(0o700 if mode == PRIVATE else 0o777, parents=True, exist_ok=True)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, mode))
    if mode == PRIVATE:
        with contextlib.suppress(PermissionError):  # it is another user's, or its file system has no modes
            path.chmod(PRIVATE)
    return path


@contextlib.contextmanager
def whole_file(path: Path, mode: int = PRIVATE) -> Iterator[BinaryIO]:
    """The file appears when the block ends. It replaces a link that lies there, and never writes through it."""
    draft = create(path.with_name(f".optiml-{secrets.token_hex(8)}"), mode)
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes, mode: int = PRIVATE) -> None:
    with whole_file(path, mode) as file:
        file.write(data)


def read_record(path: Path, kind: type[T], newest_format: int, advice: str) -> T:
    """A JSON file. Its `format` is looked at first, since a newer one need not fit `kind`."""
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_Versioned).format) > newest_format:
            raise InputError(f"{path} has format {version}, not {newest_format}. Upgrade optiml-cuda.")
        return msgspec.json.decode(data, type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path} cannot be read ({getattr(error, 'strerror', error)}). {advice}") from None


def backup_path(path: Path) -> Path:
    """The first of NAME.1.bak, NAME.2.bak, ... that is free, so that no backup replaces another."""
    numbered = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    return next(each for each in numbered if not os.path.lexists(each))


def _permits(path: Path, bits: int) -> bool:
    try:
        return path.stat().st_mode & bits == bits
    except OSError:
        return False
