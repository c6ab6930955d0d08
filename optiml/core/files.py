"""Writing a file so that a kill leaves no half of it."""

import os
import shutil
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """Whole or not at all, and never through a link that happens to lie there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(data)
    if path.is_file():
        shutil.copymode(path, draft)
    draft.replace(path)
