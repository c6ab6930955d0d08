"""What skipping saves and costs on the suite, by replay of recorded trees. Needs no GPU.

    python -m benchmarks.surrogate.savings [--candidates 60] [--seeds 3]

Each kernel is forecast by a model that was trained without it.
"""

import argparse
import statistics
from collections import defaultdict

from benchmarks.surrogate.baselines import AtRandom, FromStaticCounts
from benchmarks.surrogate.folds import model_without
from benchmarks.surrogate.replay import Replay
from benchmarks.surrogate.trees import read_trees
from optiml.core.events import Limits
from optiml.search.budget import gpu_runs_used
from optiml.search.skip_policy import savings
from optiml.surrogate import Surrogate


def arms(candidates: int) -> dict[str, tuple[str, Limits, bool]]:
    """The forecaster, the limits, and whether there is a GPU."""
    found = {"Every candidate timed": ("surrogate", Limits(candidates), True)}
    forecasters = ("surrogate", "static counts", "random")
    found |= {f"Skipping: {name}": (name, Limits(candidates, skip=True), True) for name in forecasters}
    found["10 GPU runs, no skipping"] = ("surrogate", Limits(gpu_runs=10), True)
    found |= {f"10 GPU runs: {name}": (name, Limits(gpu_runs=10, skip=True), True) for name in forecasters}
    return found | {f"No GPU: {name}": (name, Limits(candidates), False) for name in forecasters}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--candidates", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kernels", action="store_true", help="also print each kernel's figures")
    options = parser.parse_args()
    outcomes = defaultdict(list)
    for tree in read_trees():
        surrogate = Surrogate(model_without(tree.operation), tree.terms.card)
        replays = {
            "surrogate": Replay(tree, surrogate),
            "static counts": Replay(tree, FromStaticCounts(surrogate, tree)),
            "random": Replay(tree, AtRandom(surrogate, tree)),
        }
        for arm, (name, limits, gpu) in arms(options.candidates).items():
            for seed in range(options.seeds):
                search = replays[name].search(limits, seed=seed, gpu=gpu)
                saved, runs = savings(search), gpu_runs_used(search) * gpu
                figures = (runs, search.spent.gpu_seconds, search.seconds, saved.audits, saved.wrong_audits)
                outcomes[arm].append((replays[name].winners_speedup(search), *figures))
            if options.kernels and name == "surrogate":
                means = map(statistics.mean, zip(*outcomes[arm][-options.seeds :], strict=True))
                print(tree.operation, arm, *(f"{each:.4g}" for each in means), sep="\t")

    reference = [speedup for speedup, *_ in outcomes["Every candidate timed"]]
    print("| Search | Winners | Of timing all | Worst search | GPU runs | GPU seconds | Wall seconds | Wrong audits |")
    print("|---|" + "--:|" * 7)
    for arm, rows in outcomes.items():
        speedups, runs, gpu_seconds, seconds, audits, wrong = zip(*rows, strict=True)
        shares = [ours / theirs for ours, theirs in zip(speedups, reference, strict=True)]
        print(
            f"| {arm} | {statistics.geometric_mean(speedups):.2f}x | {statistics.geometric_mean(shares):.1%} "
            f"| {min(shares):.0%} | {statistics.mean(runs):.1f} | {statistics.mean(gpu_seconds):.1f} "
            f"| {statistics.mean(seconds):.1f} | {f'{sum(wrong)} of {sum(audits)}' * any(audits)} |"
        )


if __name__ == "__main__":
    main()
