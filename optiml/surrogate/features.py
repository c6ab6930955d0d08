"""What the bottleneck model makes of whole programs, and the features on which its errors are learned."""

from collections.abc import Sequence

import numpy as np

from optiml.core.records import Card
from optiml.surrogate.data import Observation
from optiml.surrogate.resources import Constants, busy_ms, l1_pressure, launch_ms, resident_blocks
from optiml.surrogate.table import Columns, Launches

RESOURCES = 13  # a signature starts with the share of each
_HOST = ("synchronisations", "allocations", "copies", "copied_bytes")
# Each is the logarithm of one counter over another.
_RATIOS = (
    ("global_load_sectors", "global_load_requests"),
    ("global_store_sectors", "global_store_requests"),
    ("global_store_sectors", "global_store_ideal_sectors"),
    ("global_store_lines", "global_store_requests"),
    ("global_load_wavefronts", "global_load_requests"),
    ("global_lines", "global_ideal_sectors"),
    ("global_lines", "global_pages"),
    ("aliased_lines", "global_lines"),
    ("first_written_bytes", "global_store_sectors"),
    ("first_read_bytes", "global_load_sectors"),
    ("first_read_bytes", "read_bytes"),
    ("written_bytes", "dram_bytes"),
    ("read_bytes", "dram_bytes"),
    ("reread_bytes", "dram_bytes"),
    ("revisited_bytes", "dram_bytes"),
    ("dram_bytes", "l2_capacity"),
    ("block_line_bytes", "block_footprint_bytes"),
    ("shared_wavefronts", "shared_requests"),
    ("shared_requests", "instructions"),
    ("local_requests", "instructions"),
    ("integer_instructions", "instructions"),
    ("branches", "instructions"),
    ("barriers", "instructions"),
    ("async_copies", "instructions"),
    ("active_lanes", "instructions"),
    ("atomic_lanes", "atomic_sectors"),
    ("atomic_sectors", "atomic_requests"),
    ("atomic_contention", "atomic_sectors"),
    ("chain_cycles", "warp_instructions_max"),
    ("l1_missed_loads", "dependent_loads"),
    ("l2_missed_loads", "dependent_loads"),
    ("short_loop_loads", "dependent_loads"),
    ("straight_loads", "dependent_loads"),
    ("global_store_requests", "global_load_requests"),
    ("instructions", "hot_trips"),
)
_SIZES = (
    "waves",
    "warps_per_block",
    "registers",
    "spill_bytes",
    "dependent_loads",
    "warp_instructions_max",
    "block_footprint_bytes",
)


class Programs:
    """Traced programs, with one row for each in what the methods return."""

    def __init__(self, observations: Sequence[Observation], cards: Sequence[Card]) -> None:
        kernels = [
            (i, kernel) for i, each in enumerate(observations) if each.profile for kernel in each.profile.kernels
        ]
        self.count = len(observations)
        self.owner = np.array([index for index, _ in kernels], int)
        self.launches = Launches([kernel for _, kernel in kernels], [cards[index] for index, _ in kernels])
        self.host = {name: np.array([getattr(each, name) for each in observations], float) for name in _HOST}
        self.dram_bytes_per_ms = np.array([card.dram_gb_per_s * 1e6 for card in cards])

    def host_ms(self, k: Constants) -> np.ndarray:
        host = self.host
        waits = host["synchronisations"] * k.synchronisation_ms + host["allocations"] * k.allocation_ms
        return k.call_ms + waits + host["copies"] * k.copy_ms

    def copy_ms(self, k: Constants) -> np.ndarray:
        return self.host["copied_bytes"] * k.dram_write_slowdown / self.dram_bytes_per_ms

    def milliseconds(self, k: Constants) -> np.ndarray:
        return self.total(launch_ms(self.launches, busy_ms(self.launches, k), k)) + self.host_ms(k) + self.copy_ms(k)

    def total(self, by_launch: np.ndarray) -> np.ndarray:
        return np.bincount(self.owner, by_launch * self.launches["count"], self.count)

    def features(self, k: Constants) -> tuple[np.ndarray, np.ndarray]:
        """For the trees, and the few that say how alike two programs are. Launches count by their share of the time."""
        c, busy = self.launches, busy_ms(self.launches, k)
        ms, total_ms = launch_ms(c, busy, k), self.milliseconds(k)
        device_ms = self.total(ms).clip(1e-9)

        def means(columns: Columns) -> Columns:
            return {name: self.total(values * ms) / device_ms for name, values in columns.items()}

        shares = means({name: each / ms for name, each in busy.items()})
        warps = c["blocks"] * c["warps_per_block"]
        shape = means(
            {f"{above}/{below}": np.log((c[above] + 1) / (c[below] + 1)).clip(-8) for above, below in _RATIOS}
            | {name: np.log1p(c[name]) for name in _SIZES}
            | {
                "resident": np.log(resident_blocks(c) * c["warps_per_block"]),
                "filled": c["blocks"] / c["sm_count"] / np.ceil(c["blocks"] / c["sm_count"]),
                "last_wave": c["waves"] / np.ceil(c["waves"]).clip(1),
                "l1_pressure": np.log(l1_pressure(c) + 0.01),
                "l2_pressure": np.log(
                    resident_blocks(c) * c["sm_count"] * c["working_set_bytes"] / c["l2_capacity"] + 1e-3
                ),
                "in_flight": np.log1p(c["global_load_sectors"] / warps / c["dependent_loads"].clip(1)),
                "imbalance": np.log((c["warp_instructions_max"] + 1) / (c["instructions"] / warps + 1)),
                "steered_by_data": c["steered_by_data"],
            }
        )
        whole = {
            "time": np.log(total_ms),
            "host": 1 - device_ms / total_ms,
            "launches": np.log1p(self.total(np.ones(len(ms)))),
        }
        named = shares | shape | whole
        signature = [
            *(2 * share for share in shares.values()),
            *(named[name] * scale for name, scale in _ALIKE.items()),
        ]
        return np.stack(list(named.values()), axis=1), np.stack(signature, axis=1)


# With the resources' shares, these make a program's signature. The numbers set how much a difference counts.
_ALIKE = {
    "time": 0.3,
    "host": 1.0,
    "resident": 0.3,
    "waves": 0.1,
    "warps_per_block": 0.1,
    "registers": 0.2,
    "spill_bytes": 0.1,
    "in_flight": 0.1,
    "l1_pressure": 0.1,
    "global_store_sectors/global_store_ideal_sectors": 0.3,
    "global_lines/global_ideal_sectors": 0.2,
    "block_line_bytes/block_footprint_bytes": 0.3,
}
