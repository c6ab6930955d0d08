"""The counters of a launch, extrapolated from its trace."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from optiml.core.records import HotLine, KernelProfile
from optiml.emulator.flow import Block, Graph, Loop
from optiml.emulator.instructions.operands import is_floating
from optiml.emulator.memory import Buffer
from optiml.emulator.ptx import Site
from optiml.emulator.recorder import Accessed, Recorder
from optiml.emulator.state import Batch
from optiml.emulator.tracing import requests
from optiml.emulator.tracing.costs import chain_cycles, cost_of, latency_of, unrolls_further, vector_runs
from optiml.emulator.tracing.traffic import Load, Traffic, bypasses_l1
from optiml.emulator.tracing.weights import Weights

COUNTERS = (
    *(f"{pipe}instructions" for pipe in ("", "fp32_", "fp64_", "integer_", "sfu_", "tensor_")),
    *(f"{pipe}_flops" for pipe in ("fp32", "fp64", "tensor")),
    *(f"global_{kind}_{unit}" for kind in ("load", "store") for unit in ("requests", "sectors")),
    *("global_ideal_sectors", "global_lines", "local_requests"),
    *("shared_requests", "shared_wavefronts", "bank_conflicts"),
    *("atomic_requests", "atomic_sectors", "atomic_contention", "shared_atomic_requests"),
    *("barriers", "shuffles", "active_lanes", "registers", "shared_bytes", "occupancy", "waves"),
    *("block_footprint_bytes", "l2_bytes", "dram_bytes", "warp_instructions_max", "dependent_loads"),
    *("branches", "conversions", "integer_multiplies", "async_copies", "constant_requests", "tensor_work"),
    *("global_store_lines", "global_store_ideal_sectors", "global_load_wavefronts", "global_pages", "aliased_lines"),
    *("atomic_lanes", "atomic_lines", "atomic_span_bytes", "shared_atomic_wavefronts", "shared_float_atomics"),
    *("cached_sectors", "uncached_sectors", "first_read_bytes", "first_written_bytes", "block_line_bytes"),
    *("read_bytes", "written_bytes", "reread_bytes", "revisited_bytes", "working_set_bytes"),
    *("chain_cycles", "l1_missed_loads", "l2_missed_loads", "short_loop_loads", "straight_loads"),
    *("spill_bytes", "hot_trips", "atomic_float_sectors"),
)
_LineCost = Literal["excess_sectors", "bank_conflicts", "atomics", "instructions"]
_PREFIXES = {"read": "global_load", "write": "global_store", "update": "atomic"}
_SECTORS_PER_FULL_REQUEST = 16
_HOT_SHARE = 0.1
_CHUNK_LANES = 1 << 18


class _Requests(NamedTuple):
    """Warps' parts of some accesses, one to a row."""

    addresses: np.ndarray
    issues: np.ndarray
    density: np.ndarray
    warps: np.ndarray
    sources: np.ndarray  # positions in `events`
    events: list[Accessed]

    def total(self, measure: np.ndarray) -> np.ndarray:
        """What a measure that grows with the active lanes comes to in the whole grid, by row."""
        return self.issues * np.maximum(measure * self.density, 1)


