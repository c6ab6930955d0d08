"""The launches of many programs as columns of numbers, so that one formula serves a forecast and a fit."""

import math
from collections.abc import Sequence

import numpy as np

from optiml.core.records import Card, KernelProfile

Columns = dict[str, np.ndarray]
WARP = 32
SECTOR_BYTES = 32
SECTORS_PER_LINE = 4


class Launches(Columns):
    """Counters, geometry and the card's properties, by name. A counter that is absent costs nothing."""

    def __init__(self, kernels: Sequence[KernelProfile], cards: Sequence[Card]) -> None:
        self._rows = [_row(kernel, card) for kernel, card in zip(kernels, cards, strict=True)]

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = np.array([row.get(name, 0.0) for row in self._rows], float)
        return self[name]


def _row(kernel: KernelProfile, card: Card) -> dict[str, float]:
    blocks = max(1, math.prod(kernel.grid))
    return {
        **(kernel.counters if "read_bytes" in kernel.counters else _completed(kernel.counters, blocks)),
        "count": kernel.count,
        "blocks": blocks,
        "warps_per_block": max(1, math.ceil(math.prod(kernel.block) / WARP)),
        "sm_count": card.sm_count,
        "cycles_per_ms": card.clock_ghz * 1e6,
        "dram_bytes_per_ms": card.dram_gb_per_s * 1e6,
        "l2_capacity": card.l2_bytes,
        "shared_capacity": card.shared_bytes_per_sm,
        "warps_per_sm": card.threads_per_sm / WARP,
        "fp32_lanes": card.fp32_lanes_per_sm,
        "fp64_lanes": card.fp64_lanes_per_sm,
        "tensor_rate": card.tensor_flops_per_cycle,
    }


def _completed(counters: dict[str, float], blocks: int) -> dict[str, float]:
    """Stand-ins for what only a trace counts. Unknown traffic is taken to find no reuse between blocks."""

    def known(name: str) -> float:
        return counters.get(name, 0.0)

    loaded, stored = known("global_load_sectors"), known("global_store_sectors")
    lines = known("global_lines") or (loaded + stored) / SECTORS_PER_LINE
    stored_lines = lines * stored / max(loaded + stored, 1)
    l2 = counters.get("l2_bytes", known("block_footprint_bytes") * blocks or SECTOR_BYTES * (loaded + stored))
    dram = counters.get("dram_bytes", l2)
    return {
        "occupancy": 1.0,
        "atomic_float_sectors": known("atomic_sectors") or 1.0,
        "first_written_bytes": SECTOR_BYTES * stored,
        "tensor_work": known("tensor_flops"),
        "global_store_lines": stored_lines,
        "global_store_ideal_sectors": stored,
        "global_load_wavefronts": lines - stored_lines,
        "cached_sectors": loaded,
        "uncached_sectors": stored,
        "l2_bytes": l2,
        "dram_bytes": dram,
        "read_bytes": dram,
        "l1_missed_loads": known("dependent_loads") * min(1, l2 / max(SECTOR_BYTES * loaded, 1)),
        "l2_missed_loads": known("dependent_loads") * min(1, dram / max(SECTOR_BYTES * loaded, 1)),
        **counters,
        "global_lines": lines,
    }
