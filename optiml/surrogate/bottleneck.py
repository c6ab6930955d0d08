"""How long one launch keeps each part of the GPU busy, from its counters."""

import math
from collections import defaultdict
from dataclasses import dataclass

from optiml.records import BottleneckKind, Card, KernelProfile

WARP = 32
SECTOR_BYTES = 32
SECTORS_PER_LINE = 4
LOW_OCCUPANCY = 0.3

Times = dict[BottleneckKind, float]  # milliseconds


@dataclass(frozen=True)
class Constants:
    """The model's parameters. Cycles are an SM's; the values are Hopper's."""

    issue_per_cycle: float = 4
    integer_lanes: float = 64
    sfu_lanes: float = 16
    tensor_efficiency: float = 0.65  # mma.sync does not reach the peak that wgmma does
    cycles_per_request: float = 1.2  # in the load/store pipe, which otherwise takes one line a cycle
    cycles_per_stored_line: float = 4  # L1 writes through, so every stored line travels to L2
    l2_bytes_per_cycle: float = 24  # for each SM
    dram_efficiency: float = 0.88
    contended_atomic_cycles: float = 3.5  # operations on one address take turns in L2
    atomic_sector_cycles: float = 4
    l1_latency_cycles: float = 35
    l2_latency_cycles: float = 270
    dram_latency_cycles: float = 700
    instruction_latency_cycles: float = 3  # for a warp that has its scheduler to itself
    barrier_cycles: float = 30
    block_cycles: float = 400  # to start a block and to drain it
    overlap_norm: float = 4  # resources overlap almost fully: their times combine by this norm
    launch_ms: float = 0.0025
    synchronisation_ms: float = 0.008
    allocation_ms: float = 0.1


CONSTANTS = Constants()


def tensor_flops_per_cycle(card: Card) -> int:
    """One SM's peak for dense half precision."""
    return {(8, 0): 2048, (9, 0): 4096, (10, 0): 8192, (10, 3): 8192}.get(card.capability, 1024)


def launch_ms(times: Times, constants: Constants = CONSTANTS) -> float:
    norm = constants.overlap_norm
    return times["launch"] + sum(ms**norm for kind, ms in times.items() if kind != "launch") ** (1 / norm)


def resource_ms(kernel: KernelProfile, card: Card, constants: Constants = CONSTANTS) -> Times:
    """The time that the launch would take if each resource were the only limit."""
    c = _counters(kernel)
    blocks = max(1, math.prod(kernel.grid))
    sms = blocks / math.ceil(blocks / card.sm_count)  # the busiest SM decides
    ms_per_cycle = 1e-6 / card.clock_ghz

    requests = c["global_load_requests"] + c["global_store_requests"]
    sectors = c["global_load_sectors"] + c["global_store_sectors"]
    lines = c["global_lines"] or sectors / SECTORS_PER_LINE
    stored_lines = lines * c["global_store_sectors"] / sectors if sectors else 0
    compute = max(
        c["instructions"] / constants.issue_per_cycle,
        c["fp32_instructions"] * WARP / card.fp32_lanes_per_sm,
        c["integer_instructions"] * WARP / constants.integer_lanes,
        c["sfu_instructions"] * WARP / constants.sfu_lanes,
        c["tensor_flops"] / (tensor_flops_per_cycle(card) * constants.tensor_efficiency),
    )
    l1 = max(lines, requests * constants.cycles_per_request) + c["shared_wavefronts"] + c["shuffles"]
    l1 += (c["local_requests"] + c["atomic_requests"]) * constants.cycles_per_request
    l2 = max(c["l2_bytes"] / constants.l2_bytes_per_cycle, stored_lines * constants.cycles_per_stored_line)
    atomics = max(
        c["atomic_contention"] * constants.contended_atomic_cycles,
        c["atomic_sectors"] * constants.atomic_sector_cycles / sms,
    )
    return {
        "compute": compute / sms * ms_per_cycle,
        "fp64": c["fp64_instructions"] * WARP / card.fp64_lanes_per_sm / sms * ms_per_cycle,
        "l1": l1 / sms * ms_per_cycle,
        "l2": l2 / sms * ms_per_cycle,
        "dram": c["dram_bytes"] / (card.dram_gb_per_s * 1e6 * constants.dram_efficiency),
        "atomics": atomics * ms_per_cycle,
        "latency": _serial_cycles(kernel, constants) * max(1, c["waves"]) * ms_per_cycle,
        "launch": constants.launch_ms,
    }


def causes(kernel: KernelProfile, times: Times) -> Times:
    """The resources' times, with the avoidable part of each moved to what causes it."""
    c = _counters(kernel)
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


def _counters(kernel: KernelProfile) -> dict[str, float]:
    """Unknown traffic is taken to find no reuse between blocks. Any other absent counter costs nothing."""
    c = defaultdict(float, kernel.counters)
    requested = SECTOR_BYTES * (c["global_load_sectors"] + c["global_store_sectors"])
    c.setdefault("l2_bytes", c["block_footprint_bytes"] * math.prod(kernel.grid) or requested)
    c.setdefault("dram_bytes", c["l2_bytes"])
    return c


def _serial_cycles(kernel: KernelProfile, constants: Constants) -> float:
    """How long one block lives when nothing is in its way."""
    c = _counters(kernel)
    moved = SECTOR_BYTES * (c["global_load_sectors"] + c["global_store_sectors"])
    beyond_l1 = min(1, c["l2_bytes"] / moved) if moved else 0
    beyond_l2 = min(1, c["dram_bytes"] / moved) if moved else 0
    load = max(
        constants.l1_latency_cycles, beyond_l1 * constants.l2_latency_cycles, beyond_l2 * constants.dram_latency_cycles
    )
    return (
        constants.block_cycles
        + c["dependent_loads"] * load
        + c["warp_instructions_max"] * constants.instruction_latency_cycles
        + barriers_per_warp(kernel) * constants.barrier_cycles
    )
