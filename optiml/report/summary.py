"""A run in a few sentences: how much faster, how sure, what changed, why it helped, and how much is left."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass

from optiml.report.counters import compare
from optiml.report.number_format import BOTTLENECKS, counted, duration, times
from optiml.report.outcome import Outcome
from optiml.search.confirmed import confirmed_speedup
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
_REASON_CHARACTERS = 160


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
            "Outcome": [_outcome(search)],
            "Why they failed": _failures(search),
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


def _outcome(search: Search) -> str:
    candidates = search.nodes[1:]
    passed = [node for node in candidates if node.is_eligible and search.speedup(node)]
    if search.root.status in ("failed", "unsupported"):
        return f"The original could not be run: {search.root.reason}"
    if search.stop_reason == "waiting":
        return "No gain has been confirmed so far."
    if all(node.status == "pending" for node in candidates):
        return "No candidate was tried, so the original is returned."
    if not passed:
        everyone = all(node.status == "failed" for node in candidates)
        return f"{'Every candidate failed' if everyone else 'No candidate passed'}, so the original is returned."
    best = max(passed, key=lambda node: search.speedup(node) or 0)
    closest = (
        f"The closest was candidate {best.id}, {times(search.speedup(best) or 1)} in screening: {best.edit.title}."
    )
    if best.confirmation and best.confirmation.speedups:
        _, low, high = confirmed_speedup(best.confirmation)
        closest += f" In the finals it was between {times(low)} and {times(high)}."
    if not search.is_finished:
        return f"The run ended before its best was confirmed; resume it to finish. {closest}"
    return f"No candidate was confirmed to be faster, so the original is returned. {closest}"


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


def _failures(search: Search) -> list[str]:
    """The commonest reasons, unless most candidates got through."""
    reasons = Counter(gist(node.reason) for node in search.nodes[1:] if node.status in ("failed", "unsupported"))
    if 2 * reasons.total() < len(search.nodes) - 1:
        return []
    return [f"{counted(count, 'candidate')}: {reason}" for reason, count in reasons.most_common(3)]


def gist(reason: str) -> str:
    lines = reason.strip().splitlines() or ["no reason was given"]
    line = next((each for each in lines if "error" in each), lines[0]).strip()
    return line if len(line) <= _REASON_CHARACTERS else f"{line[:_REASON_CHARACTERS]}…"
