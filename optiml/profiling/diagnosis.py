"""What limits a program, from the counters of ncu or of a CPU trace."""

from collections import defaultdict

from optiml.core.records import Bottleneck, BottleneckKind, Card, Diagnosis, Forecast, HotLine, KernelProfile, Profile
from optiml.profiling.sentences import describe
from optiml.surrogate.bottleneck import Times, causes, kernel_ms, resource_ms
from optiml.surrogate.resources import Constants

_CONSTANTS = Constants()  # not the fitted ones, so that advice does not shift with each training
MIN_WEIGHT = 0.05
BARRIER_STALLS = 0.3
THROUGHPUTS: dict[BottleneckKind, str] = {
    "compute": "sm_throughput",
    "l1": "l1_throughput",
    "l2": "l2_throughput",
    "dram": "dram_throughput",
}
LINE_COSTS = {
    "uncoalesced": "excess_sectors",
    "bank_conflicts": "bank_conflicts",
    "atomics": "atomics",
    "compute": "instructions",
    "fp64": "instructions",
}


def diagnose(profile: Profile, card: Card, *, buffer_bytes: int, forecast: Forecast | None = None) -> Diagnosis:
    """Rank the bottlenecks. A launch's time is ncu's, else the forecast's, else the bottleneck model's."""
    predicted = forecast.kernel_ms if forecast else ()
    if len(predicted) != len(profile.kernels):
        predicted = tuple(kernel_ms(profile.kernels, card, _CONSTANTS))
    timed = [(k, k.counters.get("duration_ms") or ms) for k, ms in zip(profile.kernels, predicted, strict=True)]
    device_ms = sum(kernel.count * ms for kernel, ms in timed)
    host_ms = max(0, forecast.milliseconds - device_ms) if forecast and profile.origin == "trace" else 0
    total_ms = device_ms + host_ms

    shares: dict[str, float] = defaultdict(float)
    found = []
    for kernel, ms in timed:
        share = kernel.count * ms / total_ms
        shares[kernel.name] += share
        busy = {kind: min(1, time / ms) for kind, time in _limits(kernel, card, ms).items()}
        # Resources work at the same time, so one that is half busy explains much less than half as much.
        scale = share / sum(part**2 for part in busy.values())
        for kind, part in busy.items():
            text = describe(kind, kernel, card, ms, part, leading=part == max(busy.values()))
            found.append(Bottleneck(kind, kernel.name, scale * part**2, text, _lines(kernel, kind)))
    if host_ms:
        text = f"Synchronisation, allocation and copies on the host take about {host_ms:.3g} ms."
        found.append(Bottleneck("launch", "", host_ms / total_ms, text))
    return Diagnosis(profile.origin, _heaviest(found), dict(shares), floor_ms(profile, card, buffer_bytes))


def floor_ms(profile: Profile, card: Card, buffer_bytes: int) -> float | None:
    """The roofline: every buffer crosses DRAM once, and the program's arithmetic runs at its unit's peak."""
    counters = ("fp32_flops", "fp64_flops", "tensor_flops")
    nanoseconds = max((profile.total(counter) or 0) / card.peak_gflops(counter) for counter in counters)
    return max(buffer_bytes / card.dram_gb_per_s, nanoseconds) * 1e-6 or None


def _limits(kernel: KernelProfile, card: Card, ms: float) -> Times:
    counters = kernel.counters
    (times,) = resource_ms([kernel], card, _CONSTANTS)
    if "duration_ms" not in counters:
        return causes(kernel, times)
    for kind, counter in THROUGHPUTS.items():
        if counter in counters:  # issue slots are measured, but not the pipes behind them
            times[kind] = max(counters[counter] * ms, times[kind] if kind == "compute" else 0)
    # ncu sees neither contention nor chains of loads. They show as time in which no resource is busy: it goes to
    # the atomics as far as they could fill it by all taking turns, and the rest is waiting.
    idle_ms = max(0, ms - max(time for kind, time in times.items() if kind != "latency"))
    in_turn_ms = counters.get("atomic_lanes", 0) * _CONSTANTS.contended_atomic_cycles / card.clock_ghz * 1e-6
    contended_ms = min(idle_ms, in_turn_ms)
    times["atomics"] += contended_ms
    times["latency"] = idle_ms - contended_ms
    limits = causes(kernel, times)
    if "latency" in limits and counters.get("stall_barrier", 0) > BARRIER_STALLS:
        limits["barriers"] = limits.pop("latency")
    return limits


def _lines(kernel: KernelProfile, kind: BottleneckKind) -> tuple[HotLine, ...]:
    if kind == "launch":
        return ()
    for cost in (LINE_COSTS.get(kind), "stalls"):
        if lines := tuple(line for line in kernel.hot_lines if line.cost == cost):
            return lines
    return ()


def _heaviest(found: list[Bottleneck]) -> tuple[Bottleneck, ...]:
    """One entry for each kernel and kind, in the words of its heaviest configuration."""
    groups = defaultdict(list)
    for each in sorted(found, key=lambda each: -each.weight):
        groups[each.kernel, each.kind].append(each)
    merged = [
        Bottleneck(kind, kernel, sum(each.weight for each in group), group[0].text, group[0].lines)
        for (kernel, kind), group in groups.items()
    ]
    merged.sort(key=lambda each: -each.weight)
    return (*merged[:1], *(each for each in merged[1:] if each.weight >= MIN_WEIGHT))
