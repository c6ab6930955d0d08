"""The application as it was given: built, run and read."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from optiml.inputs.application.buffers import nudged, regions_of
from optiml.inputs.application.comparison import Region, compared
from optiml.inputs.application.host_names import Parameter, meanings
from optiml.inputs.application.units import Kernel, LeftAlone, Units
from optiml.inputs.application.workspace import Workspace
from optiml.toolchain.names import demangled
from optiml.workers.capture.libraries import cupti_library, stand_in_library
from optiml.workers.capture.records import EMULATED_SECONDS, Launched, Observation, Plan, Total
from optiml.workers.machine import build_helpers

_MOST_READ = 60  # kernels, the heaviest first
_TOY_MS = 0.025  # a launch this short is mostly its latency
_COSTLIER = 4  # a patched program may be so many times dearer to emulate


class Baseline:
    """Commands are known by their place among the project's, the timed ones first."""

    has_model = False  # which may fuse launches that no rewrite can

    def __init__(self, workspace: Workspace, beside: "Baseline | None" = None) -> None:
        """`beside` is the original, if this is another version that is to be compared with it."""
        self.workspace, self.commands = workspace, (*workspace.project.run, *workspace.project.checks)
        self.labels = tuple(map(workspace.project.shown, self.commands))
        with ThreadPoolExecutor() as threads:  # with a cold cache, these take as long as many a build
            build_helpers(workspace.place, threads)
            threads.submit(cupti_library if workspace.place.is_gpu else stand_in_library)
            compiled = workspace.build_original()
        self._symbols = frozenset(symbol for unit in compiled for symbol in unit.kernels)
        plans = (beside.plan_beside(at) if beside else Plan(workspace.new_folder()) for at in range(len(self.commands)))
        self.runs = [
            workspace.run_original(text, replace(plan, sampled=self._symbols))
            for text, plan in zip(self.commands, plans, strict=True)
        ]
        self.timed = self.runs[: len(workspace.project.run)]
        self.units = Units(compiled, workspace, {path for run in self.runs for path in run.executables})
        self.totals = dict(sorted(totals_of(self.timed).items(), key=lambda each: -each[1].ms))
        self.kernels: dict[str, Kernel] = {}
        self.reasons = dict.fromkeys(self.totals, "it takes too little of the time")  # unless it is searched
        for symbol in list(self.totals)[:_MOST_READ]:
            try:
                self.kernels[symbol] = self.units.kernel(symbol)
            except LeftAlone as reason:
                self.reasons[symbol] = str(reason)

    @property
    def is_toy(self) -> bool:
        own = [self.totals[symbol] for symbol in self.kernels]
        return bool(own) and all(total.ms < _TOY_MS * total.launches for total in own)

    @functools.cached_property
    def regions(self) -> list[list[Region]]:
        """For each command."""
        return [regions_of(run, self.kernels) for run in self.runs]

    @functools.cached_property
    def meanings(self) -> dict[str, list[Parameter]]:
        return meanings(self.kernels.values())

    @functools.cached_property
    def launches(self) -> list[Launched]:
        """Those that were looked at, in their order."""
        return [replace(each, command=at) for at, run in enumerate(self.timed) for each in run.launches]

    def ms_of(self, kernels: Iterable[Kernel]) -> float:
        return sum(self.totals[each.symbol].ms for each in kernels)

    def plan_beside(self, at: int, *, nudges: bool = False) -> Plan:
        """For a run of one command that is to be compared with the first."""
        run, regions = self.runs[at], self.regions[at]
        return Plan(
            self.workspace.new_folder(),
            self._symbols if nudges else frozenset(),
            allocations=tuple(run.allocations),
            finals=frozenset(each.allocation for each in compared(regions, run) if not run.skipped),
            nudged=nudged(regions) if nudges else (),
            emulated_seconds=EMULATED_SECONDS if run.skipped else _COSTLIER * EMULATED_SECONDS,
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
