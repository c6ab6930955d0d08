"""Programs that make steps on several kernels at once, with one build."""

from optiml.core.events import COMBINE
from optiml.search.priors import prior
from optiml.search.recipes import Steps, saved_by, steps_of
from optiml.search.state import MARGIN, Search
from optiml.search.tree import Node

Combination = tuple[Node, Steps]  # the program to start from, and the steps to make there
_OPENING_PRIOR, _OPENING_SHARE = 0.5, 0.05  # of a move that is made untried, and of the time for its kernel


def select_union(search: Search) -> Combination | None:
    """The best steps for each kernel, if together they should beat the leader."""
    leader, union = search.leader, search.union
    plan, steps = leader.plan, steps_of(union)
    if len(union) < 2 or plan.in_flight[COMBINE, ""] or search.recipes.begun(steps) or search.focus.by_rewrite:
        return None
    gain = (saved_by(union) - saved_by(leader.recipes)) * (search.expected_speedup(leader) or 1)
    return (plan, steps) if gain > MARGIN - 1 else None


def select_opening(search: Search) -> Combination | None:
    """The likeliest move for each kernel that matters, all at once: a short search has no time to join them later."""
    root = search.root
    if root.diagnosis is None or root.in_flight[COMBINE, ""] or any(each.status != "pending" for each in root.children):
        return None
    begun = (*(each.move for each in root.children), *(each.move for each in search.pending.values()))
    likely = [move for move in (*root.untried, *begun) if move and move.prior > _OPENING_PRIOR]
    likely = [move for move in likely if move.kernel or move.size != "algorithm"]  # those replace the kernels
    best = {move.kernel: move for move in sorted(likely, key=lambda move: prior(search, root, move))}
    heavy = [name for name, share in sorted(root.diagnosis.kernel_shares.items()) if share >= _OPENING_SHARE]
    steps = tuple(best[name] for name in (*heavy, "") if name in best)
    return (root, steps) if len(steps) > 1 and not search.recipes.begun(steps) else None
