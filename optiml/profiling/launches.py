"""Which launches of a call to profile, and how many launches each of them stands for."""

import math
from collections import Counter
from collections.abc import Sequence

from optiml.core.records import Dim3

Launch = tuple[str, Dim3, Dim3]  # mangled name, grid, block
MAX_PROFILED = 6


def launch_filter(launches: Sequence[Launch]) -> list[str]:
    """ncu's options that reach each configuration's first launch, heaviest first, within MAX_PROFILED launches.

    ncu takes one filter, a pattern of names with a pattern of invocation numbers, and profiles every pairing.
    """
    invocations: Counter[str] = Counter()
    first: dict[Launch, int] = {}
    for launch in launches:
        invocations[launch[0]] += 1
        first.setdefault(launch, invocations[launch[0]])

    def pairings(chosen: list[Launch]) -> int:
        numbers = {first[launch] for launch in chosen}
        return sum(number <= invocations[name] for name in {launch[0] for launch in chosen} for number in numbers)

    repeats = Counter(launches)
    heaviest = sorted(first, key=lambda launch: -repeats[launch] * _threads(launch))
    leaders = {launch[0]: launch for launch in reversed(heaviest)}
    chosen: list[Launch] = []
    # Every kernel gets a turn before any gets a second: a launch of few threads may well be the slow one.
    for launch in sorted(heaviest, key=lambda launch: leaders[launch[0]] != launch):
        if pairings([*chosen, launch]) <= MAX_PROFILED:
            chosen.append(launch)
    if not chosen:
        return ["--launch-count", str(MAX_PROFILED)]
    names = "|".join(sorted({launch[0].replace("$", r"\$") for launch in chosen}))
    numbers = "|".join(map(str, sorted({first[launch] for launch in chosen})))
    selection = ["--kernel-name-base", "mangled", "--kernel-id", f"::regex:^({names})$:^({numbers})$"]
    return [*selection, "--launch-count", str(pairings(chosen))]


def launch_counts(profiled: Sequence[Launch], launches: Sequence[Launch]) -> dict[Launch, int]:
    """How many of `launches` each profiled one stands for.

    A configuration that was not profiled goes to its kernel's nearest in size, in proportion to its threads.
    """
    counts = dict.fromkeys(profiled, 0.0)
    for launch, repeats in Counter(launches).items():
        threads = _threads(launch)
        peers = [launch] if launch in counts else [peer for peer in counts if peer[0] == launch[0]]
        if peers:
            _, nearest = min((abs(math.log(_threads(peer) / threads)), peer) for peer in peers)
            counts[nearest] += repeats * threads / _threads(nearest)
    return {launch: max(1, round(count)) for launch, count in counts.items()}


def _threads(launch: Launch) -> int:
    return max(1, math.prod(launch[1]) * math.prod(launch[2]))
