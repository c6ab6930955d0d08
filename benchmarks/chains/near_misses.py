"""python -m benchmarks.chains.near_misses [--seed 0]: every large rewrite on kernels that nearly fit its pattern.

Random chains seldom meet the one kernel that a legality check lets through wrongly, so these are written to be it.
"""

import argparse
import contextlib
import random
import tomllib
from collections.abc import Iterator

from benchmarks.chains.__main__ import BATCH, report
from benchmarks.chains.generator import HERE, Chain, Kernel, around
from benchmarks.chains.trial import judged
from optiml import rewrites

_SHAPES = ((4096, 2048), (2, 1 << 20), (64, 200))
_NUMBERS_A_KERNEL = 100


def rewritten_once(number: int, kernel: Kernel) -> Iterator[Chain]:
    """The best move of each rewrite, and of each set of settings that it has, at any of the shapes."""
    seen = set()
    for terms in (kernel.terms(*shape) for shape in _SHAPES):
        for move in rewrites.moves(kernel.program, terms):
            if move.size == "algorithm" and (kind := (move.rewrite, *move.settings)) not in seen:
                seen.add(kind)
                with contextlib.suppress(rewrites.Declined):
                    text = rewrites.apply(kernel.program, move, terms).program.source
                    yield Chain(number * _NUMBERS_A_KERNEL + len(seen), kernel, text, (move.label,), ())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", choices=("point", "line", "whole"))
    args = parser.parse_args()
    draw, parts = random.Random(args.seed), tomllib.loads((HERE / "near_misses.toml").read_text())
    kernels = [around(body, kind, draw) for kind, own in parts.items() if args.kind in (None, kind) for body in own]
    chains = [chain for number, kernel in enumerate(kernels) for chain in rewritten_once(number, kernel)]
    report([outcome for at in range(0, len(chains), BATCH) for outcome in judged(chains[at : at + BATCH])])


if __name__ == "__main__":
    main()
