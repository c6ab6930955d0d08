"""Where OptiML keeps what it learns from one run to the next."""

import os
from pathlib import Path


def data_dir() -> Path:
    default = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "optiml"
    return Path(os.environ.get("OPTIML_HOME") or default).expanduser()
