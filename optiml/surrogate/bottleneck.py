"""The bottleneck model's terms under the names that people use, with waste charged to its cause."""

import math
from collections import defaultdict
from collections.abc import Sequence

from optiml.core.records import BottleneckKind, Card, KernelProfile
from optiml.surrogate.resources import Constants, busy_ms, launch_ms
from optiml.surrogate.table import SECTORS_PER_LINE, WARP, Launches

LOW_OCCUPANCY = 0.3
_TERMS: dict[BottleneckKind, tuple[str, ...]] = {
    "compute": ("issue", "integer", "fp32", "sfu", "tensor"),
    "fp64": ("fp64",),
    "l1": ("l1",),
    "l2": ("l2", "port"),
    "dram": ("dram",),
    "atomics": ("atomics",),
    "latency": ("latency", "dispatch"),
}

Times = dict[BottleneckKind, float]  # milliseconds


def kernel_ms(kernels: Sequence[KernelProfile], card: Card, constants: Constants) -> list[float]:
    """One launch of each."""
    launches = Launches(kernels, [card] * len(kernels))
    return launch_ms(launches, busy_ms(launches, constants), constants).tolist()


def resource_ms(kernels: Sequence[KernelProfile], card: Card, constants: Constants) -> list[Times]:
    """The time that each launch would take if each resource were the only limit."""
    busy = busy_ms(Launches(kernels, [card] * len(kernels)), constants)
    return [
        {kind: float(max(busy[term][row] for term in terms)) for kind, terms in _TERMS.items()}
        | {"launch": constants.launch_ms}
        for row in range(len(kernels))
    ]


def causes(kernel: KernelProfile, times: Times) -> Times:
    """The resources' times, with the avoidable part of each moved to what causes it."""
    c = defaultdict(float, kernel.counters)
    sectors = c["global_load_sectors"] + c["global_store_sectors"]
    ideal = c["global_ideal_sectors"] or sectors
    ideal_lines = max(c["global_load_requests"] + c["global_store_requests"], ideal / SECTORS_PER_LINE)
    # A row that merely starts off a line's edge touches two lines and one more sector; that is not scattered.
    scattered = sectors > 1.5 * ideal or c["global_lines"] > 2.5 * ideal_lines
    l1_work = max(1, c["global_lines"] + c["shared_wavefronts"] + c["shuffles"] + c["local_requests"])
    l1_waste = times["l1"] * max(0, c["global_lines"] - ideal_lines) / l1_work if scattered else 0
    l2_waste = times["l2"] * max(0, 1 - ideal / max(1, sectors)) if scattered else 0
    conflicts = times["l1"] * c["bank_conflicts"] / l1_work

    found: Times = {**times, "l1": max(0, times["l1"] - l1_waste - conflicts), "l2": times["l2"] - l2_waste}
    found["uncoalesced"] = max(l1_waste, l2_waste)
    if 2 * c["shared_atomic_requests"] > c["shared_requests"]:
        found["atomics"] = max(found["atomics"], conflicts)
    else:
        found["bank_conflicts"] = conflicts
    if resident_share(kernel) < LOW_OCCUPANCY:
        found["occupancy"] = found.pop("latency")
    return found


def resident_share(kernel: KernelProfile) -> float:
    """The share of the card's warp slots that the launch can fill."""
    return kernel.counters.get("occupancy", 1) * min(1, kernel.counters.get("waves", 1))


def barriers_per_warp(kernel: KernelProfile) -> float:
    warps = math.prod(kernel.grid) * math.ceil(math.prod(kernel.block) / WARP)
    return kernel.counters.get("barriers", 0) / max(1, warps)
