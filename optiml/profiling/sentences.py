"""A bottleneck in one sentence, with the counters behind it. A counter that is absent goes unmentioned."""

import math
from collections.abc import Iterator

from optiml.core.records import BottleneckKind, Card, KernelProfile
from optiml.surrogate.bottleneck import barriers_per_warp

HEADLINES: dict[BottleneckKind, str] = {
    "uncoalesced": "Global accesses are uncoalesced",
    "dram": "DRAM is {busy:.0%} busy",
    "l2": "The L2 cache is {busy:.0%} busy",
    "l1": "The load/store pipe is {busy:.0%} busy",
    "atomics": "Atomic operations queue up",
    "bank_conflicts": "Shared memory has bank conflicts",
    "latency": "Warps wait for earlier results, with too little else in flight",
    "occupancy": "Too few warps run at once to hide latency",
    "barriers": "Warps wait at barriers",
    "compute": "The SMs' arithmetic units or issue slots are {busy:.0%} busy",
    "fp64": "The double-precision pipe is {busy:.0%} busy",
    "launch": "Launch overhead is about {busy:.0%} of the kernel's time",
}

# Each is formatted with the kernel's counters and the ratios below.
FACTS: dict[BottleneckKind, list[str]] = {
    "uncoalesced": [
        "{sectors_per_load:.1f} sectors per load request",
        "{sectors_per_store:.1f} sectors per store request",
        "{sector_excess:.1f}x the sectors of coalesced access",
        "{lines_per_request:.1f} 128-byte lines per request",
    ],
    "dram": ["{dram_mb:,.1f} MB moved at {dram_gb_per_s:,.0f} GB/s"],
    "l2": ["{l2_mb:,.1f} MB through L2", "{dram_mb:,.1f} MB through DRAM"],
    "l1": [
        "{global_load_requests:,.0f} global loads",
        "{global_store_requests:,.0f} global stores",
        "{shared_requests:,.0f} shared requests",
        "{local_requests:,.0f} local requests (spills, or arrays indexed at run time)",
        "{shuffles:,.0f} shuffles",
    ],
    "atomics": [
        "{atomic_requests:,.0f} global requests",
        "{sectors_per_atomic:.1f} sectors per request",
        "{atomic_contention:,.0f} operations on the hottest address",
        "{shared_atomic_requests:,.0f} shared requests",
    ],
    "bank_conflicts": ["{wavefronts_per_request:.1f} wavefronts per request", "{conflict_share:.0%} of them excess"],
    "latency": [
        "{dependent_loads:,.0f} loads in series per warp",
        "{warp_instructions_max:,.0f} instructions in the longest warp",
        "{achieved_occupancy:.0%} achieved occupancy",
        "{waves:,.1f} waves of blocks",
    ],
    "occupancy": [
        "{blocks:,} blocks of {threads} threads on {sm_count} SMs",
        "{occupancy:.0%} theoretical occupancy",
        "{achieved_occupancy:.0%} achieved",
        "{registers:.0f} registers per thread",
        "{shared_bytes:,.0f} bytes of shared memory per block",
    ],
    "barriers": ["{barriers_per_warp:,.0f} barriers per warp of a {threads}-thread block"],
    "compute": [
        "{instructions:,.0f} warp instructions",
        "{fp32_share:.0%} fp32",
        "{integer_share:.0%} integer",
        "{sfu_share:.0%} special functions",
        "{tensor_share:.0%} tensor",
        "{lanes_per_instruction:.0f} of 32 lanes active",
    ],
    "fp64": ["{fp64_instructions:,.0f} fp64 warp instructions", "{fp64_share:.0%} of all"],
    "launch": ["{microseconds:.1f} µs a launch", "{launches:,} in all"],
}
STALL_MEANINGS = {
    "long_scoreboard": "global loads",
    "short_scoreboard": "shared memory or special functions",
    "lg_throttle": "a full global-memory queue",
    "mio_throttle": "a full shared-memory queue",
    "math_pipe_throttle": "a busy arithmetic pipe",
    "drain": "stores and atomics at exit",
    "wait": "dependent arithmetic",
    "not_selected": "an issue slot",
}
MIN_STALL_SHARE = 0.15


def describe(kind: BottleneckKind, kernel: KernelProfile, card: Card, ms: float, busy: float, *, leading: bool) -> str:
    """The stall reasons belong to the whole kernel, so only its `leading` bottleneck tells of them."""
    figures = {name: value for name, value in _figures(kernel, card, ms).items() if value}
    facts = []
    for fact in FACTS[kind]:
        try:
            facts.append(fact.format_map(figures))
        except KeyError:
            continue
    text = HEADLINES[kind].format(busy=busy) + (f": {', '.join(facts)}" if facts else "")
    stalls = ", ".join(_stalls(kernel)) if leading and kind != "launch" else ""
    return f"{text}; warps stall on {stalls}." if stalls else f"{text}."


def _figures(kernel: KernelProfile, card: Card, ms: float) -> dict[str, float]:
    def total(*names: str) -> float:
        return sum(kernel.counters.get(name, 0) for name in names)

    def ratio(above: float, below: float) -> float:
        return round(above / below, 2) if below else 0

    classes = ("fp32", "fp64", "integer", "sfu", "tensor")
    return {
        **kernel.counters,
        **{f"{name}_share": ratio(total(f"{name}_instructions"), total("instructions")) for name in classes},
        "sectors_per_load": ratio(total("global_load_sectors"), total("global_load_requests")),
        "sectors_per_store": ratio(total("global_store_sectors"), total("global_store_requests")),
        "sectors_per_atomic": ratio(total("atomic_sectors"), total("atomic_requests")),
        "sector_excess": ratio(total("global_load_sectors", "global_store_sectors"), total("global_ideal_sectors")),
        "lines_per_request": ratio(total("global_lines"), total("global_load_requests", "global_store_requests")),
        "wavefronts_per_request": ratio(total("shared_wavefronts"), total("shared_requests")),
        "conflict_share": ratio(total("bank_conflicts"), total("shared_wavefronts")),
        "lanes_per_instruction": ratio(total("active_lanes"), total("instructions")),
        "barriers_per_warp": barriers_per_warp(kernel),
        "dram_mb": total("dram_bytes") / 1e6,
        "dram_gb_per_s": total("dram_bytes") / 1e6 / ms,
        "l2_mb": total("l2_bytes") / 1e6,
        "blocks": math.prod(kernel.grid),
        "threads": math.prod(kernel.block),
        "sm_count": card.sm_count,
        "launches": kernel.count,
        "microseconds": ms * 1000,
    }


def _stalls(kernel: KernelProfile) -> Iterator[str]:
    shares = {name[6:]: share for name, share in kernel.counters.items() if name.startswith("stall_")}
    for reason in sorted(shares, key=shares.__getitem__, reverse=True):
        if shares[reason] >= MIN_STALL_SHARE and reason != "selected":
            share = f"{shares[reason]:.0%}"
            yield f"{STALL_MEANINGS[reason]} ({reason}, {share})" if reason in STALL_MEANINGS else f"{reason} ({share})"
