"""A search as the browser gets it. Wording and arithmetic happen here; the JavaScript only draws."""

import base64
import gzip
from collections.abc import Mapping
from typing import Any

import msgspec

from optiml.core.events import DRAFT, MODEL, USER
from optiml.report.charts import charts
from optiml.report.counters import compare
from optiml.report.facts import evidence_of, facts, finals, known_speedup
from optiml.report.no_gain import gist
from optiml.report.number_format import BOTTLENECKS, ORIGINS, times
from optiml.report.steering import dead_ends
from optiml.report.summary import headline, provenance, subject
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


class Lines(dict[str, int]):
    """Numbers each distinct line. Candidates share most of theirs, so thousands of programs take little room."""

    def __missing__(self, line: str) -> int:
        return self.setdefault(line, len(self))

    def of(self, files: Mapping[str, str]) -> list[tuple[str, list[int]]]:
        return [(name, [self[line] for line in text.removesuffix("\n").split("\n")]) for name, text in files.items()]

    def of_saved(self, files: Mapping[str, str]) -> list[tuple[str, list[int]]]:
        return self.of({name: saved_text.plain(text) for name, text in files.items()})


def packed(data: object) -> str:
    """Gzipped JSON in base64, which means nothing to an HTML parser whatever the sources hold."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(data), 6, mtime=0)).decode()


def run_payload(search: Search) -> dict[str, Any]:
    lines, winner, evidence = Lines(), search.winner, search.started.evidence
    speedup, low, high = confirmed_speedup(winner.confirmation if winner else None)
    ends = dead_ends(search)
    nodes = [_node(search, node, lines) | {"deadEnd": ends.get(node.id, "")} for node in search.nodes]
    for _, reply, node in search.model.replies:
        nodes[node.id]["reply"] = lines.of({"The model's reply": reply})
    return {
        "subject": subject(search),
        "headline": headline(search, speedup),
        "interval": f"{times(low, evidence)} to {times(high, evidence)}" if winner else "",
        "evidence": evidence,
        "provenance": provenance(evidence, search.started.terms.card.name),
        "main": search.started.program.main,
        "winner": winner.id if winner else None,
        "featured": _featured(search).id,
        "winnerSpeedup": times(speedup, evidence),
        "nodes": nodes,
        "lines": list(lines),
        "charts": charts(search),
    }


def patch_payload(given: Mapping[str, str], delivered: Mapping[str, str]) -> dict[str, Any]:
    lines, changed = Lines(), {name: text for name, text in delivered.items() if text != given.get(name)}
    before, after = lines.of_saved({name: given[name] for name in changed if name in given}), lines.of_saved(changed)
    return {"before": before, "after": after, "lines": list(lines)}


def _featured(search: Search) -> Node:
    """What is selected until the user chooses: the winner, else the fastest candidate, else the first failure."""
    passed = (node for node in search.nodes[1:] if node.is_eligible)
    failed = (node for node in search.nodes if node.status == "failed")
    return search.winner or max(passed, key=lambda node: search.speedup(node) or 0, default=next(failed, search.root))


def _node(search: Search, node: Node, lines: Lines) -> dict[str, Any]:
    speedup, evidence, move = known_speedup(search, node), evidence_of(search, node), node.move
    kinds = {"valid": search.started.evidence, "pending": "unreached" if search.is_finished else "pending"}
    return {
        "id": node.id,
        "parent": node.parent.id if node.parent else None,
        "title": node.edit.title,
        "short": _short_title(node),
        "proposer": "" if move is None else f"{move.rewrite}, repair {node.attempt}" if node.attempt else move.rewrite,
        "rationale": node.edit.rationale,
        "kind": kinds.get(node.status, node.status),
        "reason": "" if node.status == "skipped" else node.reason,
        "gist": gist(node.reason) if node.status in ("failed", "unsupported") else "",
        "speedup": speedup,
        "figure": times(speedup, evidence) if speedup else "",
        "evidence": evidence if speedup else "",
        "seconds": node.seconds,
        "mayLead": node.status == "valid" and not search.setback(node),
        "prunedAfter": node.pruned_after,
        "facts": facts(search, node),
        "finals": finals(search, node),
        "diagnosis": _diagnosis(node),
        "counters": compare(node.parent, node),
        "reward": list(node.reward_terms.items()),
        "guardrails": [_GUARDRAILS.get(name, name) for name in node.reward_terms if name not in _STEERING_TERMS],
        "judgement": node.judgement.reason if node.judgement else "",
        "files": lines.of(node.edit.program.files),
        "hash": node.edit.program.digest,
    }


def _short_title(node: Node) -> str:
    if node.move is None or node.move.rewrite in (MODEL, USER, DRAFT):
        return node.edit.title
    return " ".join([node.move.rewrite, *(f"{name}={value}" for name, value in node.move.settings.items())])


def _diagnosis(node: Node) -> dict[str, Any] | None:
    if node.diagnosis is None or not node.diagnosis.bottlenecks:
        return None
    found = [
        {"name": BOTTLENECKS[each.kind], "weight": each.weight, "text": each.text, "lines": each.lines[:2]}
        for each in node.diagnosis.bottlenecks[:3]
    ]
    return {"origin": ORIGINS[node.diagnosis.origin], "bottlenecks": found}
