"""Which of several models gets a prompt: the most promising that keeps the run at half the dearest one's cost."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from optiml.core.events import Request
from optiml.search.state import Search

_FULL_GAIN = math.log(1.25)  # a reply that beats the best so far by this much has the whole reward
_PRIOR_CALLS, _PRIOR_REWARD = 2, 0.5  # what an unknown model is taken to have shown
_PACE = 0.5  # of what the dearest model alone would cost
_PRICE_AS_SKILL = 0.25  # a model is expected to gain by this power of its price, which its record then corrects
_LEAST_PRICE = 0.02  # of the dearest's, so that a free model has some skill too


@dataclass(frozen=True)
class Outcome:
    """What one call gained."""

    model: str
    kind: str  # of prompt: algorithm, patch or repair
    reward: float  # from 0 to 1


def choose(search: Search, request: Request, dollars: Mapping[str, float], earlier: Iterable[Outcome]) -> str:
    """`dollars` has each model's usual cost for this prompt, and `earlier` what other runs have shown.

    The pace may be one call ahead, so the best model makes the first plan. Repairs are left to cheaper ones.
    """
    if request.kind == "judge":
        return min(dollars, key=dollars.__getitem__)
    alike = [each for each in (*earlier, *(each for _, each in outcomes(search))) if each.kind == kind_of(request)]
    dearest = max(dollars.values()) or 1.0
    asked = [*(each for each, _, _ in search.model.replies), *search.open_prompts]
    allowed = _PACE * dearest * (len(asked) + 2) - sum(dollars.get(each.model, dearest) for each in asked)
    allowed = allowed if request.repairs is None else min(allowed, _PACE * dearest)

    def promise(model: str) -> float:
        rewards = [each.reward for each in alike if each.model == model]
        mean = (_PRIOR_CALLS * _PRIOR_REWARD + sum(rewards)) / (_PRIOR_CALLS + len(rewards))
        return float(mean * max(dollars[model] / dearest, _LEAST_PRICE) ** _PRICE_AS_SKILL)

    return max([model for model in dollars if dollars[model] <= allowed] or dollars, key=promise)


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
