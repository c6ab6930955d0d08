"""Record the Nsight Compute reports that tests/profiling reads, and time other sets of metrics. Needs a GPU and ncu.

    python benchmarks/record_reports.py OUTPUT_FOLDER

The tests keep some of the reports in the archive, each compressed with xz.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from optiml.core.errors import OptimlError
from optiml.profiling import ncu, read_report
from optiml.profiling.report import HARDWARE_METRICS, METRICS, PEAK
from optiml.toolchain.find import cuda_tool, toolchain

KERNELS = Path(__file__).parents[1] / "tests/profiling/kernels.cu"
FOLDER = Path("/tmp/kernels")  # reports embed the paths of the source and the program
BLOCK = (256, 1, 1)
SCALE, SHIFT = ("_Z5scalePf", (64, 1, 1), BLOCK), ("_Z5shiftPf", (64, 1, 1), BLOCK)
PROGRAMS = {
    "uncoalesced": [("uncoalesced", (16, 4096, 1), BLOCK)],
    "dram": [("dram", (32768, 1, 1), BLOCK)],
    "atomics": [("atomics", (4096, 1, 1), BLOCK)],
    "bank_conflicts": [("bank_conflicts", (4096, 1, 1), (1024, 1, 1))],
    "occupancy": [("occupancy", (8, 1, 1), (128, 1, 1))],
    "compute": [("compute", (8192, 1, 1), BLOCK)],
    "fp64": [("fp64", (8192, 1, 1), BLOCK)],
    "tensor": [("tensor", (4096, 1, 1), BLOCK)],
    "l1": [("l1", (64, 256, 1), (32, 8, 1))],
    "loop": [SCALE, SHIFT] * 50 + [("_Z5scalePf", (8, 1, 1), BLOCK)],
}
COMPOSITES = ["sm__throughput", "l1tex__throughput", "lts__throughput", "gpu__dram_throughput"]
OTHER_SETS = {
    "duration": ["gpu__time_duration.sum"],
    "hardware": HARDWARE_METRICS,
    "composite": [*METRICS, *(f"{name}.{PEAK}" for name in COMPOSITES)],
}


def known(metrics, listing):
    """Leave out the hardware metrics that this chip lacks."""
    bases = {line.split()[0] for line in listing.splitlines() if line.strip()}
    missing = [name for name in metrics if "." in name and name.partition(".")[0] not in bases]
    if missing and "gpu__time_duration" in bases:
        print("not on this chip:", missing)
        return [name for name in metrics if name not in missing]
    return metrics


def record(label, arguments, options):
    import ncu_report

    report = FOLDER / "reports" / f"{label}.ncu-rep"
    start = time.perf_counter()
    try:
        ncu.record([str(FOLDER / "kernels"), *arguments], report, options, environment=dict(os.environ), seconds=9)
        seconds = time.perf_counter() - start
        kernels = read_report(report).kernels
    except OptimlError as error:
        print(f"{label:24} {error}", flush=True)
        return
    passes = ncu_report.load_report(str(report))[0][0].metric_by_name("profiler__replayer_passes")
    launches = ", ".join(f"{k.count} x {k.name}{k.grid} {k.counters.get('duration_ms', 0):.3f} ms" for k in kernels)
    print(f"{label:24} {seconds:5.2f} s, {passes and passes.value()} passes: {launches}", flush=True)


def main(output):
    (FOLDER / "reports").mkdir(parents=True, exist_ok=True)
    shutil.copy(KERNELS, FOLDER)
    build = [toolchain().nvcc, "-O3", "-lineinfo", "-gencode=arch=compute_90,code=sm_90", "kernels.cu", "-o", "kernels"]
    with subprocess.Popen(build, cwd=FOLDER):
        for option in ("help", "query-metrics"):
            listing = subprocess.run([cuda_tool("ncu"), f"--{option}"], capture_output=True, text=True).stdout
            (FOLDER / "reports" / f"{option}.txt").write_text(listing)
    metrics = known(METRICS, listing)
    for program, launches in PROGRAMS.items():
        record(program, [program], ncu.options(launches, metrics))
    record("loop.warm", ["loop", "warm"], ncu.options(PROGRAMS["loop"], metrics))
    for name, others in OTHER_SETS.items():
        for program in ("dram", "l1"):
            record(f"{program}.{name}", [program], ncu.options(PROGRAMS[program], known(others, listing)))
    shutil.make_archive(str(output / "reports"), "gztar", FOLDER / "reports")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
