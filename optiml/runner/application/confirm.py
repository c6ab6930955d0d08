"""The last word on an application: its winners together, built and run by the user's own commands."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from optiml.core.application import Change, Loop, patched
from optiml.core.records import Speedup, Verdict
from optiml.inputs.application.workspace import failure, last_words
from optiml.report.no_gain import gist
from optiml.runner.application.baseline import times_by_signature
from optiml.runner.application.capture import SHORT_SECONDS, StoredTarget
from optiml.runner.application.judge import Judge
from optiml.source.saved_text import RUNNER_UP
from optiml.workers.capture.records import Observation, Plan

_LEAST_GAIN = 1.02  # of a kernel in the program, below which a patch is not worth its lines
_SLOWER_GPU = 1.01
_SLOWER_WALL, _WALL_SECONDS = 1.15, 0.15  # a whole process's time is no fine measurement
_LEAST_SAVING = 0.002  # likewise, as a share of the time that the patched program is expected to take
_PLAIN_RUNS, _LEAST_WALL_GAIN = 3, 1.1  # for a graph, whose gain is in the launches that capture slows down
_NO_SIBLING = "no `run` command launches it, and the instance that they launch is not patched"

Runs = Sequence[Sequence[Observation]]  # for each timed command


@dataclass(frozen=True)
class Winner:
    target: StoredTarget
    changes: tuple[Change, ...]
    speedup: float  # that its search leads one to expect
    bounds: tuple[float, float]  # as shares of that
    caveat: str = ""  # to follow its kernel's name

    @property
    def saved_ms(self) -> float:
        return self.target.ms * (1 - 1 / self.speedup)


@dataclass(frozen=True)
class Trial:
    """The application with some winners."""

    winners: tuple[Winner, ...] = ()
    problem: str = ""
    runs: Runs = ()
    notes: tuple[str, ...] = ()
    known: Collection[str] = ()  # the signatures of the original's kernels
    loops: tuple[Loop, ...] = ()  # that are graphs in it
    wall_times: tuple[Speedup, ...] = ()  # with those, of runs that were not watched
    runner_up: tuple[Loop, ...] = ()  # that it may have as graphs too, at some cost in the GPU's time

    @functools.cached_property
    def times(self) -> dict[str, float]:
        """By the original kernels' signatures. A target's kernels share its time, which includes that of its CUB."""
        times = times_by_signature(map(_fastest, self.runs))
        callers = [each.target for each in self.winners if any("cub::" in change.text for change in each.changes)]
        added = [each for each in times if callers and "cub::" in each and each not in self.known]
        library_ms = sum(map(times.pop, added))
        for target in (each.target for each in self.winners):
            inner = [each for each in times if target.patch and f"{target.patch.namespace}::" in each]
            own = [each for each in times if each in target.kernels or each in inner]
            ms = sum(map(times.pop, own)) + (library_ms / len(callers) if target in callers else 0)
            times |= {signature: ms * before / (target.ms or 1) for signature, before in target.kernels.items()}
        return times

    def ms_of(self, target: StoredTarget) -> float:
        return sum(self.times[each] for each in target.kernels)


@dataclass
class Confirmation:
    judge: Judge
    given: dict[str, str]  # the files that a patch may change
    must_gain: bool  # False if the search was for other sizes than the program's
    deadline: float = math.inf  # by time.monotonic, for the builds after the first
    loops: Sequence[Loop] = ()
    reasons: dict[str, str] = field(default_factory=dict)  # why each winner that is left out is, by its target

    def __post_init__(self) -> None:
        """The original is timed again now, while it is still built."""
        self._baseline, self._workspace = self.judge.baseline, self.judge.baseline.workspace
        self._before = [[run, *self._repeats(at)] for at, run in enumerate(self._baseline.timed)]
        self._plain_before = self._plain_runs() if self.loops else []

    def best(self, winners: Sequence[Winner]) -> Trial:
        """And with the loops that no winner has changed as graphs, if that saves more of the wall time than they do."""
        trial = self._best_winners(winners)
        changes = [change for each in trial.winners for change in each.changes]
        loops = tuple(each for each in self.loops if not any(map(each.holds, changes)))
        if not loops or (graphs := self._tried(trial.winners, loops)).problem:
            return trial
        walls = self._speedups(self._plain_before, self._plain_runs(), lambda run: 1000 * run.seconds)
        before, without, within = (
            [_fastest(runs).gpu_ms for runs in each] for each in (self._before, trial.runs or self._before, graphs.runs)
        )
        expected = sum(each.original_ms for each in walls) - sum(before) + sum(without)
        if (wall_ms := sum(each.milliseconds for each in walls)) * _LEAST_WALL_GAIN > expected:
            return trial
        if sum(within) < _SLOWER_GPU * sum(without):
            return replace(graphs, wall_times=walls)
        note = (
            f"With graphs for its loops, the program ends in {wall_ms:.0f} ms and not {expected:.0f} ms, measured. "
            f"But its kernels then take {sum(within):.4g} ms and not {sum(without):.4g} ms, so that patch is only "
            f"offered as {RUNNER_UP}.diff."
        )
        return replace(trial, notes=(*trial.notes, note), runner_up=loops)

    def _best_winners(self, winners: Sequence[Winner]) -> Trial:
        """With those that are right together, and faster. If all together are not, they are added one by one."""
        trial, kept = self._gaining(self._worth_trying(winners)), Trial()
        if not trial.problem:
            return trial
        for winner in trial.winners:
            if kept.winners and time.monotonic() > self.deadline:
                self.reasons[winner.target.name] = "the winners failed together, and the time ran out before its turn"
                continue
            attempt = self._gaining([*kept.winners, winner]) if len(trial.winners) > 1 else trial
            if attempt.problem:
                self.reasons[winner.target.name] = f"with its winner, {attempt.problem}"
            else:
                kept = attempt
        return kept

    def gpu_times(self, trial: Trial) -> tuple[Speedup, ...]:
        """A forecast takes its bounds from those of the winners' searches."""
        speedups = self._speedups(self._before, trial.runs, lambda run: run.gpu_ms)
        if self._workspace.place.is_gpu:
            return speedups
        total = sum(trial.times.values())
        own = [(trial.ms_of(each.target), each.bounds) for each in trial.winners]
        low, high = (total / (total + sum(ms / bounds[at] - ms for ms, bounds in own)) for at in (0, 1))
        return tuple(replace(each, low=each.speedup * low, high=each.speedup * high) for each in speedups)

    def wall_times(self, trial: Trial) -> tuple[Speedup, ...]:
        watched = self._speedups(self._before, trial.runs, lambda run: 1000 * run.seconds)
        return trial.wall_times or (watched if self._workspace.place.is_gpu else ())

    def _plain_runs(self) -> Runs:
        return [
            [self._workspace.run_unwatched(text) for _ in range(_PLAIN_RUNS)] for text in self._workspace.project.run
        ]

    def _repeats(self, at: int) -> list[Observation]:
        if not self._workspace.place.is_gpu or self._baseline.runs[at].seconds > SHORT_SECONDS:
            return []
        return [self._timed_again(at)]

    def _timed_again(self, at: int) -> Observation:
        return self.judge.run(at, replace(self._baseline.plan_beside(at), finals=frozenset()))

    def _worth_trying(self, winners: Sequence[Winner]) -> list[Winner]:
        """One that turns out to gain nothing in the program costs another build."""
        if not self.must_gain or self._workspace.project.kernels:
            return list(winners)
        least = _LEAST_SAVING * (sum(e.gpu_ms for e in self._baseline.timed) - sum(e.saved_ms for e in winners))
        worth = {each.target.name for each in winners if each.saved_ms >= least and each.speedup >= _LEAST_GAIN}
        kept = [each for each in winners if (each.target.sibling_of or each.target.name) in worth]
        for each in (each for each in winners if each not in kept):
            too_little = f"its winner, {each.speedup:.3g}x faster, would save too little of the program's time"
            self.reasons[each.target.name] = _NO_SIBLING if each.target.sibling_of else too_little
        return kept

    def _gaining(self, winners: Sequence[Winner]) -> Trial:
        """Tried again without those that gain little in the program, or only without the slower if time is short."""
        trial = self._tried(tuple(winners)) if winners else Trial()
        if trial.problem or not winners or not self.must_gain:
            return trial
        before, gaining = times_by_signature(map(_fastest, self._before)), list[Winner]()
        least = _LEAST_GAIN if time.monotonic() + self._workspace.build_seconds < self.deadline else 1.0
        for winner in winners:
            old, new = sum(before.get(each, 0.0) for each in winner.target.kernels), trial.ms_of(winner.target)
            if 0 < least * new <= old or winner.target.sibling_of in (each.target.name for each in gaining):
                gaining.append(winner)
            elif winner.target.sibling_of:
                self.reasons[winner.target.name] = _NO_SIBLING
            else:
                self.reasons[winner.target.name] = f"in the program its winner takes {new:.3g} ms, not {old:.3g} ms"
        return replace(trial, problem=self._slowness(trial)) if len(gaining) == len(winners) else self._gaining(gaining)

    def _slowness(self, trial: Trial) -> str:
        """A winner's memsets and its work on the host are not in its kernels' time."""
        on_gpu = self._speedups(self._before, trial.runs, lambda run: run.gpu_ms)
        is_gain = statistics.geometric_mean(each.speedup for each in on_gpu) > 1
        if slower := next((each for each in on_gpu if each.speedup * _SLOWER_GPU < 1 or not is_gain), None):
            old, new = slower.original_ms, slower.milliseconds
            return f"`{slower.workload}` spends {new:.4g} ms on the GPU, against {old:.4g} ms"
        for at, before in enumerate(self._before):
            old, new = max(run.seconds for run in before), min(run.seconds for run in trial.runs[at])
            if self._is_slow(at, trial.runs[at]):
                return f"`{self._baseline.labels[at]}` takes {new:.3g} s, against {old:.3g} s"
        return ""

    def _is_slow(self, at: int, runs: Sequence[Observation]) -> bool:
        most = _SLOWER_WALL * max(run.seconds for run in self._before[at]) + _WALL_SECONDS
        return self._workspace.place.is_gpu and min(run.seconds for run in runs) > most

    def _tried(self, winners: tuple[Winner, ...], loops: tuple[Loop, ...] = ()) -> Trial:
        changes = [change for each in winners for change in each.changes]
        built = self._workspace.build(patched(self.given, changes + [c for each in loops for c in each.changes]))
        if built.status != 0:
            words = gist(built.output.replace(str(self._workspace.folder), "."))
            return Trial(winners, f"the program does not build: {words}")
        firsts = [self.judge.run(at, self._baseline.plan_beside(at)) for at in range(len(self._baseline.commands))]
        runs = [[firsts[at], *self._repeats(at)] for at in range(len(self._before))]
        for at in (at for at, own in enumerate(runs) if self._is_slow(at, own)):  # the host may have been busy
            runs[at].append(self._timed_again(at))
        tested = self._tested()  # now, since a verdict may have the original built again
        verdicts = [*(self.judge.verdict(at, run) for at, run in enumerate(firsts)), tested]
        problem = next((each.reason for each in verdicts if each.status != "passed"), "")
        notes = tuple(dict.fromkeys(note for each in verdicts for note in each.notes))
        return Trial(winners, problem, runs, notes, times_by_signature(self._baseline.timed), loops)

    def _tested(self) -> Verdict:
        if not (text := self._workspace.project.test):
            return Verdict("passed")
        seen = self._workspace.run(text, Plan(self._workspace.new_folder()))
        if seen.skipped or seen.unsupported:
            return Verdict("passed", notes=(f"`{text}` could not be run to its end on the patched program.",))
        if seen.status != 0 or seen.fault:
            return Verdict("failed", f"`{text}` {failure(seen) or 'fails'}.{last_words(seen)}")
        return Verdict("passed", notes=(f"The patched program passes `{text}`.",))

    def _speedups(self, olds: Runs, news: Runs, figure: Callable[[Observation], float]) -> tuple[Speedup, ...]:
        """Of the fastest runs. The bounds are the extremes over all that were made."""
        speedups = []
        for text, *both in zip(self._baseline.labels, olds, news, strict=False):
            old, new = ([figure(run) for run in runs] for runs in both)
            before, after = min(old), min(new)
            speedups.append(Speedup(text, before, after, before / after, min(old) / max(new), max(old) / min(new)))
        return tuple(speedups)


def _fastest(runs: Sequence[Observation]) -> Observation:
    """Other work on the GPU only ever adds time."""
    return min(runs, key=lambda run: run.gpu_ms)
