"""Choosing the next edit to try: UCT with progressive widening."""

import math
import statistics
import zlib

from optiml.events import MODEL
from optiml.records import Move
from optiml.search.state import Search, move_kind
from optiml.search.tree import Node

EXPLORATION = 0.35
DEPTH = 6
VIRTUAL_LOSS = 0.25
ROOT_PLANS = 3  # whole algorithms that the model is asked for before anything else
_SMALLEST_SPREAD = 0.02  # in log time. Siblings closer than this are not told apart by much


def select(search: Search, *, rewrites: bool, model: bool) -> tuple[Node, Move] | None:
    """The node to expand and the move to make, among the kinds of move that can start now."""

    def descend(node: Node, depth: int) -> tuple[Node, Move] | None:
        move, prior = _best_move(search, node, rewrites, model) if depth < DEPTH else (None, 0.0)
        width = node.model_calls if not rewrites else node.expansions
        if move is not None and width < _allowed_width(node, prior, by_model=not rewrites):
            return node, move
        for child in _by_promise(node, by_model=not rewrites):
            if found := descend(child, depth + 1):
                return found
        return None if move is None else (node, move)

    return descend(search.root, 0)


def _allowed_width(node: Node, prior: float, *, by_model: bool) -> float:
    """A node that no descendant has beaten is the place to go on from, and widens sooner than its ancestors."""
    leads = node.reward is None or node.value - node.reward < _SMALLEST_SPREAD
    if by_model:
        return (ROOT_PLANS if node.parent is None else 0) + math.sqrt(node.model_visits) * (1.0 if leads else 0.4)
    return (7 if leads else 1) + 3.3 * math.sqrt(node.visits) * (prior + 0.1)


def _by_promise(node: Node, *, by_model: bool) -> list[Node]:
    """The valid children by UCT score. Values are scaled against each other, so that gains of any size steer."""
    children = [child for child in node.children if child.status == "valid" and child.value > -math.inf]
    if not children:
        return []
    values = [child.value for child in children]
    top = max(values)
    # The median, not the worst, sets the scale: one disaster must not make all the others look alike.
    spread = max(top - min(statistics.median(values), node.reward or 0.0), _SMALLEST_SPREAD)

    def visits(of: Node) -> int:
        return of.model_visits if by_model else of.visits

    def score(child: Node) -> float:
        value = 1 - (top - child.value) / spread - VIRTUAL_LOSS * child.waiting / (child.visits + 1)
        return value + EXPLORATION * math.sqrt(math.log(visits(node) + 1) / (visits(child) + 1))

    return sorted(children, key=score, reverse=True)


def _best_move(search: Search, node: Node, rewrites: bool, model: bool) -> tuple[Move | None, float]:
    if rewrites and node.untried:
        move = max(node.untried, key=lambda move: prior(search, node, move))
        return move, prior(search, node, move)
    if model and node.status == "valid":
        is_bold = node.parent is None or node.model_calls % 3 == 2
        return Move(MODEL, "", size="algorithm" if is_bold else "patch"), 0.5
    return None, 0.0


def prior(search: Search, node: Node, move: Move) -> float:
    """The rewrite's own prior, weighed by the diagnosis and by what the same move has brought elsewhere."""
    weight = move.prior
    if node.diagnosis is not None:
        share = node.diagnosis.kernel_shares.get(move.kernel, 0.0) if move.kernel else 1.0
        aimed = [b for b in node.diagnosis.bottlenecks if b.kind in move.relieves and move.kernel in ("", b.kernel)]
        weight *= (0.03 + math.sqrt(share)) * (0.7 + 0.6 * min(1.0, sum(each.weight for each in aimed)))
    if gains := search.gains.get(move_kind(move)):
        weight *= 1.5 if statistics.geometric_mean(gains) > 1.03 else 1.0 if max(gains) > 1.01 else 0.5
    # Other settings of a rewrite that is already under way here can wait for its outcome.
    weight *= 0.85 ** node.in_flight[move.rewrite, move.kernel]
    jitter = zlib.crc32(f"{search.started.seed} {node.id} {move.label}".encode()) / 2**32
    return weight * (0.97 + 0.06 * jitter)
