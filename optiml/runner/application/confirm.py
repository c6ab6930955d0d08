"""The last word on an application: its winners together, built and run by the user's own commands."""

import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from optiml.core.application import Change, patched
from optiml.core.records import Precision, Speedup
from optiml.inputs.application.comparison import buffer_difference, compared, output_difference
from optiml.inputs.application.workspace import failure, last_words
from optiml.report.no_gain import gist
from optiml.runner.application.baseline import Baseline, times_by_signature
from optiml.runner.application.capture import StoredTarget
from optiml.workers.capture.records import EMULATED_SECONDS, Observation, Plan

_LEAST_GAIN = 1.02  # of a kernel in the program, below which a patch is not worth its lines
_SLOWER_GPU = 1.01
_SLOWER_WALL, _WALL_SECONDS = 1.15, 0.15  # a whole process's time is no fine measurement
_SHORT_SECONDS = 3.0  # a command up to this long is timed twice
_HANG_FACTOR, _HANG_SECONDS = 10, 30.0


@dataclass(frozen=True)
class Winner:
    target: StoredTarget
    changes: tuple[Change, ...]
    bounds: tuple[float, float]  # of its search's speedup, as shares of that


@dataclass(frozen=True)
class Trial:
    """The application with some winners."""

    winners: tuple[Winner, ...] = ()
    problem: str = ""
    runs: Sequence[Sequence[Observation]] = ()  # for each command
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def times(self) -> dict[str, float]:
        """By the original kernels' signatures."""
        times, homes = times_by_signature(each[0] for each in self.runs), dict[str, float]()
        for signature, ms in times.items():
            owners = (w.target.signature for w in self.winners if f"{w.target.patch.namespace}::" in signature)
            home = next(owners, signature)
            homes[home] = homes.get(home, 0.0) + ms
        return homes


