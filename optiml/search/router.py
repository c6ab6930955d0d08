"""Which of several models gets a prompt: the one that is expected to gain most for each dollar."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from optiml.core.events import Request
from optiml.search.state import Search

_FULL_GAIN = math.log(1.25)  # a reply that beats the best so far by this much has the whole reward
_PRIOR_CALLS, _PRIOR_REWARD = 2, 0.5  # what an unknown model is taken to have shown
_HIT = 0.1  # the reward from which a reply counts as a gain
# A call also uses up time and a candidate, which are worth this share of the dearest model's call. Without it, a free
# model would never give way.
_OVERHEAD = 0.75


@dataclass(frozen=True)
class Outcome:
    """What one call gained."""

    model: str
    kind: str  # of prompt: algorithm, patch or repair
    reward: float  # from 0 to 1


def choose(search: Search, request: Request, dollars: Mapping[str, float], earlier: Iterable[Outcome]) -> str:
    """`dollars` has each model's usual cost for this prompt, and `earlier` what other runs have shown.

    A model's mean reward is divided by its misses since its last gain in this run, so that a cheap one takes the easy
    gains, and gives way once it stalls.
    """
    if request.kind == "judge":
        return min(dollars, key=dollars.__getitem__)
    now = [outcome for _, outcome in outcomes(search)]
    alike = [each for each in (*earlier, *now) if each.kind == kind_of(request)]
    overhead = _OVERHEAD * max(dollars.values()) or 1.0

    def worth(model: str) -> float:
        rewards = [each.reward for each in alike if each.model == model]
        mean = (_PRIOR_CALLS * _PRIOR_REWARD + sum(rewards)) / (_PRIOR_CALLS + len(rewards))
        own = [each.reward for each in reversed(now) if each.model == model]
        misses = next((index for index, reward in enumerate(own) if reward >= _HIT), len(own))
        misses += sum(each.model == model for each in search.open_prompts)
        return mean / (1 + misses) / (dollars[model] + overhead)

    return max(dollars, key=worth)


def outcomes(search: Search) -> Iterator[tuple[int, Outcome]]:
    """Of each reply, with its request's number. A reply also earns what the tuning of its program gained."""
    gains, best = dict[int, float](), 1.0
    for node in search.nodes:
        speedup = (search.speedup(node) or 0.0) if node.status == "valid" else 0.0
        if speedup > best:
            if author := next((each for each in node.lineage() if each.by_model), None):
                gains[author.id] = gains.get(author.id, 0.0) + math.log(speedup / best)
            best = speedup
    for request, _, node in search.model.replies:
        yield request.id, Outcome(request.model, kind_of(request), min(1.0, gains.get(node.id, 0.0) / _FULL_GAIN))


def kind_of(request: Request) -> str:
    assert request.move is not None
    return request.move.size if request.repairs is None else "repair"
