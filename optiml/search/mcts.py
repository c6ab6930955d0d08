"""Choosing the next edit to try: UCT with progressive widening."""

import math
import random
import statistics
from collections.abc import Callable, Iterator

from optiml.core.events import MODEL
from optiml.core.records import Move
from optiml.search.priors import likeliest, prior, within_reach
from optiml.search.state import Search
from optiml.search.tree import Node

Choice = tuple[Node, Move]  # the node to expand with a built-in rewrite, and the move to make
Policy = Callable[[Search], Choice | None]

EXPLORATION = 0.35  # well below the textbook 1.4, because budgets are tens of candidates
DEPTH = 6  # rewrites in a row, for each kernel
VIRTUAL_LOSS = 0.25
_LEADING_WIDTH = 7  # the children that a node may have at once, while no descendant has beaten it
_WIDENING = 3.3  # further children, for the root of its visits times the move's prior
_LEAST_PRIOR = 0.1  # added to the prior there, so that every move gets its turn
_SMALLEST_SPREAD = 0.02  # in log time. Siblings closer than this are not told apart by much
_CONTENDING = math.log(1.5)  # how far behind the best a program may be and still be worth as dear an edit as a model's
_TUNABLE = math.log(1.2)  # the same, for the tuning of a model's program
_NOISE = 0.005
_PATIENCE_SECONDS = 3.0  # for a candidate to be built and timed


def select_rewrite(search: Search) -> Choice | None:
    if _draw(search).random() < search.limits.random_share and (choice := at_random(search)):
        return choice
    return (not search.best.plan.by_model and _from_leader(search)) or by_uct(search)


def by_uct(search: Search) -> Choice | None:
    # Rewrites cannot make up for a model's better algorithm, so then they only tune the contenders.
    is_models = any(node.by_model for node in search.best.lineage()) and search.focus is search.root
    least = (search.best.reward or 0.0) - _TUNABLE if is_models else -math.inf
    outgrown, deepest, leader = _outgrown(search) if is_models else set(), _depth_limit(search), search.leader

    def descend(node: Node, depth: int) -> Choice | None:
        if depth + node.steps_to_untried >= deepest and not node.model_visits:  # a model's edit starts depth anew
            return None
        is_open = depth < deepest and (node.reward or 0.0) >= least and not (outgrown and node.plan.id in outgrown)
        move = likeliest(search, node, within_reach(search, node, leader)) if is_open else None
        if move is not None and node.expansions < _allowed_width(node, prior(search, node, move)):
            return node, move
        for child in _by_promise(node, by_model=False):
            if found := descend(child, 0 if child.by_model else depth + 1):
                return found
        return None if move is None else (node, move)

    return descend(search.focus, 0)


def expandable(search: Search) -> list[Node]:
    deepest = _depth_limit(search)
    return [node for node in search.focus.subtree() if node.untried and node.is_open and node.depth < deepest]


def at_random(search: Search) -> Choice | None:
    draw, nodes = _draw(search, "move"), expandable(search)
    return (node := draw.choice(nodes), draw.choice(node.untried)) if nodes else None


def is_premature(search: Search, node: Node, now: float) -> bool:
    """A likelier design than the node's is about to be timed. Its edits would only fill the cores until then."""
    return any(now < rival.proposed_at + _PATIENCE_SECONDS for rival in likelier_designs(search, node))


def likelier_designs(search: Search, node: Node) -> Iterator[Node]:
    """The pending programs that take another algorithm where the node took a step of less promise."""
    taken = {each.parent.id: each.move for each in node.lineage() if each.parent and each.by_rewrite}
    for rival in search.queues["pending"].values():
        ours, theirs = taken.get(rival.parent.id) if rival.parent else None, rival.move
        if ours is None or theirs is None or theirs.size != "algorithm":
            continue
        if ours.kernel in ("", theirs.kernel) and theirs.prior > ours.prior:
            yield rival


