"""Forecasts for a task's programs: and storing what is then measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optiml.core.records import Forecast, Program
from optiml.core.task import Task
from optiml.surrogate import Observation, Surrogate, store
from optiml.surrogate.data import Measurement, Origin
from optiml.toolchain.build import Build
from optiml.toolchain.find import toolchain
from optiml.verify.examiner import prober
from optiml.workers.worker import Pool

_WARM_CACHE = 2.0  # the error factor, since the model knows only a cold L2


@dataclass(frozen=True)
class Foreseen:
    """One program, on each of the task's workloads."""

    observations: tuple[Observation, ...]
    forecasts: tuple[Forecast, ...]
    problem: str  # why some trace could not run


class Forecaster:
    def __init__(self, task: Task, cpu: Pool, *, learn: bool = True) -> None:
        self.task, self.cpu, self.learn = task, cpu, learn
        self.surrogate = Surrogate.load(task.subject.card, learned=learn)
        self.seen: dict[str, tuple[Observation, ...]] = {}  # by the program's digest

    def foresee(self, program: Program, built: Build) -> Foreseen:
        probe, workloads = prober(self.cpu, self.task.subject, built), self.task.workloads
        sightings = [probe(workload, "counters") for workload in workloads]
        observations = tuple(
            Observation.of(None if each.problem else each.profile, each.calls, workload.nbytes)
            for each, workload in zip(sightings, workloads, strict=True)
        )
        self.seen[program.digest] = observations
        problem = next((each.problem for each in sightings if each.problem), "")
        return Foreseen(observations, tuple(map(self._forecast, observations)), problem)

    def remember(self, program: Program, origin: Origin, milliseconds: Sequence[float]) -> None:
        """Store a measurement for later runs."""
        if not milliseconds or not self.learn or self.task.options.cache != "cold":
            return
        subject = self.task.subject
        where = subject.card, toolchain().version, subject.program.digest
        rows = zip(self.task.workloads, milliseconds, self.seen.get(program.digest, ()), strict=False)
        store.add([Measurement(*where, w.label, program.digest, origin, ms, seen.compacted()) for w, ms, seen in rows])

    def _forecast(self, seen: Observation) -> Forecast:
        found = self.surrogate.forecast(seen)
        if self.task.options.cache == "cold" or found.doubt == "trace":
            return found
        low, high, spread = (
            found.low_ms / _WARM_CACHE,
            found.high_ms,
            math.hypot(found.spread, math.log(_WARM_CACHE) / 2),
        )
        return replace(found, low_ms=low, high_ms=high, spread=spread, doubt=found.doubt or "cache")
