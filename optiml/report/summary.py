"""A run in a few sentences: how much faster, how sure, what changed, why it helped, and how much is left."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass

from optiml.report.counters import compare
from optiml.report.no_gain import commonest_failures, why_no_gain
from optiml.report.number_format import BOTTLENECKS, counted, duration, times
from optiml.report.outcome import Outcome
from optiml.search.state import Search
from optiml.search.tree import Node

_STOPS = {
    "candidates": "stopped at its limit on candidates",
    "gpu_runs": "stopped at its limit on GPU runs",
    "seconds": "stopped at its time limit",
    "dollars": "stopped at its limit on dollars",
    "exhausted": "ran out of edits to try",
    "interrupted": "was interrupted",
    "unfinished": "has not finished",
    "waiting": "awaits replies to its prompts (optiml ask RUN)",
}
_OUTCOMES = {
    "valid": "passed",
    "restricted": "gave up a property",
    "failed": "failed",
    "unsupported": "could not be checked",
    "skipped": "skipped by the forecast",
    "duplicate": "repeated another",
    "pending": "not reached",
}


@dataclass(frozen=True)
class Summary:
    subject: str
    headline: str
    evidence: str
    has_gain: bool
    answers: dict[str, list[str]]


def summarize(result: Outcome, search: Search) -> Summary:
    winner, started = search.winner, search.started
    timings = [
        f"{duration(each.original_ms)}{f' → {duration(each.milliseconds)}' * bool(winner)} at {each.workload}"
        for each in result.workloads
    ]
    if winner:
        answers = {
            "Time": timings,
            "How sure": _certainty(result, search, winner),
            "What changed": _changes(result),
            "Why it helped": _causes(search, winner),
        }
    else:
        answers = {
            "Outcome": [why_no_gain(search).text],
            "Why they failed": commonest_failures(search),
            "Time": timings,
            "What limits it": _limit(search.root),
        }
    answers["What is left"] = _headroom(result, winner or search.root, search)
    if not winner and search.is_finished and search.root.status == "valid":
        answers["What to try"] = _advice(search)
    answers["Search"] = [f"{tally(search)} It {_STOPS.get(result.stop_reason, f'stopped: {result.stop_reason}')}."]
    return Summary(
        subject(search),
        headline(search, result.speedup),
        f"{result.evidence} {'on' if search.is_measured else 'for'} {started.terms.card.name}",
        winner is not None,
        {question: lines for question, lines in answers.items() if lines},
    )


def subject(search: Search) -> str:
    return f"{search.started.program.entry} in {search.started.program.main}"


def headline(search: Search, speedup: float) -> str:
    if search.winner:
        return f"{times(speedup)} faster"
    if search.stop_reason == "waiting":
        return "Waiting for replies"
    return "No gain" if search.is_finished else "No confirmed gain yet"


def tally(search: Search) -> str:
    counts = Counter[str](node.status for node in search.nodes[1:])
    parts = ", ".join(f"{counts[status]:,} {words}" for status, words in _OUTCOMES.items() if counts[status])
    return f"{counted(counts.total(), 'candidate')} in {search.seconds:,.0f} s{f': {parts}' * bool(parts)}."


def known_speedup(search: Search, node: Node) -> float | None:
    """A skipped program's is a forecast, and a wrong program has none."""
    if node.status == "skipped" and node.estimate and search.root.measured_ms:
        return search.root.measured_ms / node.estimate.milliseconds
    return search.speedup(node) if node.status in ("valid", "restricted") else None


def winning_path(search: Search) -> list[Node]:
    """From the original to the winner; empty if there is none."""
    return list(winner.lineage())[::-1] if (winner := search.winner) else []


def _certainty(result: Outcome, search: Search, winner: Node) -> list[str]:
    low, high = map(times, result.interval)
    mean = ", as a geometric mean over the workloads" * (len(result.workloads) > 1)
    how = "Timed again in a fresh process, in turns with the original."
    if not search.is_measured:
        how = "No GPU was used, so this is a forecast: measure before you ship."
    tests = winner.verdict.tests if winner.verdict else 0
    sure = [f"Between {low} and {high}{mean}. {how}", f"It passed {counted(tests, 'test')} against the original."]
    cliffs = sum(note.startswith("Cliff:") for note in result.assumptions)
    return sure + [f"It is much slower on {counted(cliffs, 'other input')}: see the cliffs it reports."] * bool(cliffs)


def _changes(result: Outcome) -> list[str]:
    marks = Counter(line[0] for line in result.diff.split("\n") if line and not line.startswith(("+++ b/", "--- a/")))
    edits = result.edits
    steps = edits if len(edits) == 1 else [f"{index}. {title}" for index, title in enumerate(edits, 1)]
    return [*steps, f"{counted(marks['+'], 'line')} added and {marks['-']:,} removed."]


def _causes(search: Search, winner: Node) -> list[str]:
    """The original's bottleneck, the reasoning of the edit that gained most, and the counters that improved most."""
    _, decisive = max(
        itertools.pairwise(winning_path(search)),
        key=lambda step: (known_speedup(search, step[1]) or 0) / (known_speedup(search, step[0]) or 1),
    )
    lines = [f"The original was limited by {kind}."] if (kind := _bottleneck(search.root)) else []
    lines = [" ".join([*lines, decisive.edit.rationale]).strip()]
    if comparison := compare(search.root, winner):
        better = sorted((row for row in comparison.rows if row.gain > math.log(1.1)), key=lambda row: -row.gain)[:3]
        if moves := "; ".join(f"{row.label} {row.before} → {row.after}" for row in better):
            lines.append(f"{moves} ({comparison.origin}).")
    return [line for line in lines if line]


def _bottleneck(node: Node) -> str:
    return BOTTLENECKS[node.bottleneck] if node.bottleneck else ""


def _limit(node: Node) -> list[str]:
    return [each.text for each in node.diagnosis.bottlenecks[:1]] if node.diagnosis else []


def _headroom(result: Outcome, node: Node, search: Search) -> list[str]:
    floor = node.diagnosis.floor_ms if node.diagnosis else None
    lines = []
    if floor and result.workloads:
        first = result.workloads[0]  # the one that is traced and profiled
        where = f" at {first.workload}" * (len(result.workloads) > 1)
        roof = f"the card's roofline for this work is {duration(floor)}{where}"
        if first.milliseconds > 1.02 * floor:
            lines.append(f"Up to {times(first.milliseconds / floor)} more: {roof}.")
        else:
            lines.append(f"Little or nothing: {roof}.")
    if node is not search.root and (kind := _bottleneck(node)):
        lines.append(f"It is now limited by {kind}.")
    return [" ".join(lines)] if lines else []


def _advice(search: Search) -> list[str]:
    ideas = []
    if search.stop_reason == "waiting":
        return ["Answer the prompts, and the search goes on."]
    if search.stop_reason != "exhausted":
        ideas.append("a larger budget")
    if search.limits.model is None:
        ideas.append("a language model (model=), which can write another algorithm")
    if lost := {
        name for node in search.nodes if node.status == "restricted" and node.verdict for name in node.verdict.losses
    }:
        ideas.append(f"allow={sorted(lost)}, if your callers can do without")
    text = "; or ".join(ideas)
    return [f"{text[0].upper()}{text[1:]}."] if text else []