def _draw(search: Search, purpose: str = "") -> random.Random:
    return random.Random(f"{search.started.seed} {search.root.visits}{purpose}")


def _depth_limit(search: Search) -> int:
    return DEPTH * max(1, len(search.root.diagnosis.kernel_shares) if search.root.diagnosis else 1)


def _from_leader(search: Search) -> Choice | None:
    """The best program's own moves come first, but for a likelier new design.

    A rewrite that lost is seldom the way to one that wins.
    """
    node = search.leader
    has_room = node.depth - search.focus.depth < _depth_limit(search)
    if not has_room or (move := likeliest(search, node, node.untried)) is None:
        return None
    choices = [(node, move), *_untried_designs(search, node)]
    return max(choices, key=lambda choice: prior(search, *choice))


def _untried_designs(search: Search, leader: Node) -> Iterator[Choice]:
    """The algorithms that were on offer on the way to the leader, and have not been tried anywhere."""
    for node in leader.lineage():
        moves = (move for move in node.untried if move.size == "algorithm")
        yield from ((node, move) for move in moves if (move.rewrite, move.kernel) not in search.moves.made)
        if node is search.focus:
            return


def _outgrown(search: Search) -> set[int]:
    """The plans that the model has since improved on."""
    edits = ((node, node.parent) for _, _, node in search.model.replies if node.is_eligible and node.parent is not None)
    return {parent.plan.id for node, parent in edits if (node.reward or 0.0) > (parent.reward or 0.0)}


def select_prompt(search: Search) -> tuple[Node, Move]:
    """The node to show the model, and the size of edit to ask for.

    Plans come first: from the original, and the last from the rewrites' best. A model's program gets a patch by turns.
    """
    node = search.focus
    while node.value - (node.reward or 0.0) > _NOISE and (children := _by_promise(node, by_model=True)):
        plans = max(1, search.limits.prompts - 1, math.isqrt(node.model_visits)) if node is search.root else 0
        if node.model_calls < plans:
            break
        node = children[0]
    is_bold = node.plan is search.root or node.model_calls % 3 > 0
    return node, Move(MODEL, "", size="algorithm" if is_bold else "patch")


def _allowed_width(node: Node, prior: float) -> float:
    """A node that no descendant has beaten is the place to go on from, and widens sooner than its ancestors."""
    leads = node.reward is None or node.value - node.reward < _SMALLEST_SPREAD
    return (_LEADING_WIDTH if leads else 1) + _WIDENING * math.sqrt(node.visits) * (prior + _LEAST_PRIOR)


def _by_promise(node: Node, *, by_model: bool) -> list[Node]:
    """The eligible children by UCT score. Values are scaled against each other, so that gains of any size steer."""
    children = [child for child in node.children if child.is_open and child.value > -math.inf]
    if by_model:  # a model is not shown a variant that only made its parent slower
        children = [c for c in children if c.is_eligible and (c.by_model or c.value > (node.reward or 0.0))]
        tuned = max((child for child in children if not child.by_model), key=lambda child: child.value, default=None)
        children = [child for child in children if child.by_model or child is tuned]  # the others are the same design
    if not children:
        return []
    values = [child.value for child in children]
    top = max(values)
    # The median, not the worst, sets the scale: one disaster must not make all the others look alike.
    spread = max(top - min(statistics.median(values), node.reward or 0.0), _SMALLEST_SPREAD)
    spread = min(spread, _CONTENDING) if by_model else spread

    log_visits = math.log((node.model_visits if by_model else node.visits) + 1)

    def score(child: Node) -> float:
        value = 1 - (top - child.value) / spread - VIRTUAL_LOSS * child.waiting / (child.visits + 1)
        return value + EXPLORATION * math.sqrt(log_visits / ((child.model_visits if by_model else child.visits) + 1))

    return sorted(children, key=score, reverse=True)
