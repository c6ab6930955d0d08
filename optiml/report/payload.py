"""A search as the browser gets it. Wording and arithmetic happen here; the JavaScript only draws."""

import base64
import gzip
from typing import Any

import msgspec

from optiml.core.events import MODEL, USER
from optiml.report.charts import charts
from optiml.report.counters import compare
from optiml.report.no_gain import gist
from optiml.report.number_format import BOTTLENECKS, ORIGINS, counted, duration, times
from optiml.report.summary import headline, known_speedup, subject, winning_path
from optiml.search.confirmed import confirmed_speedup
from optiml.search.state import Search
from optiml.search.tree import Node
from optiml.source import saved_text

_STEERING_TERMS = ("time", "proxies", "judge")  # any other term of the reward is a guardrail
_GUARDRAILS = {
    "spills": "It spills registers",
    "occupancy": "More registers cost it occupancy",
    "traffic": "It moves more DRAM bytes",
    "instructions": "It runs more instructions",
}


class _Lines(dict[str, int]):
    """Numbers each distinct line. Candidates share most of theirs, so thousands of programs take little room."""

    def __missing__(self, line: str) -> int:
        return self.setdefault(line, len(self))

    def of(self, files: dict[str, str]) -> list[tuple[str, list[int]]]:
        return [(name, [self[line] for line in text.removesuffix("\n").split("\n")]) for name, text in files.items()]


def packed(search: Search) -> str:
    """Gzipped JSON in base64, which means nothing to an HTML parser whatever the sources hold."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(_run(search)), 6, mtime=0)).decode()


def _run(search: Search) -> dict[str, Any]:
    lines, winner = _Lines(), search.winner
    speedup, low, high = confirmed_speedup(winner.confirmation if winner else None)
    nodes = [_node(search, node, lines) for node in search.nodes]
    for _, reply, node in search.model.replies:
        nodes[node.id]["reply"] = lines.of({"The model's reply": reply})
    delivered = winner and winner.confirmation and (winner.confirmation.files or winner.edit.program.files)
    return {
        "subject": subject(search),
        "headline": headline(search, speedup),
        "interval": f"{times(low)} to {times(high)}" if winner else "",
        "evidence": search.started.evidence,
        "card": search.started.terms.card.name,
        "main": search.started.program.main,
        "path": [node.id for node in winning_path(search)],
        "featured": _featured(search).id,
        "winnerSpeedup": times(speedup),
        "nodes": nodes,
        "given": lines.of(_plain(search.started.given)),
        "delivered": lines.of(_plain(delivered or {})),
        "lines": list(lines),
        "charts": charts(search),
    }


def _plain(files: dict[str, str]) -> dict[str, str]:
    return {name: saved_text.plain(text) for name, text in files.items()}


def _featured(search: Search) -> Node:
    """What is selected until the user chooses: the winner, else the fastest candidate, else the first failure."""
    passed = (node for node in search.nodes[1:] if node.is_eligible)
    failed = (node for node in search.nodes if node.status == "failed")
    return search.winner or max(passed, key=lambda node: search.speedup(node) or 0, default=next(failed, search.root))


def _node(search: Search, node: Node, lines: _Lines) -> dict[str, Any]:
    speedup, move = known_speedup(search, node), node.move
    kinds = {"valid": search.started.evidence, "pending": "unreached" if search.is_finished else "pending"}
    settings = " ".join(f"{name}={value}" for name, value in move.settings.items()) if move else ""
    return {
        "id": node.id,
        "parent": node.parent.id if node.parent else None,
        "title": node.edit.title,
        "short": f"{move.rewrite} {settings}".strip()
        if move and move.rewrite not in (MODEL, USER)
        else node.edit.title,
        "proposer": (move.rewrite + f", repair {node.attempt}" * bool(node.attempt)) if move else "",
        "rationale": node.edit.rationale,
        "kind": kinds.get(node.status, node.status),
        "reason": node.reason,
        "gist": gist(node.reason) if node.status in ("failed", "unsupported") else "",
        "speedup": speedup,
        "figure": f"{'≈' * (node.status == 'skipped')}{times(speedup)}" if speedup else "",
        "seconds": node.seconds,
        "isPruned": node.is_pruned,
        "isOpen": node.is_open,
        "facts": _facts(search, node),
        "diagnosis": _diagnosis(node),
        "counters": compare(node.parent, node),
        "reward": list(node.reward_terms.items()),
        "guardrails": [_GUARDRAILS.get(name, name) for name in node.reward_terms if name not in _STEERING_TERMS],
        "judgement": node.judgement.reason if node.judgement else "",
        "files": lines.of(node.edit.program.files),
        "hash": node.edit.program.digest,
    }


def _facts(search: Search, node: Node) -> list[tuple[str, str]]:
    """A wrong program has no time, so a failed one shows none."""
    facts, labels = [], search.started.workloads
    has_time = node.status in ("valid", "restricted")
    if has_time and (speedup := search.speedup(node)) and node.parent:
        before = search.speedup(node.parent) if node.parent is not search.root else None
        parent = f", {times(speedup / before)} its parent" if before else ""
        facts.append(("Speedup", f"{times(speedup)} the original{parent} ({search.started.evidence})"))
    if node.status == "skipped" and node.estimate and (original := search.root.measured_ms):
        guess, most, least = (times(original / ms) for ms in node.estimate)
        facts.append(("Speedup", f"{guess} ({least} to {most}), predicted with this run's measurements"))
    if node.confirmation and node.confirmation.speedups and has_time:
        speedup, low, high = confirmed_speedup(node.confirmation)
        facts.append(("In the finals", f"{times(speedup)} ({times(low)} to {times(high)})"))
    for index, label in enumerate(labels):
        where = f" at {label}" * (len(labels) > 1)
        measured = node.milliseconds[index] if has_time and node.milliseconds else None
        if measured:
            facts.append(("Measured", duration(measured) + where))
        if node.forecasts and node.status != "failed":
            forecast = node.forecasts[index]
            text = f"{duration(forecast.milliseconds)} ({duration(forecast.low_ms)} to {duration(forecast.high_ms)})"
            if measured:
                text += ", which held" if forecast.low_ms <= measured <= forecast.high_ms else ", which missed"
            facts.append(("Predicted", text + where))
    if node.audited:
        facts.append(("Audit", "The forecast would have skipped it; it was measured to test that."))
    if node.verdict and node.verdict.status == "passed":
        depth = "full" if node.is_examined else "quick"
        facts.append(("Passed", f"{counted(node.verdict.tests, 'test')}, the {depth} check"))
    if node.usage:
        cost = f", ${node.usage.dollars:.3f}" if node.usage.dollars else ""
        facts.append(("Model", counted(node.usage.input_tokens + node.usage.output_tokens, "token") + cost))
    return facts


def _diagnosis(node: Node) -> dict[str, Any] | None:
    if node.diagnosis is None or not node.diagnosis.bottlenecks:
        return None
    found = [
        {"name": BOTTLENECKS[each.kind], "weight": each.weight, "text": each.text, "lines": each.lines[:2]}
        for each in node.diagnosis.bottlenecks[:3]
    ]
    return {"origin": ORIGINS[node.diagnosis.origin], "bottlenecks": found}
