"""python -m benchmarks.chains LOG [--first 0] [--count 2000]: the long run. It goes on where LOG ends.

python -m benchmarks.chains --show SEED prints one kernel before and after its chain.
"""

import argparse
import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from benchmarks.chains.generator import chain
from benchmarks.chains.trial import Outcome, judged

BATCH = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, nargs="?")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--show", type=int)
    args = parser.parse_args()
    if args.log is None:
        shown = chain(args.show or 0)
        print(shown.kernel.text, shown.rewritten, judged([shown]), sep="\n")
        return
    args.log.touch()
    outcomes = [Outcome(**json.loads(line)) for line in args.log.read_text().splitlines()]
    left = sorted(set(range(args.first, args.first + args.count)) - {outcome.seed for outcome in outcomes})
    for at in range(0, len(left), BATCH):
        new = judged([chain(seed) for seed in left[at : at + BATCH]])
        with args.log.open("a") as log:
            log.writelines(json.dumps(asdict(outcome)) + "\n" for outcome in new)
        outcomes += new
    report(outcomes)


def report(outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.wrong or outcome.broken:
            print(outcome.seed, outcome.wrong or outcome.broken, *outcome.labels)
    moves = Counter(label.partition("(")[0] for outcome in outcomes for label in outcome.labels)
    print(", ".join(f"{name} {count}" for name, count in moves.most_common()))
    print(
        f"{len(outcomes)} kernels, {moves.total()} moves, {sum(each.compared for each in outcomes)} calls compared:",
        f"{sum(bool(each.wrong) for each in outcomes)} wrong, {sum(bool(each.broken) for each in outcomes)} broken",
    )


if __name__ == "__main__":
    main()
