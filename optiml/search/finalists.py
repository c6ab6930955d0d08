"""Which programs go to the confirmation."""

from optiml import surrogate
from optiml.search.reward import merit
from optiml.search.state import Search
from optiml.search.tree import Node, geometric_mean

FINALISTS = 3
_WORTH_A_ROUND = 1.1  # over a winner, which may be the slow one of a round whose fast ones failed


def finalists_of(search: Search) -> list[Node]:
    """The fastest programs not yet confirmed. One comes from another branch, in case the first share a fault."""
    confirmed = [node for node in search.nodes if node.is_eligible and node.confirmation is not None]
    # A finalist that was right but gained nothing sets the bar as much as a winner does.
    bar = max((merit(node, search.speedup(node) or 1) for node in confirmed), default=0.0)
    if search.winner is not None and search.closing.confirmations:
        bar *= _WORTH_A_ROUND
    hopeful = [n for n in search.nodes[1:] if n.is_eligible and n.confirmation is None and (search.speedup(n) or 0) > 1]
    hopeful = [node for node in hopeful if merit(node, search.speedup(node) or 0) > bar and not search.setback(node)]
    hopeful.sort(key=lambda node: (_is_too_unsure(search, node), -merit(node, search.speedup(node) or 0)))
    chosen = hopeful[: FINALISTS - 1]
    branches = {_branch(node) for node in chosen}
    rest = hopeful[FINALISTS - 1 :]
    return chosen + sorted(rest, key=lambda node: _branch(node) in branches)[:1]


def _is_too_unsure(search: Search, node: Node) -> bool:
    """With no GPU, a program whose forecast has a wide interval must not keep a surer gain out of the finals."""
    if search.is_measured:
        return False
    lows = [surrogate.speedup(a, b)[1] for a, b in zip(search.root.forecasts, node.forecasts, strict=True)]
    return geometric_mean(lows) <= 1


def _branch(node: Node) -> int:
    return list(node.lineage())[-2].id
