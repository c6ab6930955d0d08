"""A run in a few sentences: how much faster, how sure, what changed, why it helped, and how much is left."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from optiml.core.events import Evidence
from optiml.core.records import CLIFF, Speedup
from optiml.report.counters import compare
from optiml.report.facts import known_speedup
from optiml.report.no_gain import commonest_failures, why_no_gain
from optiml.report.number_format import BOTTLENECKS, counted, duration, times
from optiml.report.outcome import Outcome, proviso
from optiml.search.state import Search
from optiml.search.tree import Node

FORECAST = "No GPU was used, so this is a forecast: measure before you ship."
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
# Notes that only say what is usual, or what the summary says anyway. Any other may limit where the result holds.
_ROUTINE = re.compile(r"Inputs: |The winner passed |It was also timed on |No GPU was used|Cliff:")
_MOST_CAVEATS = 5


@dataclass(frozen=True)
class Summary:
    subject: str
    headline: str
    evidence: str
    has_gain: bool
    answers: dict[str, list[str]]


def summarize(result: Outcome, search: Search) -> Summary:
    winner, started = search.winner, search.started
    timings = [_timing(each, result.evidence, has_gain=winner is not None) for each in result.workloads]
    if winner:
        answers = {
            "Time": timings,
            "How sure": _certainty(result, search, winner),
            "Assumed": caveats(result.assumptions),
            "What changed": _changes(result),
            "Why it helped": _causes(search, winner),
        }
    else:
        answers = {
            "Outcome": [why_no_gain(search).text],
            "Why they failed": commonest_failures(search),
            "Time": timings,
            "Assumed": caveats(result.assumptions),
            "What limits it": _limit(search.root),
        }
    answers["What is left"] = _headroom(result, winner or search.root, search)
    if not winner and search.is_finished and search.root.status == "valid":
        answers["What to try"] = _advice(search)
    answers["Search"] = [tally([search], search.seconds, result.stop_reason)]
    return Summary(
        subject(search),
        headline(search, result.speedup),
        provenance(result.evidence, started.terms.card.name),
        winner is not None,
        {question: lines for question, lines in answers.items() if lines},
    )


def subject(search: Search) -> str:
    return f"{search.started.program.entry} in {search.started.program.main}"


def headline(search: Search, speedup: float) -> str:
    if search.winner:
        return f"{times(speedup, search.started.evidence)} faster{proviso(search.winner)}"
    return no_gain_headline(search.stop_reason if search.is_finished else "unfinished")


def no_gain_headline(stop_reason: str) -> str:
    return {"waiting": "Waiting for replies", "unfinished": "No confirmed gain yet"}.get(stop_reason, "No gain")


def provenance(evidence: Evidence, card: str) -> str:
    return f"{evidence} {'on' if evidence == 'measured' else 'for'} {card}"


def _timing(row: Speedup, evidence: Evidence, *, has_gain: bool) -> str:
    after = f" → {duration(row.milliseconds, evidence)}" if has_gain else ""
    return f"{duration(row.original_ms, evidence)}{after}, {evidence}, at {row.workload}"


def caveats(assumptions: Sequence[str]) -> list[str]:
    """The assumptions that matter. Those about the winner come last in a result, and matter most."""
    notes = [note for note in dict.fromkeys(assumptions) if not _ROUTINE.match(note)]
    if len(notes) <= _MOST_CAVEATS + 1:
        return notes
    return [*notes[-_MOST_CAVEATS:], f"And {len(notes) - _MOST_CAVEATS} more, with the full list below."]


def tally(searches: Collection[Search], seconds: float, stop_reason: str) -> str:
    counts = Counter[str](node.status for search in searches for node in search.nodes[1:])
    parts = ", ".join(f"{counts[status]:,} {words}" for status, words in _OUTCOMES.items() if counts[status])
    tried = f"{counted(counts.total(), 'candidate')} in {seconds:,.0f} s"
    if tokens := sum(each.spent.input_tokens + each.spent.output_tokens for each in searches):
        dollars = sum(each.spent.dollars for each in searches)
        tried += f", with {counted(tokens, 'token')}" + (f" for ${dollars:.2f}" if dollars else "")
    ending = f"It {_STOPS.get(stop_reason, f'stopped: {stop_reason}')}."
    return f"{tried}: {parts}. {ending}" if parts else f"{tried}. {ending}"


def changed_lines(diff: str) -> str:
    marks = Counter(line[0] for line in diff.split("\n") if line and not line.startswith(("+++ b/", "--- a/")))
    return f"{counted(marks['+'], 'line')} added and {marks['-']:,} removed."


def winning_path(search: Search) -> list[Node]:
    """From the original to the winner; empty if there is none."""
    return list(winner.lineage())[::-1] if (winner := search.winner) else []


def _certainty(result: Outcome, search: Search, winner: Node) -> list[str]:
    low, high = (times(bound, result.evidence) for bound in result.interval)
    mean = ", as a geometric mean over the workloads" if len(result.workloads) > 1 else ""
    how = "Measured again in a fresh process, in turns with the original."
    if not search.is_measured:
        how = FORECAST
    tests = winner.verdict.tests if winner.verdict else 0
    lines = [f"Between {low} and {high}{mean}. {how}", f"It passed {counted(tests, 'test')} against the original."]
    return lines + cliff_warning(result.assumptions)


def cliff_warning(notes: Iterable[str]) -> list[str]:
    cliffs = sum(note.startswith(CLIFF) for note in notes)
    return [f"It is much slower on {counted(cliffs, 'other input')}: see the cliffs it reports."] if cliffs else []


def _changes(result: Outcome) -> list[str]:
    edits = result.edits
    steps = edits if len(edits) == 1 else [f"{index}. {title}" for index, title in enumerate(edits, 1)]
    return [*steps, changed_lines(result.diff)]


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
        where = f" at {first.workload}" if len(result.workloads) > 1 else ""
        roof = f"the card's roofline for this work is predicted at {duration(floor, 'predicted')}{where}"
        if first.milliseconds > 1.02 * floor:
            lines.append(f"Up to {times(first.milliseconds / floor, 'predicted')} more: {roof}.")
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
