"""A cache of build products, keyed by content and safe under concurrent and killed processes."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

FORMAT = 1
KEEP_SECONDS = 14 * 24 * 3600
MOST_BYTES = 4 << 30
_IN_USE_SECONDS = 6 * 3600  # what was used since may belong to a run that is still going
_PRUNING_SECONDS = 3600
_making: weakref.WeakValueDictionary[Path, threading.Lock] = weakref.WeakValueDictionary()


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "optiml"
    return Path(os.environ.get("OPTIML_CACHE") or default).resolve() / f"builds-v{FORMAT}"


def cached_folder(key: object, make: Callable[[Path], None]) -> Path:
    """The folder that `make` fills for this key. It appears whole or not at all, so there are no lock files."""
    folder = cache_root() / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    with _making.setdefault(folder, threading.Lock()):  # only to spare this process's threads the same work
        if folder.exists():
            os.utime(folder)
        else:
            _make(folder, make)
    return folder


def _make(folder: Path, make: Callable[[Path], None]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=folder.parent))
    try:
        make(draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another process made the same thing first
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def prune_now_and_then() -> None:
    """Sizing a large cache takes a while, so most runs leave it to an earlier one."""
    cached_folder(("pruned", time.time() // _PRUNING_SECONDS), lambda _: prune())


def prune(most_bytes: int = MOST_BYTES) -> None:
    """Remove what has not been used for two weeks, and the least recently used beyond `most_bytes`."""
    ages = {}
    for folder in cache_root().glob("*"):
        with contextlib.suppress(OSError):
            ages[folder] = time.time() - folder.stat().st_mtime
    for folder in sorted(ages, key=ages.__getitem__):
        with contextlib.suppress(OSError):
            most_bytes -= sum(each.stat().st_size for each in os.scandir(folder))
            if ages[folder] > (KEEP_SECONDS if most_bytes >= 0 else _IN_USE_SECONDS):
                shutil.rmtree(folder)
