"""A slice of the property test in benchmarks/chains: random chains of all rewrites, on generated kernels."""

from dataclasses import replace

from benchmarks.chains.generator import SHORTEST_CHAIN, chain
from benchmarks.chains.trial import judged

SEEDS = range(10)


def test_random_chains_keep_the_results_and_a_wrong_one_is_noticed():
    chains = [chain(seed) for seed in SEEDS]
    spoiled = replace(chains[0], seed=99, rewritten=chains[0].rewritten.replace("threadIdx.x", "(threadIdx.x | 1)"))
    *outcomes, control = judged([*chains, spoiled])
    assert [outcome for outcome in outcomes if outcome.wrong or outcome.broken] == []
    assert all(len(outcome.labels) >= SHORTEST_CHAIN and outcome.compared >= 3 for outcome in outcomes)
    assert control.wrong


def test_a_seed_always_gives_the_same_text():
    assert chain(3) == chain(3)
