"""What a search found, and what can be done with it."""

import importlib.util
import json
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.events import Limits, Steered
from optiml.core.run_files import write_output
from optiml.inputs.pytorch.operator import custom_op
from optiml.report.outcome import Outcome, proviso
from optiml.report.pages import summary_html
from optiml.report.reports import ENDINGS, search_report
from optiml.report.steering import Addition, Wishes, plan
from optiml.runner.stored import obstacle_to_resuming, with_encodings
from optiml.search.exchanges import exchanges
from optiml.search.state import Search

if TYPE_CHECKING:
    from anywidget import AnyWidget
    from IPython.display import DisplayHandle

    from optiml.report.widget import Explorer

GoOn = Callable[[Limits, Sequence[Steered]], "Result"]  # runs one more leg, with these limits on the run's totals


class Result(Outcome):
    """Returned by `optimize` and `load`. Every figure is measured or predicted, as `evidence` says."""

    def __init__(
        self,
        search: Search,
        run_dir: Path | None,
        go_on: GoOn | None = None,
        folder: Path | None = None,
        *,
        is_loaded: bool = False,
    ) -> None:
        super().__init__(search, run_dir)
        self._folder = folder or run_dir or Path(os.devnull)  # the run's, be it a temporary one
        self._go_on, self._is_loaded = go_on, is_loaded
        self._searching = threading.Lock()  # an explorer's buttons search in the background
        self._explorers: list[Explorer] = []
        self._summaries: list[DisplayHandle] = []

    def explore(self) -> "AnyWidget":
        """The search tree as a notebook widget, with controls that make the search go on."""
        if importlib.util.find_spec("anywidget") is None:
            raise UnsupportedError(
                "explore() needs anywidget. Install it (pip install anywidget) and reload the page, "
                "or write the same view to a file with report('trace.html')."
            )
        return self._explorer()

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the run to a file whose name ends in .html, .md, .json, .csv or .graphml. Returns its path."""
        path = Path(path).expanduser()
        if path.suffix.lower() not in ENDINGS:
            raise InputError(
                f"The name {path} does not say which format to write. End it in one of {', '.join(ENDINGS)}."
            )
        write_output(self._folder, path, self._report(path.suffix.lower()).encode())
        return path

    def resume(
        self,
        *,
        candidates: int | None = None,
        gpu_runs: int | None = None,
        seconds: float | None = None,
        dollars: float | None = None,
        model: str | None = None,
        focus: int | None = None,
        prune: int | Iterable[int] = (),
        hint: str | None = None,
        add: Addition | None = None,
        parent: int | None = None,
    ) -> "Result":
        """Go on searching. This result is brought up to date, and returned.

        The limits come on top of what the run has used. `focus` is the candidate to go on from (0 for the whole
        tree), `prune` gives up branches, `hint` is told to the model, and `add` is your own edit of `parent` (the
        winner by default): its main file as text or a path, or `{file: text}`. With no arguments, the run goes on
        under the limits that it had.
        """
        more = {"candidates": candidates, "gpu_runs": gpu_runs, "seconds": seconds, "dollars": dollars}
        return self._resume(Wishes(more, model, focus, prune, hint, add, parent))

    def to_torch(self) -> Any:
        """The winner, or the original if nothing was better, as a PyTorch operator with the entry's arguments."""
        return custom_op(self._search.started, (self._winner or self._search.root).edit.program)

    def export(self, path: str | os.PathLike[str]) -> int:
        """Write each of the model's replies with its prompt, verdict and reward as JSON Lines. Returns how many."""
        lines = [json.dumps(row) + "\n" for row in self._exchanges()]
        write_output(self._folder, Path(path).expanduser(), "".join(lines).encode())
        return len(lines)

    def __repr__(self) -> str:
        low, high = self.interval
        gain = (
            f"{self.speedup:.3g}x {self.evidence} ({low:.3g} to {high:.3g}){proviso(self._winner)}"
            if self._winner
            else f"no gain {self.evidence}"
        )
        return f"<optiml.Result: {gain}, {len(self._search.nodes) - 1} candidates>"

    def _repr_html_(self) -> str:
        return summary_html(self, self._search)

    def _ipython_display_(self) -> None:
        """As an output that can be updated, so that it follows `resume`."""
        from IPython.display import display

        self._summaries.append(display(self._bundle(), raw=True, display_id=True))

    def _exchanges(self) -> Iterable[dict[str, Any]]:
        return exchanges(self._search)

    def _bundle(self) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _update_summaries(self) -> None:
        for summary in self._summaries:
            summary.update(self._bundle(), raw=True)

    def _report(self, ending: str) -> str:
        self._search.started = with_encodings(self._search.started, self._folder)
        return search_report(self, self._search, ending)

    def _explorer(self) -> "AnyWidget":
        from optiml.report.widget import Explorer

        if not self._explorers:
            self._adopt(Explorer())
        return self._explorers[-1]

    def _adopt(self, explorer: "Explorer") -> None:
        """From now on it shows this result, and its controls resume it."""
        obstacle = obstacle_to_resuming(self._folder, self._search.started) if self._is_loaded else ""
        self._explorers.append(explorer)
        explorer.steer_with(self.resume, obstacle and f"This run cannot go on here. {obstacle}")
        explorer.show(self._search)

    def _resume(self, wishes: Wishes) -> "Result":
        if self._go_on is None:
            raise InputError("This result has no run to go on with.")
        if not self._searching.acquire(blocking=False):
            doing = [each.activity for each in self._explorers if each.activity]
            where = f"from its explorer ({doing[0]}). Wait, or press Stop there" if doing else "in another thread"
            raise InputError(f"A search is already running on this result, {where}.")
        try:
            later = self._go_on(*plan(self._search, wishes))
        finally:
            self._searching.release()
        if type(later) is not type(self):  # an earlier release's run of a whole program, which began anew
            return later
        self._hold(later._search)
        self._update_summaries()
        explorers, self._explorers = self._explorers + later._explorers, []
        for explorer in explorers:
            self._adopt(explorer)
        return self
