"""Running a command under Nsight Compute."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from optiml.core.records import Profile
from optiml.profiling.errors import ProfileFailed, ProfilerUnavailable
from optiml.profiling.launches import Launch, launch_filter
from optiml.profiling.report import HARDWARE_METRICS, METRICS, read_report
from optiml.toolchain.find import cuda_tool

NO_NCU = "Nsight Compute (ncu) was not found. Install it from the CUDA toolkit and put it on PATH, or set CUDA_HOME."
ONE_SAMPLING_PASS = ["--warp-sampling-max-passes", "1"]
_absent_metrics: set[str] = set()  # that this chip lacks, as Jetsons and GB10 do those of DRAM

# What ncu prints when no profile can succeed, and what the user can do. The first match wins.
REFUSALS = {
    r"ERR_NVGPUCTRPERM": (
        "This user may not read the GPU's performance counters (ERR_NVGPUCTRPERM). Run as root, start the container "
        "with --cap-add=SYS_ADMIN, or load the driver with NVreg_RestrictProfilingToAdminUsers=0."
    ),
    r"InterprocessLockFailed|lock file|nsight-compute-lock": (
        "Nsight Compute cannot open its lock file, which probably belongs to another user. Have "
        "/tmp/nsight-compute-lock (or /tmp/nvidia/nsight_compute) removed, or set TMPDIR to a folder of your own."
    ),
    r"resource was unavailable|ResourceUnavailable": (
        "Another profiler holds the GPU's performance counters. Stop it; if it is DCGM, run `dcgmi profile --pause`."
    ),
    r"driver.*(not compatible|incompatible|insufficient|not be loaded)|(load|connect to) the (CUDA )?driver": (
        "Nsight Compute does not work with this GPU driver. Install the version that matches the driver's CUDA release."
    ),
    r"initialize the profiler|LibraryNotLoaded|Profiling is not supported|ERR_NVGPU\b|Unknown Error on device": (
        "The driver refuses to profile on this GPU or platform, as it does in some sandboxes and virtual GPUs. "
        "Use a machine with direct access to the GPU, and a version of Nsight Compute that supports the card."
    ),
}


def profile(
    command: list[str],
    *,
    environment: dict[str, str],
    launches: Sequence[Launch],
    seconds: float,
    instrument: bool = True,
) -> Profile:
    """Profile the `launches` that `command` makes between cudaProfilerStart and cudaProfilerStop.

    Counting instructions and requests takes an instrumented pass, in which a kernel that does little but load runs
    some hundred times slower. Without `instrument` there are only throughputs, traffic, occupancy and stalls.
    """
    with tempfile.TemporaryDirectory(prefix="optiml-ncu-") as folder:
        report = Path(folder) / "profile.ncu-rep"
        metrics = list(METRICS if instrument else HARDWARE_METRICS)
        while True:
            metrics = [each for each in metrics if each.partition(".")[0] not in _absent_metrics]
            try:
                record(command, report, options(launches, metrics), environment=environment, seconds=seconds)
                return read_report(report, launches)
            except ProfileFailed as error:
                absent = re.search(r"Failed to find metric (?:regex:\^)?((?:group:)?\w+)", str(error))
                if absent is None or absent[1] in _absent_metrics:
                    raise
                _absent_metrics.add(absent[1])


def options(launches: Sequence[Launch], metrics: Sequence[str]) -> list[str]:
    return ["--metrics", ",".join(metrics), *ONE_SAMPLING_PASS, *launch_filter(launches)]


def record(
    command: list[str], report: Path, options: list[str], *, environment: dict[str, str], seconds: float
) -> None:
    """Have ncu write `report`."""
    ncu = cuda_tool("ncu")
    if ncu is None:
        raise ProfilerUnavailable(NO_NCU)
    # By default ncu locks the GPU's clocks, and leaves them locked when it is killed.
    always = ["--config-file", "off", "--clock-control", "none", "--profile-from-start", "off", "--apply-rules", "no"]
    export = ["--force-overwrite", "--export", str(report).replace("%", "%%")]
    status, output = _run([str(ncu), *always, *options, *export, *command], environment, seconds)
    if status == 0 and report.exists():
        return
    # Only ncu's own lines count: the rest comes from the candidate.
    complaints = " ".join(re.findall(r"(?m)^==(?:ERROR|WARNING)== *(.*)$", output))
    for pattern, message in REFUSALS.items():
        if re.search(pattern, complaints, re.IGNORECASE):
            raise ProfilerUnavailable(message)
    if "unrecognised option" in complaints:
        if ONE_SAMPLING_PASS[0] in complaints and ONE_SAMPLING_PASS[0] in options:  # older releases do without
            at = options.index(ONE_SAMPLING_PASS[0])
            return record(command, report, options[:at] + options[at + 2 :], environment=environment, seconds=seconds)
        raise ProfilerUnavailable(f"This Nsight Compute is too old ({complaints[:200]}). Install a current release.")
    raise ProfileFailed(f"ncu gave no profile (exit status {status}): {(complaints or output.strip())[-600:]}")


def _run(command: list[str], environment: dict[str, str], seconds: float) -> tuple[int, str]:
    # A file, unlike a pipe, cannot be held open by a process that outlives ncu.
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            raise ProfilerUnavailable(f"{command[0]} does not run ({error}). Install Nsight Compute again.") from None
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise ProfileFailed(f"ncu did not finish within {seconds:g} s.") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return status, log.read().decode(errors="replace")
