"""Ending a process that runs a candidate under another tool, once the OptiML process that started it is gone."""

import os
import signal
import threading
import time
from pathlib import Path

PARENT = "OPTIML_PARENT"  # the variable that holds that process's id


def end_with_parent() -> None:
    """The tools in between go too, if they have a session of their own."""

    def watch(parent: str) -> None:
        session = _status(parent)[3:4]
        while _status(parent)[:1] not in ([], ["Z"]):
            time.sleep(0.2)
        if session not in ([], [str(os.getsid(0))]):
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    if PARENT in os.environ:
        threading.Thread(target=watch, args=(os.environ[PARENT],), daemon=True).start()


def _status(process: str) -> list[str]:
    """Its state, parent, group and session, or nothing if there is no such process."""
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[:4]
    except OSError:
        return []
