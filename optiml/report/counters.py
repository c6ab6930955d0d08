"""A few counters of two programs, side by side."""

import math
from dataclasses import dataclass

from optiml.core.records import Profile
from optiml.report.number_format import ORIGINS, amount, times
from optiml.search.tree import Node

# Each counter's label and unit, and whether a rise is good (1), bad (-1) or neither (0).
_SHOWN = {
    "dram_bytes": ("DRAM traffic", "B", -1),
    "l2_bytes": ("L2 traffic", "B", -1),
    "sectors_per_request": ("Sectors per request", "", 0),
    "global_lines": ("L1 lines touched", "", -1),
    "instructions": ("Warp instructions", "", -1),
    "bank_conflicts": ("Bank conflicts", "", -1),
    "atomic_requests": ("Global atomics", "", -1),
    "barriers": ("Barriers", "", 0),
    "dram_throughput": ("DRAM throughput", "%", 1),
    "sm_throughput": ("SM throughput", "%", 1),
    "achieved_occupancy": ("Achieved occupancy", "%", 1),
    "occupancy": ("Theoretical occupancy", "%", 0),
    "registers": ("Registers per thread", "", 0),
    "spill_bytes": ("Spills", "B", -1),
}
_NOISE = 1.03


@dataclass(frozen=True)
class Change:
    label: str
    before: str
    after: str
    change: str
    gain: float  # the logarithm of the ratio: above 0 if it is for the better, and 0 if it is neither


@dataclass(frozen=True)
class Comparison:
    origin: str
    rows: list[Change]


def compare(before: Node | None, after: Node) -> Comparison | None:
    """Both sides come from ncu, or both from the trace: the two count differently."""
    by_ncu = after.profile is not None and (before is None or before.profile is not None)
    old, new = (_counters(node, node.profile if by_ncu else node.trace) if node else {} for node in (before, after))
    rows = [_change(name, old.get(name), new[name]) for name in _SHOWN if name in new and (new[name] or old.get(name))]
    origin = ORIGINS["ncu" if by_ncu else "trace"] if by_ncu or after.trace else "from the compiler"
    return Comparison(origin, rows) if rows else None


def _change(name: str, old: float | None, new: float) -> Change:
    label, unit, direction = _SHOWN[name]
    if old is None:
        return Change(label, "", amount(new, unit), "", 0.0)
    growth = math.log(new / old) if old and new else math.copysign(1.0, new - old)
    if abs(growth) < math.log(_NOISE):
        return Change(label, amount(old, unit), amount(new, unit), "", 0.0)
    size = times(math.exp(abs(growth))) if old and new else "new" if new else "gone"
    return Change(
        label, amount(old, unit), amount(new, unit), f"{'▲' if new > old else '▼'} {size}", growth * direction
    )


def _counters(node: Node, profile: Profile | None) -> dict[str, float]:
    """Counts are summed over the launches. Shares are those of the kernel that takes longest."""
    found: dict[str, float | None] = {}
    if profile is not None and profile.kernels:
        shares = node.diagnosis.kernel_shares if node.diagnosis else {}
        heaviest = max(profile.kernels, key=lambda kernel: shares.get(kernel.name, 0.0)).counters
        found = {name: heaviest.get(name) for name, (_, unit, _) in _SHOWN.items() if unit == "%"}
        if profile.complete:
            found |= {name: profile.total(name) for name in _SHOWN.keys() - found.keys()}
        sectors, requests = (
            sum(heaviest.get(f"global_{way}_{what}", 0.0) for way in ("load", "store"))
            for what in ("sectors", "requests")
        )
        found["sectors_per_request"] = sectors / requests if requests else None
    for name in ("registers", "spill_bytes"):
        found[name] = max((getattr(kernel, name) for kernel in node.resources), default=None)
    return {name: value for name, value in found.items() if value is not None}
