"""What each part of the search is worth at an equal number of GPU runs, by replay of recorded trees. Needs no GPU.

    python -m benchmarks.ablations [--runs 3 5 10 20 40] [--seeds 5] [--cores 2] [--made-up]

Nothing is skipped or profiled, so each run but the original's and the confirmation times one candidate.
"""

import argparse
import math
import random
import statistics
from collections.abc import Callable

from benchmarks.landscapes import WideLandscape
from benchmarks.surrogate.folds import model_without
from benchmarks.surrogate.replay import Replay
from benchmarks.surrogate.trees import Tree, read_trees
from optiml.core.events import Limits
from optiml.search import mcts
from optiml.search.mcts import Choice
from optiml.search.priors import likeliest
from optiml.search.reward import Weights
from optiml.search.state import Search
from optiml.surrogate import Surrogate
from tests.search.landscape import explore

Subject = Callable[[int, int, dict], float]  # from runs, seed and arm to the winner's share of the best speed there is
_WHOLE = "OptiML"


def greedy(search: Search) -> Choice | None:
    """The likeliest move of the best program that has any left."""
    node = max(mcts.expandable(search), key=lambda node: node.reward or 0.0, default=None)
    return node and (node, likeliest(search, node, node.untried))


ARMS = {
    _WHOLE: {},
    "UCT alone": {"policy": mcts.by_uct},
    "Greedy, not MCTS": {"policy": greedy},
    "Random, not MCTS": {"policy": mcts.at_random},
    "Time alone as the reward": {"weights": Weights(proxies=0, guardrails=0, judge=0)},
    "No diagnosis in the priors": {"weights": Weights(diagnosis=False)},
}


def recorded(tree: Tree, cores: int) -> Subject:
    replay = Replay(tree, Surrogate(model_without(tree.operation), tree.terms.card))
    least_ms = min(each.milliseconds for each in tree.programs.values() if each.milliseconds)

    def share(runs: int, seed: int, arm: dict) -> float:
        search = replay.search(Limits(gpu_runs=runs), seed=seed, cores=cores, profile=False, **arm)
        return least_ms / replay.milliseconds(search.winner or search.root)

    return share


def made_up(index: int, cores: int) -> Subject:
    def share(runs: int, seed: int, arm: dict) -> float:
        landscape = WideLandscape(index, search_seed=seed)
        search, _ = explore(landscape, slots=cores, gpu_runs=runs, **arm)
        return landscape.least_ms / landscape.milliseconds((search.winner or search.root).edit.program)

    return share


def ratio(ours: list[float], theirs: list[float]) -> str:
    """The geometric mean of the ratios, with a 90% interval from resampling the subjects."""
    logs, draw = [math.log(a / b) for a, b in zip(ours, theirs, strict=True)], random.Random(0)
    means = statistics.quantiles([statistics.fmean(draw.choices(logs, k=len(logs))) for _ in range(2000)], n=20)
    return "{:.3f} ({:.3f} to {:.3f})".format(*map(math.exp, (statistics.fmean(logs), means[0], means[-1])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, nargs="+", default=[3, 5, 10, 20, 40])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--made-up", action="store_true", help="20 made-up landscapes in place of the recorded trees")
    options = parser.parse_args()
    arms = dict(list(ARMS.items())[:4]) if options.made_up else ARMS  # they have no counters to tell the others apart
    if options.made_up:
        subjects = [made_up(index, options.cores) for index in range(20)]
    else:
        subjects = [recorded(tree, options.cores) for tree in read_trees()]

    def shares(runs: int, arm: dict) -> list[float]:
        return [statistics.geometric_mean(each(runs, seed, arm) for seed in range(options.seeds)) for each in subjects]

    print(f"| Search | {' | '.join(f'{runs} runs' for runs in options.runs)} |\n|---|" + "--:|" * len(options.runs))
    found = {}
    for arm, change in arms.items():
        found[arm] = [shares(runs, change) for runs in options.runs]
        whole = [f"{statistics.geometric_mean(each):.1%} of the best" for each in found[_WHOLE]]
        cells = whole if arm == _WHOLE else map(ratio, found[arm], found[_WHOLE])
        print(f"| {arm} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
