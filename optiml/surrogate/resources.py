"""The bottleneck model: how long a launch keeps each part of the GPU busy, and how those times combine."""

from dataclasses import dataclass

import numpy as np

from optiml.surrogate.table import SECTOR_BYTES, WARP, Columns, Launches

_L1_ONLY_BYTES = 28 << 10  # of an SM's L1, beyond what it can give to shared memory


@dataclass(frozen=True)
class Constants:
    """Cycles are an SM's. The defaults come from reasoning about Hopper, and are where a fit starts."""

    issue_cycles: float = 0.27
    integer_survival: float = 0.8  # the share of PTX's integer arithmetic that ptxas leaves in
    branch_cycles: float = 0.1
    integer_cycles: float = 0.5
    fp32_slowdown: float = 1.05
    fp64_slowdown: float = 1.05
    sfu_cycles: float = 2
    conversion_cycles: float = 1
    tensor_slowdown: float = 1.5  # mma.sync does not reach the peak that wgmma does

    request_cycles: float = 1.2
    load_line_cycles: float = 0.5
    load_wavefront_cycles: float = 1
    store_line_cycles: float = 1
    shared_wavefront_cycles: float = 1
    shuffle_cycles: float = 1
    local_cycles: float = 2
    spill_cycles: float = 6  # for each word, in each trip of the busiest loop
    cold_spill_bytes: float = 150  # about what ptxas can spill outside that loop
    shared_atomic_cycles: float = 1
    shared_float_atomic_cycles: float = 4

    l1_usable: float = 0.7
    port_read_cycles: float = 0.5  # for a sector to cross between L2 and an SM
    port_write_cycles: float = 0.5
    port_line_cycles: float = 1.5
    l2_read_cycles: float = 1.2  # for a sector, if every SM had its share of L2 to itself
    l2_write_cycles: float = 1.5
    l2_lookup_cycles: float = 0.5
    l2_line_cycles: float = 3.5
    l2_partial_cycles: float = 0.3  # more, for a sector that a store does not fill
    store_merging: float = 0.5

    dram_read_slowdown: float = 1.08
    dram_write_slowdown: float = 1.15
    dram_second_pass: float = 1
    dram_reread: float = 0.05
    dram_gather_reread: float = 0.7
    dram_scatter: float = 0.1
    l2_keeps_written: float = 0.3
    l2_keeps_revisited: float = 0.4

    contended_atomic_cycles: float = 3.5  # operations on one address take turns in L2
    contended_integer_cycles: float = 1.5
    atomic_sector_cycles: float = 4
    atomic_slice_cycles: float = 1.3  # a small table lies in few of L2's slices
    slice_bytes: float = 800

    l1_latency_cycles: float = 35
    l2_latency_cycles: float = 230
    dram_latency_cycles: float = 400
    stored_misses: float = 0.7
    further_unrolling: float = 2
    hoisting: float = 2
    registers_for_loads: float = 0.5
    warp_line_cycles: float = 2
    instruction_latency_cycles: float = 1.5
    chain_weight: float = 0.7
    barrier_cycles: float = 30
    block_cycles: float = 400  # to start a block and to drain it
    warp_start_cycles: float = 10
    local_latency_cycles: float = 10
    dispatch_cycles: float = 150  # between two blocks' starts on one SM
    last_wave: float = 0.5  # how much of a part-filled last wave's idle share is lost

    overlap_norm: float = 4  # resources overlap almost fully: their times combine by this norm
    wait_norm: float = 1.7  # and that with the time that warps wait by this one
    interleaving: float = 0.1  # which grows with the blocks on an SM, since they wait at different times
    warp_interleaving: float = 0.05
    call_ms: float = 0.0015
    launch_ms: float = 0.0025
    copy_ms: float = 0.002
    synchronisation_ms: float = 0.008
    allocation_ms: float = 0.01


