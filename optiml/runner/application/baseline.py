"""The application as it was given: built, run and read."""

import functools
from collections import defaultdict
from collections.abc import Iterable

from optiml.inputs.application.buffers import nudged, regions_of
from optiml.inputs.application.comparison import Region, compared
from optiml.inputs.application.units import Kernel, LeftAlone, Units, demangled
from optiml.inputs.application.workspace import Workspace
from optiml.workers.capture.records import Observation, Plan, Total

_MOST_READ = 60  # kernels, the heaviest first


class Baseline:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.commands = workspace, workspace.project.run
        compiled = workspace.build_original()
        self._symbols = frozenset(symbol for unit in compiled for symbol in unit.kernels)
        self.runs = [
            workspace.run_original(text, Plan(workspace.new_folder(), self._symbols)) for text in self.commands
        ]
        self.units = Units(compiled, workspace, {path for run in self.runs for path in run.executables})
        self.totals = dict(sorted(totals_of(self.runs).items(), key=lambda each: -each[1].ms))
        self.kernels: dict[str, Kernel] = {}
        self.reasons = dict.fromkeys(self.totals, "it takes too little of the time")  # for those that are not read
        for symbol in list(self.totals)[:_MOST_READ]:
            try:
                self.kernels[symbol] = self.units.kernel(symbol)
            except LeftAlone as reason:
                self.reasons[symbol] = str(reason)

    @functools.cached_property
    def regions(self) -> list[list[Region]]:
        """For each command."""
        return [regions_of(run, self.kernels) for run in self.runs]

    def plan_beside(self, at: int, *, nudges: bool = False) -> Plan:
        """For a run of one command that is to be compared with the first."""
        run, regions = self.runs[at], self.regions[at]
        finals = frozenset(each.allocation for each in compared(regions, run) if not run.skipped)
        return Plan(
            self.workspace.new_folder(),
            self._symbols if nudges else frozenset(),
            allocations=tuple(run.allocations),
            finals=finals,
            nudged=nudged(regions) if nudges else (),
        )


def totals_of(runs: Iterable[Observation]) -> dict[str, Total]:
    """By symbol."""
    totals: defaultdict[str, Total] = defaultdict(Total)
    for symbol, total in (each for run in runs for each in run.totals.items()):
        totals[symbol] += total
    return dict(totals)


def times_by_signature(runs: Iterable[Observation]) -> dict[str, float]:
    """A kernel's demangled signature is the same in every build."""
    totals, times = totals_of(runs), defaultdict[str, float](float)
    for symbol, signature in demangled(totals, with_parameters=True).items():
        times[signature] += totals[symbol].ms
    return dict(times)
