"""The explorer in a notebook. It needs anywidget, so nothing imports this until it is asked for."""

import threading
import time
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from optiml.core.errors import OptimlError
from optiml.report import assets
from optiml.report.application import Application
from optiml.report.application_pages import explorer_html
from optiml.report.payload import packed, run_payload
from optiml.report.terminal import PREPARING, WATCH, progress_line
from optiml.search.state import Search

Resume = Callable[..., object]  # a result's `resume`

_PLACEHOLDER = "<optiml explorer: it shows in a running notebook>"
_REDRAW_SECONDS = 0.7
_REDRAW_SHARE = 0.05  # of the search's own thread, at most


class Explorer(anywidget.AnyWidget):
    _esm = assets.script("widget.js")
    _css = assets.styles("summary", "explorer")

    packed = traitlets.Unicode().tag(sync=True)
    activity = traitlets.Unicode(PREPARING).tag(sync=True)  # empty unless a search is running
    error = traitlets.Unicode().tag(sync=True)
    is_steerable = traitlets.Bool().tag(sync=True)  # the cell's own search has ended
    obstacle = traitlets.Unicode().tag(sync=True)  # why the run cannot go on
    has_model = traitlets.Bool().tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self._resume: Resume | None = None
        self._must_stop = threading.Event()
        self._next_redraw = 0.0
        self.on_msg(self._receive)

    def __repr__(self) -> str:
        return _PLACEHOLDER

    def show(self, search: Search, activity: str = "") -> None:
        with self.hold_sync():
            self.packed, self.activity = packed(run_payload(search)), activity
            self.has_model = search.limits.model is not None

    def watch(self, search: Search, now: float) -> None:
        """Follows a running search."""
        if self._must_stop.is_set():
            self._must_stop.clear()
            if not search.stop_reason:
                raise KeyboardInterrupt  # as Ctrl-C does: the search confirms its best, and ends
        start, spent = time.monotonic(), time.thread_time()
        if start >= self._next_redraw:
            self.show(search, progress_line(search, now))
            self._next_redraw = start + max(_REDRAW_SECONDS, (time.thread_time() - spent) / _REDRAW_SHARE)

    def steer_with(self, resume: Resume, obstacle: str) -> None:
        self._resume, self.obstacle, self.is_steerable = resume, obstacle, True

    def _receive(self, widget: object, message: dict[str, Any], buffers: object) -> None:
        if "stop" in message:
            self._must_stop.set()
        elif self._resume and not self.activity:
            self._must_stop.clear()
            self.error, self.activity = "", PREPARING
            # The kernel stays free, so that it hears of a click on Stop.
            threading.Thread(target=self._go_on, args=(self._resume, message["resume"]), daemon=True).start()

    def _go_on(self, resume: Resume, keywords: dict[str, Any]) -> None:
        """A leg that ends well is shown by its result, which also ends the activity."""
        WATCH.set(self.watch)
        try:
            resume(**keywords)
        except Exception as error:  # no cell is there to show it
            self.error = str(error) if isinstance(error, OptimlError) else repr(error)
            self.activity = ""


class ApplicationExplorer(anywidget.AnyWidget):
    _esm = assets.script("application_widget.js")
    _css = assets.styles("summary", "explorer")

    views = traitlets.Unicode().tag(sync=True)

    def __repr__(self) -> str:
        return _PLACEHOLDER

    def show(self, application: Application) -> None:
        self.views = explorer_html(application)