def busy_ms(c: Launches, k: Constants) -> Columns:
    """The time that each launch would take if each resource were the only limit."""
    sms = c["blocks"] / np.ceil(c["blocks"] / c["sm_count"])  # the busiest SM decides
    per_sm, per_card = 1 / (sms * c["cycles_per_ms"]), 1 / (c["sm_count"] * c["cycles_per_ms"])
    integers = c["integer_instructions"] * k.integer_survival
    issued = c["instructions"] - c["integer_instructions"] + integers
    multiplies = c["integer_multiplies"] * k.integer_survival
    read, written = _l2_sectors(c, k)
    lines = c["global_store_lines"] + c["atomic_lines"]
    partial = np.minimum(c["global_store_sectors"], 2 * (c["global_store_sectors"] - c["global_store_ideal_sectors"]))
    port = np.maximum(read * k.port_read_cycles, written * k.port_write_cycles + lines * k.port_line_cycles)
    data = read * k.l2_read_cycles + (written * k.l2_write_cycles + partial.clip(0) * k.l2_partial_cycles) / _merging(
        c, k
    )
    tags = read * k.l2_lookup_cycles + lines * k.l2_line_cycles
    return {
        "issue": (issued * k.issue_cycles + c["branches"] * k.branch_cycles) * per_sm,
        "integer": (integers - multiplies).clip(0) * k.integer_cycles * per_sm,
        "fp32": (c["fp32_instructions"] + multiplies) * WARP / c["fp32_lanes"] * k.fp32_slowdown * per_sm,
        "sfu": (c["sfu_instructions"] * k.sfu_cycles + c["conversions"] * k.conversion_cycles) * per_sm,
        "tensor": c["tensor_work"] / c["tensor_rate"] * k.tensor_slowdown * per_sm,
        "fp64": c["fp64_instructions"] * WARP / c["fp64_lanes"] * k.fp64_slowdown * per_sm,
        "l1": _l1_cycles(c, k) * per_sm,
        "port": port * per_sm,
        "l2": np.maximum(data, tags) * per_card,
        "dram": _dram_bytes(c, k) / c["dram_bytes_per_ms"],
        "atomics": _atomic_cycles(c, k) / c["cycles_per_ms"],
        "dispatch": c["blocks"] * k.dispatch_cycles * per_sm,
        "latency": _block_cycles(c, k) * _waves(c, k) / c["cycles_per_ms"],
    }


def launch_ms(c: Launches, busy: Columns, k: Constants) -> np.ndarray:
    # Atomics that each warp makes once, at its end, overlap nothing in the last wave.
    tail = busy["atomics"] * (c["atomic_requests"] < 2 * c["blocks"] * c["warps_per_block"]) / c["waves"].clip(1)
    overlapping = busy | {"atomics": busy["atomics"] - tail, "latency": 0 * tail}
    throughput = sum(ms**k.overlap_norm for ms in overlapping.values()) ** (1 / k.overlap_norm)
    norm = k.wait_norm * resident_blocks(c) ** k.interleaving * c["warps_per_block"] ** k.warp_interleaving
    return k.launch_ms + tail + (throughput**norm + busy["latency"] ** norm) ** (1 / norm)


def resident_blocks(c: Launches) -> np.ndarray:
    """On one SM at once."""
    fit = c["occupancy"] * c["warps_per_sm"] / c["warps_per_block"]
    return np.minimum(fit, np.ceil(c["blocks"] / c["sm_count"])).clip(1)


def l1_pressure(c: Launches) -> np.ndarray:
    """The lines that an SM's blocks use at once, over the L1 that their shared memory leaves."""
    resident = resident_blocks(c)
    room = _L1_ONLY_BYTES + (c["shared_capacity"] - resident * c["shared_bytes"]).clip(0)
    return resident * c["working_set_bytes"] / room


def _thrashing(c: Launches, k: Constants) -> np.ndarray:
    """The share of L1's hits that are lost, because their lines were evicted first."""
    pressure = (l1_pressure(c) / k.l1_usable) ** 3
    return pressure / (1 + pressure)


def _l2_sectors(c: Launches, k: Constants) -> tuple[np.ndarray, np.ndarray]:
    """Read and written."""
    written = c["global_store_sectors"] + c["atomic_sectors"]
    needed = (c["l2_bytes"] / SECTOR_BYTES - written).clip(0)
    return needed + _thrashing(c, k) * (c["global_load_sectors"] - needed).clip(0), written


def _merging(c: Launches, k: Constants) -> np.ndarray:
    """Stores that follow each other at once, and fill a sector between them, cost less than each alone."""
    together = c["global_store_requests"] / (c["blocks"] * c["warps_per_block"] * c["dependent_loads"].clip(1))
    parts = c["global_store_sectors"] / c["global_store_ideal_sectors"].clip(1)
    return np.minimum(together, parts).clip(1) ** k.store_merging


def _l1_cycles(c: Launches, k: Constants) -> np.ndarray:
    loads = np.maximum(
        np.maximum(c["global_load_requests"] * k.request_cycles, c["global_load_wavefronts"] * k.load_wavefront_cycles),
        (c["global_lines"] - c["global_store_lines"]) * k.load_line_cycles,
    )
    return (
        loads
        + (c["global_store_lines"] + c["atomic_lines"]) * k.store_line_cycles
        + c["shared_wavefronts"] * k.shared_wavefront_cycles
        + c["shared_atomic_wavefronts"] * k.shared_atomic_cycles
        + c["shared_float_atomics"] * k.shared_float_atomic_cycles
        + c["shuffles"] * k.shuffle_cycles
        + c["local_requests"] * k.local_cycles
        + c["hot_trips"] * _hot_spills(c, k) * k.spill_cycles
    )


