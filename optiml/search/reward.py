"""The composite reward. Time dominates; the other terms only order programs whose times are close."""

import math
from dataclasses import dataclass

from optiml.core.records import BottleneckKind, Profile
from optiml.search.tree import Node


@dataclass(frozen=True)
class Weights:
    """How much each signal other than time steers the search."""

    proxies: float = 0.02  # for halving the cost behind the whole bottleneck
    guardrails: float = 0.01
    judge: float = 0.01  # either way, for the highest or the lowest score
    length: float = 0.02  # for each rewrite: one that gains less is not worth a reviewer's time
    diagnosis: bool = True  # whether it weighs the moves' priors


WEIGHTS = Weights()
_CLIFF_PRICE = 1.05  # how much faster a program with a cliff must be, to win over one without

# The counter whose fall relieves each bottleneck. For occupancy it is a rise.
PROXIES: dict[BottleneckKind, str] = {
    "uncoalesced": "global_lines",
    "dram": "dram_bytes",
    "l2": "l2_bytes",
    "l1": "global_lines",
    "atomics": "atomic_contention",
    "bank_conflicts": "shared_wavefronts",
    "latency": "dependent_loads",
    "occupancy": "occupancy",
    "barriers": "barriers",
    "compute": "instructions",
    "fp64": "fp64_instructions",
}


def reward_terms(node: Node, speedup: float, weights: Weights = WEIGHTS) -> dict[str, float]:
    """The time is compared with the original's, and the counters with the parent's."""
    terms = {"time": math.log(speedup)}
    parent = node.parent
    if parent is None:
        return terms
    terms["proxies"] = weights.proxies * sum(
        bottleneck.weight
        * _doublings(parent.trace, node.trace, PROXIES[bottleneck.kind])
        * (1 if bottleneck.kind == "occupancy" else -1)
        for bottleneck in (parent.diagnosis.bottlenecks if parent.diagnosis else ())
        if bottleneck.kind in PROXIES
    )
    if node.length:
        terms["length"] = -weights.length * node.length
    if node.judgement is not None and node.judgement.score is not None:
        terms["judge"] = weights.judge * (2 * node.judgement.score - 1)
    hits = {name: -weights.guardrails * size for name, size in _guardrails(parent, node).items() if size > 0}
    return terms | hits


def merit(node: Node, speedup: float) -> float:
    """What finalists are ranked by: each further rewrite must earn its place, and so must a cliff."""
    return speedup / (1 + WEIGHTS.length) ** node.length / (_CLIFF_PRICE if cliffs_of(node) else 1)


def cliffs_of(node: Node) -> list[str]:
    """Until it is checked itself, a tuned program is taken to have those of the one that it was made from."""
    if node.is_examined and node.verdict is not None:
        return node.verdict.cliffs
    return cliffs_of(node.parent) if node.by_rewrite and node.parent is not None else []


def _guardrails(parent: Node, node: Node) -> dict[str, float]:
    """Regressions that a lucky time can hide, each from 0 to 1."""

    def most(of: Node, resource: str) -> int:
        return max((getattr(kernel, resource) for kernel in of.resources), default=0)

    more_registers = most(node, "registers") > most(parent, "registers")
    return {
        "spills": min(1.0, (most(node, "spill_bytes") - most(parent, "spill_bytes")) / 64),
        "occupancy": -_doublings(parent.trace, node.trace, "occupancy") if more_registers else 0.0,
        "traffic": _doublings(parent.trace, node.trace, "dram_bytes") - 0.1,
        "instructions": _doublings(parent.trace, node.trace, "instructions") - 0.1,
    }


def _doublings(before: Profile | None, after: Profile | None, counter: str) -> float:
    """log2 of the counter's growth, within [-1, 1]; 0 if either side lacks it."""
    old, new = (_amount(profile, counter) for profile in (before, after))
    if old is None or new is None:
        return 0.0
    return max(-1.0, min(1.0, math.log2((new + 1e-9) / (old + 1e-9))))


def _amount(profile: Profile | None, counter: str) -> float | None:
    total = profile.total(counter) if profile and profile.complete else None
    if profile is None or total is None or counter != "occupancy":
        return total
    return total / sum(kernel.count for kernel in profile.kernels)
