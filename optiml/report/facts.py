"""What is known of one candidate, as pairs of a label and a sentence. Every figure says how it was come by."""

from optiml.core.events import Evidence
from optiml.report.number_format import counted, duration, times
from optiml.search.confirmed import confirmed_speedup
from optiml.search.state import MARGIN, Search
from optiml.search.tree import Estimate, Node

Fact = tuple[str, str]


def known_speedup(search: Search, node: Node) -> float | None:
    """A skipped program's is a forecast, and a wrong program has none."""
    if node.status == "skipped" and node.estimate and search.root.measured_ms:
        return search.root.measured_ms / node.estimate.milliseconds
    return search.speedup(node) if _has_time(node) else None


def evidence_of(search: Search, node: Node) -> Evidence:
    return "predicted" if node.status == "skipped" else search.started.evidence


def facts(search: Search, node: Node) -> list[Fact]:
    if node.status == "skipped" and node.estimate and search.root.measured_ms:
        return _skipped(search, node.estimate, search.root.measured_ms)
    found = [*_speedup(search, node), *_times(search, node)]
    if node.audited:
        found.append(("Audit", "The forecast would have skipped it; it was measured to test that."))
    if node.verdict and node.verdict.status == "passed":
        depth = "full" if node.is_examined else "quick"
        found.append(("Passed", f"{counted(node.verdict.tests, 'test')}, the {depth} check"))
    if node.usage:
        cost = f", ${node.usage.dollars:.3f}" if node.usage.dollars else ""
        found.append(("Model", counted(node.usage.input_tokens + node.usage.output_tokens, "token") + cost))
    return found


def finals(search: Search, node: Node) -> list[Fact]:
    if not (node.confirmation and node.confirmation.speedups and _has_time(node)):
        return []
    evidence = search.started.evidence
    speedup, low, high = confirmed_speedup(node.confirmation)
    return [("In the finals", f"{times(speedup, evidence)} ({times(low)} to {times(high)}), {evidence}")]


def _has_time(node: Node) -> bool:
    return node.status in ("valid", "restricted")


def _speedup(search: Search, node: Node) -> list[Fact]:
    speedup, evidence = known_speedup(search, node), search.started.evidence
    if not speedup or node.parent is None:
        return []
    before = search.speedup(node.parent) if node.parent is not search.root else None
    parent = f", {times(speedup / before, evidence)} its parent" if before else ""
    return [("Speedup", f"{times(speedup, evidence)} the original{parent}, {evidence}")]


def _times(search: Search, node: Node) -> list[Fact]:
    """A wrong program has no time, so a failed one shows none."""
    found, labels = [], search.started.workloads
    for index, label in enumerate(labels):
        where = f" at {label}" if len(labels) > 1 else ""
        measured = node.milliseconds[index] if _has_time(node) and node.milliseconds else None
        if measured:
            found.append(("Measured", duration(measured) + where))
        if node.forecasts and node.status != "failed":
            forecast = node.forecasts[index]
            low, high = forecast.low_ms, forecast.high_ms
            text = f"{duration(forecast.milliseconds, 'predicted')} ({duration(low)} to {duration(high)}){where}"
            if measured:
                text += ", which held" if low <= measured <= high else ", which missed"
            found.append(("Predicted", text))
    return found


def _skipped(search: Search, estimate: Estimate, original_ms: float) -> list[Fact]:
    """Only the forecast as this run's measurements correct it, since that is what the skip rested on."""
    speedup, most, least = (original_ms / ms for ms in estimate)
    best = search.speedup(search.best) or 1.0
    leader = "the original" if search.best is search.root else f"#{search.best.id}, measured at {times(best)}"
    if most <= MARGIN * best:
        why = f"Its predicted best, {times(most, 'predicted')}, is no real gain over {leader}."
    elif search.is_finished:
        why = f"It might have beaten {leader}, but the run ended before its turn on the GPU."
    else:
        why = f"It may yet beat {leader}, and waits for its turn on the GPU."
    mean = ", as geometric means over the workloads" if len(search.started.workloads) > 1 else ""
    against = f"{duration(estimate.milliseconds, 'predicted')} against the original's measured {duration(original_ms)}"
    return [
        ("Predicted", f"{times(speedup, 'predicted')} ({times(least)} to {times(most)}): {against}{mean}"),
        ("Why skipped", why),
    ]