def _hot_spills(c: Launches, k: Constants) -> np.ndarray:
    """In words. PTX shows no spills, so their place is a guess."""
    return c["spill_bytes"] ** 2 / (c["spill_bytes"] + k.cold_spill_bytes) / 4


def _dram_bytes(c: Launches, k: Constants) -> np.ndarray:
    """What is moved, counted at what it costs. A call ends before L2 has written all its dirty lines back."""
    first = c["read_bytes"] + c["written_bytes"]
    crowding = (first / (k.l2_keeps_revisited * c["l2_capacity"])) ** 2
    read = (
        c["read_bytes"]
        - c["revisited_bytes"] / (1 + crowding)
        + (c["dram_bytes"] - first).clip(0) * k.dram_second_pass
        + c["reread_bytes"] * np.where(c["steered_by_data"], k.dram_gather_reread, k.dram_reread)
    )
    written = c["written_bytes"] ** 2 / (c["written_bytes"] + k.l2_keeps_written * c["l2_capacity"])
    scatter = (c["block_line_bytes"] / c["block_footprint_bytes"].clip(1) - 1).clip(0, 3)
    return (read.clip(0) * k.dram_read_slowdown + written * k.dram_write_slowdown) * (1 + k.dram_scatter * scatter)


def _atomic_cycles(c: Launches, k: Constants) -> np.ndarray:
    targets = np.where(c["atomic_span_bytes"] > 0, np.hypot(1, c["atomic_span_bytes"] / k.slice_bytes), np.inf)
    floating = c["atomic_float_sectors"] / c["atomic_sectors"].clip(1)
    return np.maximum(
        c["atomic_contention"] * (floating * k.contended_atomic_cycles + (1 - floating) * k.contended_integer_cycles),
        c["atomic_sectors"] * (k.atomic_sector_cycles / c["sm_count"] + k.atomic_slice_cycles / targets),
    )


def _block_cycles(c: Launches, k: Constants) -> np.ndarray:
    """How long one block lives when nothing is in its way."""
    warps = c["blocks"] * c["warps_per_block"]
    # A block lives as long as its unluckiest warp, and a load of what was just stored goes to L2.
    beyond_l1, beyond_l2 = (
        np.maximum(c[name], (c[name] * c["warps_per_block"]).clip(0, 1))
        for name in ("l1_missed_loads", "l2_missed_loads")
    )
    rewritten = (1 - (c["first_written_bytes"] + 1) / (SECTOR_BYTES * c["global_store_ideal_sectors"] + 1)).clip(0)
    rewritten *= (c["global_store_requests"] / warps / c["dependent_loads"].clip(1)).clip(0, 1)
    lost = np.maximum(_thrashing(c, k), k.stored_misses * rewritten)
    missed = beyond_l1 + lost * (c["dependent_loads"] - beyond_l1).clip(0)
    waits = c["dependent_loads"] * k.l1_latency_cycles + missed * k.l2_latency_cycles
    waits += beyond_l2 * k.dram_latency_cycles
    # ptxas overlaps loads that PTX shows one after another, but only as far as there are registers for them.
    hoisted = (c["straight_loads"] - 1).clip(0) * (1 - 1 / k.hoisting)
    trips = c["dependent_loads"] - c["short_loop_loads"] * (1 - 1 / k.further_unrolling) - hoisted
    words = np.maximum(c["global_load_requests"], (c["global_ideal_sectors"] - c["global_store_ideal_sectors"]) / 4)
    words *= c["async_copies"] == 0
    trips = np.maximum(trips, words / warps / (k.registers_for_loads * c["registers"].clip(24)))
    return (
        k.block_cycles
        + c["warps_per_block"] * k.warp_start_cycles
        + (c["local_requests"] + c["hot_trips"] * _hot_spills(c, k)) / warps * k.local_latency_cycles
        + waits * trips / c["dependent_loads"].clip(1)
        + c["global_lines"] / warps * k.warp_line_cycles
        + c["warp_instructions_max"] * k.instruction_latency_cycles
        + c["chain_cycles"] * k.chain_weight
        + c["barriers"] / warps * k.barrier_cycles
    )


def _waves(c: Launches, k: Constants) -> np.ndarray:
    waves = c["waves"].clip(1)
    return waves + k.last_wave * (np.ceil(waves) - waves)
