"""`check` and `predict` for whole programs, whose kernels are paired with another version's and taken one by one."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.records import Prediction, Program, Verdict
from optiml.inputs.application.launcher import MAIN
from optiml.inputs.application.pairing import counterpart
from optiml.inputs.application.program import Whole, as_project
from optiml.inputs.application.target import Target
from optiml.inputs.application.units import LeftAlone
from optiml.inputs.application.workspace import open_workspace
from optiml.inputs.problem import Problem
from optiml.runner.application.baseline import Baseline, times_by_signature
from optiml.runner.application.judge import Judge
from optiml.runner.application.targets import problems_of
from optiml.runner.check import check_candidate
from optiml.runner.predict import confidence, predict_candidates
from optiml.workers.machine import place_for

Version = tuple[dict[str, str], str]  # its files, and the name of the main one
_GRIDS = "How the host code computes its grids was compared at the program's own size only."


@dataclass(frozen=True)
class _Original:
    baseline: Baseline
    problem: Problem
    targets: list[tuple[Target, Problem]]

    @contextlib.contextmanager
    def other(self, version: Version) -> Iterator[Baseline]:
        """Raises InputError if it does not build or run."""
        project, (files, main) = self.baseline.workspace.project, version
        named = {self.problem.main if name == main else name: text for name, text in files.items()}
        with open_workspace(replace(project, files=project.files | named), self.baseline.workspace.place) as workspace:
            yield Baseline(workspace, beside=self.baseline)

    def pairs(self, other: Baseline) -> Iterator[tuple[Target, Problem, Program]]:
        """For the kernels that changed. Raises LeftAlone for one that has no counterpart."""
        for target, problem in self.targets:
            program = counterpart(target, other.kernels.values(), other.launches, other.units)
            if program.files != target.program.files:
                yield target, replace(problem, origin=replace(problem.origin, is_toy=False)), program


def check_program(problem: Problem, whole: Whole, version: Version, device: str) -> Verdict:
    try:
        with _opened(problem, whole, device) as original, contextlib.ExitStack() as stack:
            try:
                other = stack.enter_context(original.other(version))
            except InputError as error:
                return Verdict("failed", str(error))
            judge = Judge(original.baseline, problem.options)
            verdicts = [judge.verdict(at, run) for at, run in enumerate(other.runs)]
            if all(each.status == "passed" for each in verdicts):
                verdicts += [check_candidate(own, each.files, MAIN, device) for _, own, each in original.pairs(other)]
    except (UnsupportedError, LeftAlone) as reason:
        return Verdict("unsupported", str(reason))
    if failed := next((each for each in verdicts if each.status != "passed"), None):
        return failed
    losses = {name: how for each in verdicts for name, how in each.losses.items()}
    notes = dict.fromkeys([*(note for each in verdicts for note in each.notes), _GRIDS])
    return Verdict("passed", losses=losses, notes=tuple(notes), tests=sum(each.tests or 1 for each in verdicts))


def predict_programs(problem: Problem, whole: Whole, versions: Sequence[Version]) -> list[Prediction]:
    with _opened(problem, whole, "cpu") as original:
        predictions = []
        for number, version in enumerate(versions, 1):
            try:
                with original.other(version) as other:
                    predictions.append(_predicted(original, other))
            except (InputError, LeftAlone) as error:
                raise InputError(f"Candidate {number} of {len(versions)} cannot be forecast: {error}") from None
    return predictions


def _predicted(original: _Original, other: Baseline) -> Prediction:
    """The speedup is over every launch that each program makes. Its bounds come from the kernels that changed."""
    before, after = (sum(times_by_signature(each.timed).values()) for each in (original.baseline, other))
    parts = [
        (original.baseline.ms_of(target.kernels), predict_candidates(problem, [(program.files, MAIN)])[0])
        for target, problem, program in original.pairs(other)
    ]
    if not parts:
        return Prediction(before / after, before / after, before / after, after, 1.0, None, ("No kernel changed.",))
    rest = before - sum(ms for ms, _ in parts)
    low, middle, high = (rest + sum(ms / getattr(p, name) for ms, p in parts) for name in ("low", "speedup", "high"))
    speedup = before / (middle if original.problem.args else after)  # with args, the search's sizes count
    bounds = speedup * middle / low, speedup * middle / high
    notes = tuple(dict.fromkeys(note for _, each in parts for note in each.notes))
    return Prediction(speedup, *bounds, before / speedup, confidence(speedup, bounds[1]), parts[0][1].limiter, notes)


@contextlib.contextmanager
def _opened(problem: Problem, whole: Whole, device: str) -> Iterator[_Original]:
    project, problem = as_project(problem, whole, device)
    with open_workspace(project, place_for(device, problem.options.gpu)) as workspace:
        baseline = Baseline(workspace)
        yield _Original(baseline, problem, list(problems_of(baseline, problem, workspace.new_folder()).values()))
