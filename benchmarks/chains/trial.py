"""Judging a batch of chains."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmarks.chains.batch_build import loaded
from benchmarks.chains.calls import calls_for, difference, difference_when_huge
from benchmarks.chains.generator import Chain
from optiml.emulator import Machine
from optiml.toolchain.cards import card_named

_RECONFIGURED_SHARE = 0.3
_NEW_SETTINGS = (("#define SPAN 3", "#define SPAN 2"), ("#define MAX(x, y) ((x) >", "#define MAX(x, y) ((x) <"))


@dataclass(frozen=True)
class Outcome:
    seed: int
    labels: tuple[str, ...]
    compared: int  # calls on which the original is defined
    wrong: str = ""
    broken: str = ""  # it does not compile, or a rewrite raised


def _reconfigured(chain: Chain) -> Chain:
    """Now and then, the user changes a constant or a macro after the rewrite."""
    if random.Random(chain.seed).random() >= _RECONFIGURED_SHARE:
        return chain
    before, after = chain.kernel.text, chain.rewritten
    for old, new in _NEW_SETTINGS:
        before, after = before.replace(old, new), after.replace(old, new)
    return replace(chain, kernel=replace(chain.kernel, text=before), rewritten=after)


def judged(chains: Sequence[Chain]) -> list[Outcome]:
    machine, chains = Machine(card_named("H100")), [_reconfigured(chain) for chain in chains]
    programs = {f"before_{chain.seed}": chain.kernel.text for chain in chains}
    programs |= {f"after_{chain.seed}": chain.rewritten for chain in chains}
    outcomes = []
    with loaded(machine, programs) as (module, errors):
        for chain in chains:
            names = (f"before_{chain.seed}", f"after_{chain.seed}")
            if broken := [*chain.faults, *(f"{name}{errors[name]}" for name in names if name in errors)]:
                outcomes.append(Outcome(chain.seed, chain.labels, 0, broken=broken[0]))
                continue
            calls = calls_for(chain.kernel, random.Random(chain.seed))
            found = {repr(call): difference(machine, module, names, call) for call in calls}
            if chain.kernel.counts_wide and "gridDim.y" not in chain.rewritten:  # else any block may be the last
                found["over 2^32 elements"] = difference_when_huge(machine, module, names)
            wrong = next((f"{how} on {call}" for call, how in found.items() if how), "")
            outcomes.append(Outcome(chain.seed, chain.labels, sum(how is not None for how in found.values()), wrong))
    return outcomes