@dataclass
class Confirmation:
    baseline: Baseline
    given: Mapping[str, str]
    precision: Precision
    ignored: frozenset[str]  # the buffers that the user's keywords speak for
    reasons: dict[str, str] = field(default_factory=dict)  # why each winner that is left out is, by its signature
    _noisy: dict[int, Observation] = field(default_factory=dict)

    def best(self, winners: Sequence[Winner]) -> Trial:
        """With those that are right together, and faster. If all together are not, they are added one by one."""
        if not winners:
            return Trial()
        self._prepare()
        trial = self._gaining(winners)
        if not trial.problem:
            return trial
        kept = Trial()
        for winner in trial.winners:
            attempt = self._gaining([*kept.winners, winner]) if len(trial.winners) > 1 else trial
            if attempt.problem:
                self.reasons[winner.target.signature] = f"with its winner, {attempt.problem}"
            else:
                kept = attempt
        return kept

    def gpu_times(self, trial: Trial) -> tuple[Speedup, ...]:
        """A forecast takes its bounds from those of the winners' searches."""
        speedups = self._speedups(trial, lambda run: run.gpu_ms)
        if self.baseline.workspace.place.is_gpu or not trial.winners:
            return speedups
        total = sum(trial.times.values())
        own = [(trial.times.get(each.target.signature, 0.0), each.bounds) for each in trial.winners]
        low, high = (total / (total + sum(ms / bounds[at] - ms for ms, bounds in own)) for at in (0, 1))
        return tuple(replace(each, low=each.speedup * low, high=each.speedup * high) for each in speedups)

    def wall_times(self, trial: Trial) -> tuple[Speedup, ...]:
        return self._speedups(trial, lambda run: 1000 * run.seconds) if self.baseline.workspace.place.is_gpu else ()

    @functools.cached_property
    def _before(self) -> list[list[Observation]]:
        return [[run, *self._repeats(at)] for at, run in enumerate(self.baseline.runs)]

    def _prepare(self) -> None:
        """What is cheap is run while the original is still built."""
        for at, runs in enumerate(self._before):
            if len(runs) > 1:
                self._noise(at)

    def _repeats(self, at: int) -> list[Observation]:
        workspace, first = self.baseline.workspace, self.baseline.runs[at]
        if not workspace.place.is_gpu or first.seconds > _SHORT_SECONDS:
            return []
        return [self._run(at, replace(self.baseline.plan_beside(at), finals=frozenset()))]

    def _run(self, at: int, plan: Plan) -> Observation:
        first = self.baseline.runs[at]
        plan = plan if first.skipped else replace(plan, emulated_seconds=4 * EMULATED_SECONDS)
        return self.baseline.workspace.run(
            self.baseline.commands[at], plan, _HANG_FACTOR * first.seconds + _HANG_SECONDS
        )

    def _noise(self, at: int) -> Observation:
        """The original once more, with other rounding."""
        if at not in self._noisy:
            self.baseline.workspace.restore(self.given)
            self._noisy[at] = self._run(at, self.baseline.plan_beside(at, nudges=self.precision != "exact"))
        return self._noisy[at]

    def _gaining(self, winners: Sequence[Winner]) -> Trial:
        """Tried again without those that gain nothing in the program."""
        trial = self._tried(tuple(winners)) if winners else Trial()
        if trial.problem or not winners:
            return trial
        before, gaining = times_by_signature(self.baseline.runs), []
        for winner in winners:
            signature = winner.target.signature
            old, new = before.get(signature, 0.0), trial.times.get(signature, 0.0)
            if 0 < _LEAST_GAIN * new <= old:
                gaining.append(winner)
            else:
                self.reasons[signature] = f"in the program its winner takes {new:.3g} ms, against {old:.3g} ms"
        return replace(trial, problem=self._slowness(trial)) if len(gaining) == len(winners) else self._gaining(gaining)

    def _slowness(self, trial: Trial) -> str:
        """A winner's memsets and its work on the host are not in its kernels' time."""
        on_gpu = self._speedups(trial, lambda run: run.gpu_ms)
        is_gain = statistics.geometric_mean(each.speedup for each in on_gpu) > 1
        if slower := next((each for each in on_gpu if each.speedup * _SLOWER_GPU < 1 or not is_gain), None):
            old, new = slower.original_ms, slower.milliseconds
            return f"`{slower.workload}` spends {new:.4g} ms on the GPU, against {old:.4g} ms"
        for at, text in enumerate(self.baseline.commands if self.baseline.workspace.place.is_gpu else ()):
            old, new = max(run.seconds for run in self._before[at]), min(run.seconds for run in trial.runs[at])
            if new > _SLOWER_WALL * old + _WALL_SECONDS:
                return f"`{text}` takes {new:.3g} s, against {old:.3g} s"
        return ""

    def _tried(self, winners: tuple[Winner, ...]) -> Trial:
        workspace, commands = self.baseline.workspace, range(len(self.baseline.commands))
        built = workspace.build(patched(dict(self.given), [change for each in winners for change in each.changes]))
        if built.status != 0:
            return Trial(
                winners, f"the program does not build: {gist(built.output.replace(str(workspace.folder), '.'))}"
            )
        runs = [[self._run(at, self.baseline.plan_beside(at)), *self._repeats(at)] for at in commands]
        problem, notes = self._test()
        for at in commands:
            wrong, more = self._difference(at, runs[at][0])
            problem, notes = wrong or problem, [*more, *notes]
        return Trial(winners, problem, runs, tuple(dict.fromkeys(notes)))

    def _test(self) -> tuple[str, list[str]]:
        workspace = self.baseline.workspace
        if not (text := workspace.project.test):
            return "", []
        seen = workspace.run(text, Plan(workspace.new_folder(), emulated_seconds=4 * EMULATED_SECONDS))
        if seen.skipped or seen.unsupported:
            return "", [f"`{text}` could not be run to its end on the patched program."]
        if seen.status != 0 or seen.fault:
            return f"`{text}` {failure(seen) or 'fails'}.{last_words(seen)}", []
        return "", [f"The patched program passes `{text}`."]

    def _difference(self, at: int, after: Observation) -> tuple[str, list[str]]:
        """What is wrong with a patched run, or else what is to be said of it."""
        before, text = self.baseline.runs[at], self.baseline.commands[at]
        if problem := failure(after) or after.unsupported:
            return f"`{text}` {problem}", []
        if before.skipped or after.skipped:
            return "", [
                f"The patched program builds, but `{text}` is too large to compare on the CPU. Run it on a GPU."
            ]
        regions, noisy = (
            [e for e in self.baseline.regions[at] if e.name not in self.ignored],
            functools.partial(self._noise, at),
        )
        wrong, unsteady = buffer_difference(regions, self.precision, before, after, noisy)
        if wrong:
            return wrong, []
        status = f"its exit status is {after.status}, not {before.status}" if after.status != before.status else ""
        if changed := output_difference(before, after, noisy) or status:
            advice = "If it checks its results more strictly than rounding allows, pass precision='exact'"
            return f"the buffers agree, but {changed}. {advice}", []
        notes = [
            f"The patched program ran `{text}`: the {len(compared(regions, before))} device buffers that its kernels "
            "write agree with the original's, and so do its exit status and the words that it prints."
        ]
        if unsteady:
            names = ", ".join(f"`{each}`" for each in unsteady)
            notes.append(f"{names} agreed only as far as the original does with itself when its rounding changes.")
        return "", notes

    def _speedups(self, trial: Trial, figure: Callable[[Observation], float]) -> tuple[Speedup, ...]:
        """The bounds are the extremes over the runs that were made."""
        speedups = []
        for at, text in enumerate(self.baseline.commands):
            old = [figure(run) for run in (self._before[at] if trial.runs else [self.baseline.runs[at]])]
            new = [figure(run) or 1e-9 for run in trial.runs[at]] if trial.runs else old
            before, after = statistics.mean(old), statistics.mean(new)
            speedups.append(Speedup(text, before, after, before / after, min(old) / max(new), max(old) / min(new)))
        return tuple(speedups)
