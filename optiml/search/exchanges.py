"""A run's prompts and replies with what came of them, as rows for people who train models."""

from collections.abc import Iterator
from typing import Any

from optiml.search.state import Search

FORMAT = 1


def exchanges(search: Search) -> Iterator[dict[str, Any]]:
    """One row for each reply to a request for an edit. docs/models.md describes the columns."""
    winner = search.winner
    lineage = {node.id for node in winner.lineage()} if winner else set()
    for request, reply, node in search.model.replies:
        is_timed = node.status in ("valid", "restricted")
        yield {
            "format": FORMAT,
            "candidate": node.id,
            "parent": request.node,
            "repairs": request.repairs,
            "prompt": request.prompt,
            "reply": reply,
            "verdict": node.status,
            "reason": node.reason,
            "fully_checked": node.is_examined,
            "reward": node.reward if node.status == "valid" else None,
            "reward_terms": node.reward_terms if node.status == "valid" else {},
            "speedup": search.speedup(node) if is_timed else None,
            "evidence": search.started.evidence,
            "led_to_winner": node.id in lineage,
            "card": search.started.terms.card.name,
            "source_hash": node.edit.program.digest,
        }
