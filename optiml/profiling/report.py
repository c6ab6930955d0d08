"""Reading Nsight Compute's reports."""

import math
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from optiml.core.records import Dim3, KernelProfile, Profile
from optiml.profiling import sass
from optiml.profiling.errors import ProfileFailed, ProfilerUnavailable
from optiml.profiling.launches import Launch, launch_counts
from optiml.toolchain.build import source_name

PEAK = "avg.pct_of_peak_sustained_elapsed"

# A counter is the largest of its metrics that the chip has, times a scale. NVIDIA's own throughput metrics are the
# largest of dozens of parts and cost several passes more; the parts that usually decide them give a lower bound.
SCALARS = {
    "duration_ms": (1e-6, ["gpu__time_duration.sum"]),
    "registers": (1, ["launch__registers_per_thread"]),
    "waves": (1, ["launch__waves_per_multiprocessor"]),
    "occupancy": (0.01, ["sm__maximum_warps_per_active_cycle_pct"]),
    "achieved_occupancy": (0.01, ["sm__warps_active.avg.pct_of_peak_sustained_active"]),
    "dram_bytes": (1, ["dram__bytes.sum"]),
    "l2_bytes": (32, ["lts__t_sectors.sum"]),
    "sm_throughput": (0.01, [f"sm__inst_executed.{PEAK}"]),
    "dram_throughput": (0.01, [f"dram__bytes.{PEAK}"]),
    "l1_throughput": (0.01, [f"l1tex__data_pipe_lsu_wavefronts.{PEAK}"]),
    "l2_throughput": (0.01, [f"lts__t_sectors.{PEAK}", f"lts__t_tag_requests.{PEAK}"]),
}
SHARED_BYTES = ["launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic"]
PER_INSTRUCTION = {
    "executed": "inst_executed",
    "lanes": "thread_inst_executed_true",
    "lines": "memory_l1_tag_requests_global",
    "sectors": "memory_l2_theoretical_sectors_global",
    "ideal_sectors": "memory_l2_theoretical_sectors_global_ideal",
    "wavefronts": "memory_l1_wavefronts_shared",
    "ideal_wavefronts": "memory_l1_wavefronts_shared_ideal",
}
SAMPLES = "smsp__pcsamp_sample_count"
STALL = "smsp__pcsamp_warps_issue_stalled_"
HARDWARE_METRICS = (
    *(name for _, names in SCALARS.values() for name in names),
    *SHARED_BYTES,
    SAMPLES,
    "group:smsp__pcsamp_warp_stall_reasons",
)
METRICS = (*HARDWARE_METRICS, *PER_INSTRUCTION.values())

Action = Any  # one profiled launch, in ncu_report, which has no type information


def read_report(path: str | Path, launches: Sequence[Launch] = ()) -> Profile:
    """One kernel profile for each configuration in the report. `launches` defaults to those that it holds."""
    try:
        import ncu_report
    except ImportError as error:
        raise ProfilerUnavailable(f"ncu's reports cannot be read ({error}). Run `pip install ncu-report`.") from None
    try:
        report = ncu_report.load_report(str(path))
    except (OSError, RuntimeError) as error:
        raise ProfileFailed(f"ncu's report cannot be read: {error}") from None
    actions = [action for streams in report for action in streams]
    if not actions:
        raise ProfileFailed("ncu's report is empty or truncated.")
    profiled = [(a.name(a.NameBase_MANGLED), _dimensions(a, "grid"), _dimensions(a, "block")) for a in actions]
    kernels = []
    for launch, count in launch_counts(profiled, launches or profiled).items():
        action = actions[profiled.index(launch)]
        instructions = _instructions(action)
        counters = {**_scalars(action), **_stalls(action), **sass.count(instructions)}
        symbol, grid, block = launch
        kernels.append(KernelProfile(source_name(symbol), grid, block, count, counters, sass.hot_lines(instructions)))
    return Profile("ncu", tuple(kernels), complete=set(launches) <= set(profiled))


def _value(action: Action, name: str) -> float | None:
    metric = action.metric_by_name(name)
    value = None if metric is None else metric.value()
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _values(action: Action, names: Sequence[str]) -> list[float]:
    return [value for name in names if (value := _value(action, name)) is not None]


def _dimensions(action: Action, kind: str) -> Dim3:
    x, y, z = (int(_value(action, f"launch__{kind}_dim_{axis}") or 1) for axis in "xyz")
    return x, y, z


def _scalars(action: Action) -> dict[str, float]:
    counters = {
        counter: scale * max(values)
        for counter, (scale, names) in SCALARS.items()
        if (values := _values(action, names))
    }
    if shared := _values(action, SHARED_BYTES):
        counters["shared_bytes"] = sum(shared)
    if memory := [counters[name] for level in ("dram", "l1", "l2") if (name := f"{level}_throughput") in counters]:
        counters["memory_throughput"] = max(memory)
    return counters


def _stalls(action: Action) -> dict[str, float]:
    names = [name for name in action.metric_names() if name.startswith(STALL) and not name.endswith("_not_issued")]
    samples = {name.removeprefix(STALL): _value(action, name) or 0 for name in names}
    total = sum(samples.values())
    return {f"stall_{reason}": count / total for reason, count in samples.items()} if total else {}


def _instructions(action: Action) -> list[sass.Instruction]:
    columns = {
        field: _by_address(action, name) for field, name in {**PER_INSTRUCTION, "stall_samples": SAMPLES}.items()
    }
    instructions = []
    place = None
    for address in sorted(columns["executed"] or columns["stall_samples"]):
        # Code inlined from CUDA's headers, such as atomicAdd, goes to the user's line before it.
        place = _place(action.source_info(address)) or place
        text = " ".join(action.sass_by_pc(address).split())
        mnemonic = re.match(r"(?:@\S+ )?([\w.]+)", text)
        if mnemonic is None:
            return []  # without the machine code, every class would count as zero
        totals = {field: column.get(address, 0) for field, column in columns.items()}
        instructions.append(sass.Instruction(mnemonic[1], place, text=text, **totals))
    return instructions


def _by_address(action: Action, name: str) -> dict[int, float]:
    metric = action.metric_by_name(name)
    if metric is None or not metric.has_correlation_ids():
        return {}
    addresses = metric.correlation_ids()
    return {addresses.as_uint64(index): metric.as_double(index) for index in range(metric.num_instances())}


def _place(source: Any) -> tuple[str, int] | None:
    """The file as the program names it, and the line. None for a header of the toolkit."""
    if source is None:
        return None
    path = source.file_name()
    _, built_here, relative = path.rpartition("/source/")  # the folder in which toolchain.build compiles
    if built_here:
        return relative, source.line()
    return None if "/include/" in path else (PurePosixPath(path).name, source.line())
