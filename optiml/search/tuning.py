"""A pattern search round the leader: its steps again, with one left out or at the next setting of a knob.

The best setting of an early step depends on the later ones, and a later step can make an early one needless.
"""

import math
from collections.abc import Iterator

from optiml.core.events import RETUNE
from optiml.core.records import Move
from optiml.search.recipes import Steps
from optiml.search.state import Search
from optiml.search.tree import Node

NEIGHBOURS = 4  # settings that are tried in place of each step's own


def select_variation(search: Search) -> tuple[Node, Move, Steps] | None:
    """The program to start from, the move that stands for the variation, and the steps to make there."""
    leader = search.leader
    if search.focus.by_rewrite:  # a variation would leave what the user chose
        return None
    untried = (each for each in _variations(search, leader) if not search.moves.is_varied(each[0], each[2]))
    return next(untried, None)


def _variations(search: Search, leader: Node) -> Iterator[tuple[Node, Move, Steps]]:
    """Shorter programs come first, and then the nearest settings of all steps."""
    found = []
    for start, steps, at in _steps_to(leader):
        target = next((name for name, each in leader.recipes.items() if steps[at] in each.steps), None)
        if target is None or len(steps) == 1:  # the last step's other settings are its parent's own moves
            continue
        move = Move(RETUNE, target, {"of": leader.id})
        choices: list[Steps] = [(), *((each,) for each in _neighbours(search, steps[at]))]
        found += [(rank, start, move, (*steps[:at], *each, *steps[at + 1 :])) for rank, each in enumerate(choices)]
    return (each[1:] for each in sorted(found, key=lambda each: each[0]))


def _steps_to(leader: Node) -> Iterator[tuple[Node, Steps, int]]:
    """For each step since the plan: the last program before it, all steps from there on, and its place in them."""
    node, steps = leader, leader.steps
    while node.by_rewrite and node.parent is not None:
        yield from ((node.parent, steps, at) for at in range(len(node.steps)))
        node = node.parent
        steps = (*node.steps, *steps)


def _neighbours(search: Search, step: Move) -> list[Move]:
    others = [each for each in search.moves.alternatives(step) if _distance(step, each) < math.inf]
    return sorted(others, key=lambda each: (_distance(step, each), -each.prior))[:NEIGHBOURS]


def _distance(step: Move, other: Move) -> float:
    """In doublings of the numbers. Each other word counts as one, and other knobs make it another move."""
    if step.settings.keys() != other.settings.keys() or step.settings == other.settings:
        return math.inf
    pairs = [(value, other.settings[name]) for name, value in step.settings.items()]
    return sum(
        abs(math.log2(a / b)) if isinstance(a, int) and isinstance(b, int) and min(a, b) > 0 else a != b
        for a, b in pairs
    )
