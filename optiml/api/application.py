"""Optimizing an application, and its result."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optiml.api.folder import Folder, explaining_a_full_disk
from optiml.api.limits import checked_limits
from optiml.api.progress import watched
from optiml.api.result import Result
from optiml.core.application import TARGETS, ApplicationRun, Project, read_application
from optiml.core.errors import InputError
from optiml.core.events import Abandoned, Limits, Started
from optiml.core.journal import has_begun, read_journal
from optiml.core.records import Program, Speedup, Terms
from optiml.report.application import Application
from optiml.report.application_pages import summary_html
from optiml.report.outcome import Outcome
from optiml.report.reports import application_report
from optiml.report.steering import Wishes, plan
from optiml.runner.application.capture import Captured
from optiml.runner.application.prompts import is_due, number_of, searches_in, waiting_prompts
from optiml.runner.application.run import Legs, Vet, run_application
from optiml.runner.application.shares import Leg, first_legs, shared_out
from optiml.runner.panel import Panel
from optiml.runner.prompt_files import write_prompts
from optiml.runner.stored import Call, load_call
from optiml.search import fold
from optiml.search.exchanges import exchanges
from optiml.search.state import Search, Watch
from optiml.toolchain.cards import card_named, known_card
from optiml.workers.machine import DEFAULT_CARD

if TYPE_CHECKING:
    import pandas
    from anywidget import AnyWidget

    from optiml.report.widget import ApplicationExplorer


class ApplicationResult(Result):
    """Its figures and its files are the whole application's. `trials` and `tree` are those of the heaviest target."""

    def __init__(self, folder: Folder, call: Call | None = None) -> None:
        self._home, self._call = folder, call
        self._widget: ApplicationExplorer | None = None
        self._read()
        super().__init__(self._heaviest, folder.run_dir, folder=folder.path)

    @property
    def kernels(self) -> "pandas.DataFrame":
        """A row for each kernel, the heaviest first: its share of the time, its speedup, and why it was left alone."""
        import pandas

        return pandas.DataFrame(self._application.rows)

    @property
    def files(self) -> dict[str, str]:
        """Those that a patch may change, by path from the application's folder."""
        return self._application.files

    @property
    def source(self) -> str:
        """The one source that was given, or else the file of the heaviest target."""
        return self.files[self._main]

    @property
    def diff(self) -> str:
        return self._application.diff

    @property
    def no_gain(self) -> str:
        reasons = (f"`{each.name}`: {each.reason}." for each in self._run.kernels if each.target)
        return "" if self.edits else " ".join(reasons)

    @property
    def runner_up(self) -> dict[str, str]:
        """The files with graphs too, if those save wall time but make the kernels' own time longer."""
        return self._application.runner_up

    @property
    def speedup(self) -> float:
        """Of the time in kernels and memsets, libraries' included; the geometric mean over the `run` commands."""
        return self._application.speedup

    @property
    def interval(self) -> tuple[float, float]:
        return self._application.interval

    @property
    def workloads(self) -> list[Speedup]:
        return list(self._run.gpu_times)

    @property
    def wall_times(self) -> list[Speedup]:
        """Of each `run` command, from its start to its end. Empty without a GPU."""
        return list(self._run.wall_times)

    @property
    def edits(self) -> list[str]:
        return self._application.edits

    @property
    def stop_reason(self) -> str:
        return self._run.stop_reason

    @property
    def assumptions(self) -> list[str]:
        """The application's, and then what only some of the winners in the patch rest on."""
        return self._application.assumptions

    @property
    def cost(self) -> dict[str, float]:
        costs = [Outcome(search, None).cost for search in self._searches.values() or [self._heaviest]]
        return {name: sum(each[name] for each in costs) for name in costs[0]} | {"seconds": self._run.seconds}

    def diff_without(self, *kernels: str) -> str:
        """The patch without these kernels' edits. It has not been built, run or timed, and its first line says so."""
        return self._application.diff_without(kernels)

    def to_torch(self) -> Any:
        raise InputError("An application has no one entry point to make an operator of. Apply its diff instead.")

    def __repr__(self) -> str:
        gain = f"{self.speedup:.3g}x {self.evidence}" if self.edits else f"no gain {self.evidence}"
        return f"<optiml.Result: {gain}, {len(self._application.edited)} of {len(self._run.kernels)} kernels patched>"

    def _repr_html_(self) -> str:
        return summary_html(self._application)

    def _exchanges(self) -> Iterable[dict[str, Any]]:
        return (row | {"target": name} for name, search in self._searches.items() for row in exchanges(search))

    def _report(self, ending: str) -> str:
        return application_report(self, self._application, ending)

    def _explorer(self) -> "AnyWidget":
        from optiml.report.widget import ApplicationExplorer

        self._widget = self._widget or ApplicationExplorer()
        self._widget.show(self._application)
        return self._widget

    @property
    def _application(self) -> Application:
        return Application(self._run, self._searches)

    @property
    def _begun_by(self) -> Call:
        return self._call or load_call(self._home.path)

    @property
    def _heaviest(self) -> Search:
        """An empty one, if no kernel could be searched."""
        if self._searches:
            return next(iter(self._searches.values()))
        run, card = self._run, known_card(self._run.card) or card_named(DEFAULT_CARD)
        return Search(Started(Program(run.given, self._main, ""), run.given, Terms(card), run.evidence, ()))

    @property
    def _main(self) -> str:
        names = (*self._run.project.files, *(each.file for each in self._run.kernels), *self._run.given)
        return next(name for name in names if name in self._run.given)

    def _read(self) -> None:
        self._run: ApplicationRun = read_application(self._home.path)
        folders = {name: self._home.path / TARGETS / name for name in self._run.targets}
        self._searches = {name: fold.replay(read_journal(each)) for name, each in folders.items() if has_begun(each)}
        if not self._searches and self._run.stop_reason == "unfinished":
            raise InputError(f"The run in {self._home.path} ended before any search began, so it has no result.")

    def _take_replies(self, wishes: Wishes) -> Result:
        """Only the searches with news go on, if there are any. They drop the prompts that were not on offer."""
        offered = waiting_prompts(self._home.path)
        digits = {folder.name: digit for digit, folder in searches_in(self._home.path).items()}
        due = [name for name in self._searches if is_due(self._home.path / TARGETS / name)]
        searches = {name: self._searches[name] for name in due} or self._searches

        def with_news(captured: Captured) -> dict[str, Leg]:
            legs = self._legs(searches, wishes, captured)
            for name, leg in legs.items():
                unseen = [id for id in searches[name].waiting_prompts if number_of(id, digits[name]) not in offered]
                legs[name] = replace(leg, steering=[Abandoned(id, is_free=True) for id in unseen])
            return legs

        return self._go_on_with(with_news)

    def _resume(self, wishes: Wishes) -> Result:
        return self._go_on_with(lambda captured: self._legs(self._searches, wishes, captured))

    def _legs(self, searches: Mapping[str, Search], wishes: Wishes, captured: Captured) -> dict[str, Leg]:
        """Further amounts are shared out among the targets, and a hint goes to each. Nodes are the heaviest's."""
        searched = [each for each in captured.targets if each.name in searches]
        shares, legs = shared_out(Limits(**wishes.more), searched, self._begun_by.device), {}  # type: ignore[arg-type]
        for name, search in searches.items():
            more = {unit: getattr(shares[name], unit) for unit in wishes.more} if name in shares else {}
            own = wishes if search.started == self._heaviest.started else Wishes({}, wishes.model, hint=wishes.hint)
            limits, steering = plan(search, replace(own, more=more))
            legs[name] = Leg(checked_limits(limits), steering)
        return legs

    def _go_on_with(self, legs: Legs) -> Result:
        self._read()
        _leg(self._home, self._run.project, self._begun_by, legs)
        self._read()
        self._hold(self._heaviest)
        self._update_summaries()
        if self._widget:
            self._widget.show(self._application)
        return self


def begin_application(folder: Folder, project: Project, call: Call, limits: Limits, vet: Vet | None = None) -> Result:
    """Or go on with it, if the folder holds its run. `limits` are as the user gave them."""
    checked = folder.checked(limits)
    Panel(checked, call.price, learn=False)  # so that a model which cannot be used is refused before the build
    legs = functools.partial(first_legs, checked, limits, call.device)
    return _leg(folder, project, call, legs, vet, limits)


def _leg(
    folder: Folder, project: Project, call: Call, legs: Legs, vet: Vet | None = None, asked: Limits | None = None
) -> Result:
    def leg(watch: Watch) -> Result:
        with explaining_a_full_disk(folder.path):
            run = run_application(folder.path, project, call, legs, watch, vet, asked or Limits())
            result = ApplicationResult(folder, call)
            if any(search.is_asking for search in result._searches.values()):
                write_prompts(folder.path, waiting_prompts(folder.path))
            found = replace(call.problem, files=run.given, main=result._main, root=Path(project.folder))
            folder.deliver(result, call if project.files else replace(call, problem=found))
        return result

    return watched(leg, has_one_tree=False)