class Tally:
    def __init__(self, batch: Batch, recorder: Recorder, weights: Weights) -> None:
        self.batch = batch
        self.recorder = recorder
        self.weights = weights
        self.counters: dict[str, float] = defaultdict(float)
        self.lines: dict[_LineCost, dict[Site, float]] = defaultdict(lambda: defaultdict(float))
        self.requested: list[Load] = []
        self.turns: list[np.ndarray] = []  # of atomics, as rows of sectors, traced blocks and turns in the whole grid

    def profile(self, visited: set[Buffer]) -> KernelProfile:
        """`visited` are the buffers that earlier launches touched."""
        launch, card, counters = self.batch.launch, self.batch.run.card, self.counters
        resident = max(launch.kernel.resident_blocks(card, launch.threads, launch.dynamic_bytes), 1)
        counters["waves"] = launch.blocks / (resident * card.sm_count)
        self._count_instructions()
        self._count_accesses()
        accesses = [each for each in self.recorder.accessed if each.buffer.space == "global"]
        cached, uncached = 32 * counters["cached_sectors"], 32 * counters["uncached_sectors"]
        traffic = Traffic(self.batch, accesses, self.weights)
        counters |= traffic.counters(resident, cached, uncached, visited)
        self._count_round_trips(traffic.miss_rates(self.requested, len(self.recorder.executed)))
        counters["active_lanes"] *= counters["instructions"]  # from the mean, now that merged loads are taken off
        counters["atomic_contention"] = self._contention()
        counters["registers"] = launch.kernel.registers
        counters["spill_bytes"] = launch.kernel.spill_bytes
        counters["shared_bytes"] = launch.shared_bytes
        counters["occupancy"] = resident * launch.width / card.threads_per_sm
        known = {name: float(counters[name]) for name in COUNTERS if name != "registers" or launch.kernel.registers}
        return KernelProfile(launch.kernel.name, launch.grid, launch.block, 1, known, tuple(self._hot_lines()))

    def _of_slowest_warp(self, costs: np.ndarray) -> float:
        """From each executed block's cost. The grid's first and last blocks hold up one wave, and not all of them."""
        share_of_waves = np.where(self.weights.warp_shares > 0, 1, 1 / max(self.counters["waves"], 1))
        return float((costs @ self.weights.repeats * share_of_waves).max())

    def _count_instructions(self) -> None:
        executed, weights = self.recorder.executed, self.weights
        positions: dict[tuple[Graph, Block], list[int]] = defaultdict(list)
        for at, each in enumerate(executed):
            positions[each.graph, each.block].append(at)
        issues, (lengths, chains) = weights.issues.sum(axis=1), np.zeros((2, len(executed)))
        by_loop: dict[Loop | None, float] = defaultdict(float)
        passes: dict[Loop | None, float] = defaultdict(float)
        for (graph, block), chosen in positions.items():
            cost, warps, threads = cost_of(graph, block), issues[chosen].sum(), weights.threads[chosen].sum()
            lengths[chosen] = cost.per_warp.get("instructions", 0)
            chains[chosen] = chain_cycles(graph, block)
            by_loop[block.loop] += warps * cost.per_warp.get("instructions", 0)
            passes[block.loop] = max(passes[block.loop], warps)
            for name, count in cost.per_warp.items():
                self.counters[name] += count * warps
            for name, count in cost.per_thread.items():
                self.counters[name] += count * threads
            for site, count in cost.by_site.items():
                self.lines["instructions"][site] += count * warps
        self.counters["hot_trips"] = passes[max(by_loop, key=by_loop.__getitem__, default=None)]
        self.counters["active_lanes"] = lengths @ weights.threads / max(lengths @ issues, 1)
        self.counters["warp_instructions_max"] = self._of_slowest_warp(lengths)
        self.counters["chain_cycles"] = self._of_slowest_warp(chains)

    def _count_round_trips(self, misses: np.ndarray) -> None:
        """A load costs its round trip where its value is first used, and loads in flight together share one."""
        trips, missed = [], []
        pending: frozenset[int] = frozenset()
        unawaited = np.zeros(2)
        for each, new_misses in zip(self.recorder.executed, misses, strict=True):
            latency = latency_of(each.graph, each.block)
            count = latency.round_trips
            if not pending.isdisjoint(latency.needs):
                count = count + 1 if not pending.isdisjoint(latency.addresses) else max(count, 1)
            pending = latency.pending if count else pending | latency.pending
            trips.append(count)
            unawaited = unawaited + new_misses
            missed.append(np.minimum(unawaited, count))
            if count:
                unawaited = new_misses * bool(latency.pending)
        slowest = map(self._of_slowest_warp, np.array(missed).T)
        self.counters["l1_missed_loads"], self.counters["l2_missed_loads"] = slowest
        short = [unrolls_further(each.block) for each in self.recorder.executed]
        self.counters["short_loop_loads"] = self._of_slowest_warp(np.multiply(trips, short))
        straight = [each.block.loop is None for each in self.recorder.executed]
        self.counters["straight_loads"] = self._of_slowest_warp(np.multiply(trips, straight))
        self.counters["dependent_loads"] = self._of_slowest_warp(np.array(trips))

    def _count_accesses(self) -> None:
        alike: dict[tuple, list[Accessed]] = defaultdict(list)
        for each in self.recorder.accessed:
            access, size = each.access, each.access.size
            if "param" in access.instruction.modifiers:  # the hardware passes arguments in registers
                continue
            if access.bulk:
                self._count_bulk(each)
                continue
            if run := vector_runs(self.recorder.executed[each.event].block).get(access.instruction):
                nbytes, place = run
                if not np.bitwise_or.reduce(each.offsets - place) & nbytes - 1:
                    size = nbytes
                    if place:
                        self.counters["instructions"] -= self.weights.issues[each.event].sum()
                        continue
            variant = access.instruction.name if access.kind == "update" else "matrix" in access.instruction.opcode
            alike[each.buffer.space, access.kind, size, bypasses_l1(each), variant].append(each)
        for (space, kind, size, uncached, _), events in alike.items():
            for rows in self._requests(events) if space in ("global", "shared", "local") else ():
                if space == "global":
                    self._count_global(rows, kind, size, uncached)
                elif space == "shared":
                    self._count_shared(rows, kind, size)
                else:
                    self.counters["local_requests"] += rows.issues.sum()

    def _count_bulk(self, accessed: Accessed) -> None:
        """The copy engine moves whole sectors, between L2 and shared memory."""
        if accessed.buffer.space == "global":
            access, counters = accessed.access, self.counters
            sectors = self.weights.issues[accessed.event, accessed.lanes >> 5].sum() * access.size / 32
            for name in (f"{_PREFIXES[access.kind]}_sectors", "uncached_sectors"):
                counters[name] += sectors
            counters[f"{_PREFIXES[access.kind]}_requests"] += sectors / _SECTORS_PER_FULL_REQUEST
            counters["shared_wavefronts"] += sectors / 4
            if access.kind != "update":
                counters["global_ideal_sectors"] += sectors
            if access.kind == "write":
                counters["global_store_ideal_sectors"] += sectors

    def _requests(self, events: list[Accessed]) -> Iterator[_Requests]:
        size, weights = self.batch.size, self.weights
        step = max(_CHUNK_LANES // size, 1)
        for start in range(0, len(events), step):
            chunk = events[start : start + step]
            addresses = np.full((len(chunk), size), -1)
            for row, each in zip(addresses, chunk, strict=True):
                origin = each.buffer.origin if each.buffer.space == "global" else 0
                row[slice(None) if len(each.lanes) == size else each.lanes] = each.offsets + origin
            by_warp = addresses.reshape(len(chunk), -1, 32)
            positions = np.array([each.event for each in chunk])
            sources, warps = (weights.issues[positions] > 0).nonzero()
            rows = by_warp[sources, warps]
            active = rows.max(axis=1) >= 0
            at = positions[sources[active]], warps[active]
            if active.any():
                yield _Requests(rows[active], weights.issues[at], weights.density[at], at[1], sources[active], chunk)

    def _count_global(self, rows: _Requests, kind: str, size: int, uncached: bool) -> None:
        counters = self.counters
        sectors, ideal, lines = map(rows.total, requests.coalescing(rows.addresses, size))
        prefix = _PREFIXES[kind]
        counters[f"{prefix}_requests"] += rows.issues.sum()
        counters[f"{prefix}_sectors"] += sectors.sum()
        counters["uncached_sectors" if uncached else "cached_sectors"] += sectors.sum()
        pages, aliased = requests.scatter(rows.addresses)
        counters["global_pages"] += pages @ rows.issues
        counters["aliased_lines"] += aliased @ rows.issues
        if kind == "write":
            counters["global_store_lines"] += lines.sum()
            counters["global_store_ideal_sectors"] += ideal.sum()
        elif kind == "read":
            counters["global_load_wavefronts"] += requests.wavefronts(rows.addresses, size, True, True)[0] @ rows.issues
            staggered = np.where(sectors >= 4 * ideal, requests.phases(rows.addresses), 1)
            amounts, weighed = np.bincount(rows.sources, sectors), np.bincount(rows.sources, sectors * staggered)
            self.requested += map(Load, rows.events, amounts.tolist(), (weighed / amounts.clip(1e-9)).tolist())
        if kind != "update":
            counters["global_ideal_sectors"] += ideal.sum()
            counters["global_lines"] += lines.sum()
            self._blame("excess_sectors", rows, sectors - ideal)
            return
        counters["atomic_lines"] += lines.sum()
        counters["atomic_lanes"] += rows.total(np.count_nonzero(rows.addresses >= 0, axis=1)).sum()
        instruction = rows.events[0].access.instruction
        counters["atomic_float_sectors"] += sectors.sum() * is_floating(instruction.types[0])
        aggregated = "add" in instruction.modifiers and not is_floating(instruction.types[0])
        row, sector, turns = requests.serial_updates(rows.addresses, aggregated)
        turns = turns * rows.issues[row]
        self.turns.append(np.stack([sector, rows.warps[row] // (self.batch.width // 32), turns]))
        self._blame("atomics", rows, np.bincount(row, turns))

    def _count_shared(self, rows: _Requests, kind: str, size: int) -> None:
        pairs = kind == "read" and rows.events[0].access.instruction.opcode != "ldmatrix"
        passes, ideal = requests.wavefronts(rows.addresses, size, kind != "update", pairs)
        self.counters["shared_atomic_requests" if kind == "update" else "shared_requests"] += rows.issues.sum()
        self.counters["shared_wavefronts"] += passes @ rows.issues
        self.counters["bank_conflicts"] += (passes - ideal) @ rows.issues
        self._blame("bank_conflicts", rows, (passes - ideal) * rows.issues)
        if kind == "update":
            floating = is_floating(rows.events[0].access.instruction.types[0])
            self.counters["shared_atomic_wavefronts"] += passes @ rows.issues
            self.counters["shared_float_atomics"] += floating * passes @ rows.issues
            self._blame("atomics", rows, passes * rows.issues)

    def _contention(self) -> float:
        """A sector that several traced blocks update is taken to be updated by the whole grid."""
        if not self.turns:
            return 0.0
        sectors, blocks, turns = np.concatenate(self.turns, axis=1)
        shares, which = self.weights.shares, np.unique(sectors, return_inverse=True)[1]
        table = np.zeros((which.max() + 1, len(shares)))
        np.add.at(table, (which, blocks.astype(int)), turns)
        common = np.count_nonzero(table, axis=1) > 1
        return float(np.where(common, table.sum(axis=1), (table / np.maximum(shares, 1)).max(axis=1)).max())

    def _blame(self, cost: _LineCost, rows: _Requests, amounts: np.ndarray) -> None:
        for each, amount in zip(rows.events, np.bincount(rows.sources, amounts).tolist(), strict=False):
            if amount > 0:
                self.lines[cost][each.access.instruction.site] += amount

    def _hot_lines(self) -> Iterator[HotLine]:
        for cost, amounts in self.lines.items():
            total = sum(amounts.values())
            for site in sorted(amounts, key=amounts.__getitem__, reverse=True)[:3]:
                if site.line and amounts[site] > _HOT_SHARE * total:
                    yield HotLine(site.file, site.line, cost, float(amounts[site] / total))
