"""What a search shows while it runs: what its caller has asked for, else the live tree in a notebook, else nothing."""

import importlib.util
import sys
import time
from collections.abc import Callable
from typing import Any

from optiml.api.result import Result
from optiml.report.terminal import PREPARING, WATCH, progress_line
from optiml.search.state import Search, Watch

Leg = Callable[[Watch], Result]


def watched(leg: Leg, *, has_one_tree: bool = True) -> Result:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if WATCH.get() or not hasattr(shell, "kernel"):
        return leg(WATCH.get() or (lambda search, now: None))
    from IPython.display import display

    output = display({"text/plain": PREPARING}, raw=True, display_id=True)
    return (_with_tree if has_one_tree and importlib.util.find_spec("anywidget") else _with_line)(leg, output)


def _with_tree(leg: Leg, output: Any) -> Result:
    """When the search ends, the same view becomes the result's explorer."""
    from optiml.report.widget import Explorer

    explorer = Explorer()
    output.update(explorer)
    try:
        result = leg(explorer.watch)
    except BaseException:
        explorer.activity = ""
        if not explorer.packed:
            output.update({"text/plain": ""}, raw=True)
        raise
    result._adopt(explorer)
    return result


def _with_line(leg: Leg, output: Any) -> Result:
    due = 0.0

    def watch(search: Search, now: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            output.update({"text/plain": progress_line(search, now)}, raw=True)
            due = time.monotonic() + 1

    try:
        return leg(watch)
    finally:
        output.update({"text/plain": ""}, raw=True)
