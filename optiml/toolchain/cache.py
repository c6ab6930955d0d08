"""A cache of build products, keyed by content and safe under concurrent and killed processes."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

FORMAT = 1
KEEP_SECONDS = 14 * 24 * 3600


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "optiml"
    return Path(os.environ.get("OPTIML_CACHE") or default).resolve() / f"builds-v{FORMAT}"


def cached_folder(key: object, make: Callable[[Path], None]) -> Path:
    """The folder that `make` fills for this key. It appears whole or not at all, so there are no locks."""
    folder = cache_root() / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    if folder.exists():
        os.utime(folder)
        return folder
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
    return folder


def prune() -> None:
    """Remove what has not been used for two weeks."""
    for folder in cache_root().glob("*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > KEEP_SECONDS:
                shutil.rmtree(folder)
