"""One call of `predict`."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.records import Doubt, Prediction
from optiml.inputs.problem import Problem
from optiml.languages import Refused, language_of
from optiml.runner.forecaster import Forecaster, Foreseen
from optiml.surrogate import speedup
from optiml.workers.machine import open_machine

_CLOSE = math.log(1.25)  # what `confidence` speaks of
_DOUBTS: dict[Doubt, str] = {
    "trace": "The trace could not follow every launch, so the interval is wide.",
    "card": "The surrogate has not been calibrated on the {card}. It went by the card's properties, and is unsure.",
    "cache": "The surrogate knows only a cold L2, so it is unsure of times with a warm one.",
}


def predict_candidates(given: Problem, candidates: Sequence[tuple[dict[str, str], str]]) -> list[Prediction]:
    """Each candidate is its files and the name of the main one."""
    with open_machine("cpu", given.options.gpu, with_spare=False) as machine:
        language = language_of(given)
        problem = language.reduce(given, machine, prefers_launcher=True)
        studied = language.study(problem, machine, with_oracle=False)
        task, original = studied.task, studied.original
        subject, forecaster = task.subject, Forecaster(task, machine.workers.cpu)
        before = forecaster.foresee(subject.program, original)

        def predict(index: int) -> Prediction:
            which = f"Candidate {index + 1} of {len(candidates)}"
            try:
                program = language.counterpart(given, problem, *candidates[index])
                built = language.build(task, original, program, machine.workers)
            except Refused as reason:
                raise InputError(f"{which} cannot stand in for the original: {reason}.") from None
            found = _compared(before, forecaster.foresee(program, built), subject.card.name)
            if built.identity == original.identity:
                return replace(found, low=1.0, high=1.0, confidence=1.0, notes=("It compiles to the original's code.",))
            return replace(found, notes=(*found.notes, *task.assumptions))

        return list(machine.threads.map(predict, range(len(candidates))))


def confidence(ratio: float, high: float) -> float:
    """Errors in log time fall off about exponentially."""
    return 1 - 0.1 ** (_CLOSE / math.log(high / ratio)) if high > ratio else 1.0


def _compared(original: Foreseen, candidate: Foreseen, card: str) -> Prediction:
    columns = zip(*map(speedup, original.forecasts, candidate.forecasts), strict=True)
    ratio, low, high = map(statistics.geometric_mean, columns)
    notes = [
        f"The trace of {whose} could not run: {each.problem.rstrip('.')}. Its time is a guess from its buffers' size."
        for whose, each in (("the original", original), ("this candidate", candidate))
        if each.problem
    ]
    doubts = {each.doubt for each in (*original.forecasts, *candidate.forecasts)} - {"trace" if notes else None}
    notes += [text.format(card=card) for doubt, text in _DOUBTS.items() if doubt in doubts]
    return Prediction(
        ratio,
        low,
        high,
        statistics.geometric_mean(each.milliseconds for each in candidate.forecasts),
        confidence(ratio, high),
        candidate.forecasts[0].limiter if candidate.observations[0].is_traced else None,
        tuple(notes),
    )
