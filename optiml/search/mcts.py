"""Choosing the next edit to try: UCT with progressive widening."""

import math
import random
import statistics
import zlib

from optiml.core.events import MODEL
from optiml.core.records import Move
from optiml.search.state import Search
from optiml.search.tree import Node

EXPLORATION = 0.35
DEPTH = 6  # rewrites in a row
VIRTUAL_LOSS = 0.25
_SMALLEST_SPREAD = 0.02  # in log time. Siblings closer than this are not told apart by much
_CONTENDING = math.log(1.5)  # how far behind the best a program may be and still be worth as dear an edit as a model's
_TUNABLE = math.log(1.2)  # the same, for the tuning of a model's program
_NOISE = 0.005


def select_rewrite(search: Search) -> tuple[Node, Move] | None:
    """The node to expand with a built-in rewrite, and the move to make."""
    draw = random.Random(f"{search.started.seed} {search.root.visits}")
    if draw.random() < search.limits.random_share and (choice := _at_random(search, draw)):
        return choice
    if search.limits.model is None and (choice := _from_leader(search)):
        return choice
    # Rewrites cannot make up for a model's better algorithm, so then they only tune the contenders.
    is_models = any(node.by_model for node in search.best.lineage()) and search.focus is search.root
    least = (search.best.reward or 0.0) - _TUNABLE if is_models else -math.inf
    outgrown = _outgrown(search) if is_models else set()

    def descend(node: Node, depth: int) -> tuple[Node, Move] | None:
        if depth + node.steps_to_untried >= DEPTH and not node.model_visits:  # below a model's edit, depth starts anew
            return None
        is_open = depth < DEPTH and (node.reward or 0.0) >= least and not (outgrown and _plan_of(node).id in outgrown)
        move = max(node.untried, key=lambda move: prior(search, node, move)) if is_open and node.untried else None
        if move is not None and node.expansions < _allowed_width(node, prior(search, node, move)):
            return node, move
        for child in _by_promise(node, by_model=False):
            if found := descend(child, 0 if child.by_model else depth + 1):
                return found
        return None if move is None else (node, move)

    return descend(search.focus, 0)


def _at_random(search: Search, draw: random.Random) -> tuple[Node, Move] | None:
    nodes = [node for node in search.focus.subtree() if node.untried and node.is_open and node.depth < DEPTH]
    return (node := draw.choice(nodes), draw.choice(node.untried)) if nodes else None


def _from_leader(search: Search) -> tuple[Node, Move] | None:
    """The best program's own moves come first. A rewrite that lost is seldom the way to one that wins."""
    node = search.focus
    for _ in range(DEPTH):
        own = node.reward or 0.0
        children = [child for child in node.children if child.value > own and child.is_open]
        if not children:
            return (node, max(node.untried, key=lambda move: prior(search, node, move))) if node.untried else None
        node = max(children, key=lambda child: child.value)
    return None


def _plan_of(node: Node) -> Node:
    """The model's program that it was tuned from, or the original."""
    return next(each for each in node.lineage() if each.by_model or each.parent is None)


def _outgrown(search: Search) -> set[int]:
    """The plans that the model has since improved on."""
    edits = ((node, node.parent) for _, _, node in search.model.replies if node.is_eligible and node.parent is not None)
    return {_plan_of(parent).id for node, parent in edits if (node.reward or 0.0) > (parent.reward or 0.0)}


def select_prompt(search: Search) -> tuple[Node, Move]:
    """The node to show the model, and the size of edit to ask for: plans at the root, and by turns a patch below."""
    node = search.focus
    while node.value - (node.reward or 0.0) > _NOISE and (children := _by_promise(node, by_model=True)):
        plans = max(search.limits.prompts, math.sqrt(node.model_visits)) if node is search.root else 0
        if node.model_calls < plans:
            break
        node = children[0]
    is_bold = node is search.root or node.model_calls % 2 == 1
    return node, Move(MODEL, "", size="algorithm" if is_bold else "patch")


def _allowed_width(node: Node, prior: float) -> float:
    """A node that no descendant has beaten is the place to go on from, and widens sooner than its ancestors."""
    leads = node.reward is None or node.value - node.reward < _SMALLEST_SPREAD
    return (7 if leads else 1) + 3.3 * math.sqrt(node.visits) * (prior + 0.1)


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


def prior(search: Search, node: Node, move: Move) -> float:
    """The rewrite's own prior, weighed by the diagnosis and by what the move brought here or in earlier runs."""
    weight = move.prior
    if node.diagnosis is not None:
        share = node.diagnosis.kernel_shares.get(move.kernel, 0.0) if move.kernel else 1.0
        aimed = [b for b in node.diagnosis.bottlenecks if b.kind in move.relieves and move.kernel in ("", b.kernel)]
        weight *= (0.03 + math.sqrt(share)) * (0.7 + 0.6 * min(1.0, sum(each.weight for each in aimed)))
    if gains := search.gains.of(move):
        usual, largest = gains
        weight *= 1.5 if usual > 1.03 else 1.0 if largest > 1.01 else 0.5
    else:
        weight *= _remembered(search, node, move)
    # Other settings of a rewrite that is already under way here can wait for its outcome.
    weight *= 0.85 ** node.in_flight[move.rewrite, move.kernel]
    jitter = zlib.crc32(f"{search.started.seed} {node.id} {move.label}".encode()) / 2**32
    return weight * (0.97 + 0.06 * jitter)


def _remembered(search: Search, node: Node, move: Move) -> float:
    """From 0.6 to 1.5, and nearer 1 the fewer measurements there are."""
    lesson = search.gains.by_bottleneck.get((node.bottleneck, move.rewrite))
    if lesson is None:
        return 1.0
    return min(1.5, max(0.6, lesson.gain**2)) ** (lesson.count / (lesson.count + 2))
