#!/usr/bin/env python3
"""An outside clock for whole programs: the GPU time of all the kernels and memsets that a command runs.

    clock.py COMMAND [ARGUMENT ...]

It needs a GPU, g++, and CUPTI from the CUDA toolkit or from NVIDIA's wheel. Overlapping kernels are each counted
in full, and copies and the gaps between launches are left out.
"""

import functools
import os
import site
import subprocess
import sys
import tempfile
from pathlib import Path


@functools.cache
def library() -> Path:
    roots = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).resolve()]
    roots += [Path(folder, "nvidia") for folder in site.getsitepackages()]
    header, cupti, cuda = (
        next(found for root in roots for found in root.rglob(name)) for name in ("cupti.h", "libcupti.so.??", "cuda.h")
    )
    built = Path(tempfile.mkdtemp(), "clock.so")
    subprocess.run(
        [
            "g++",
            "-std=c++17",
            "-O2",
            "-shared",
            "-fPIC",
            Path(__file__).with_name("clock.cpp"),
            "-o",
            built,
            f"-I{cuda.parent}",
            f"-I{header.parent}",
            cupti,
            f"-Wl,-rpath,{cupti.parent}",
        ],
        check=True,
    )
    return built


def kernel_times(command: list[str], **options) -> tuple[dict[str, tuple[int, float]], subprocess.CompletedProcess]:
    """Each kernel's launches and milliseconds, and the finished process."""
    with tempfile.NamedTemporaryFile("r") as file:
        environment = {**os.environ, "CUDA_INJECTION64_PATH": str(library()), "CLOCK_FILE": file.name}
        process = subprocess.run(command, env=environment, **options)
        times: dict[str, tuple[int, float]] = {}
        for nanoseconds, launches, name in (line.rstrip("\n").split(" ", 2) for line in file):
            count, milliseconds = times.get(name, (0, 0.0))
            times[name] = count + int(launches), milliseconds + int(nanoseconds) / 1e6
    return times, process


if __name__ == "__main__":
    times, process = kernel_times(sys.argv[1:])
    for name, (launches, milliseconds) in sorted(times.items(), key=lambda item: -item[1][1]):
        print(f"{milliseconds:12.3f} ms {launches:8} launches  {name[:100]}", file=sys.stderr)
    print(f"{sum(ms for _, ms in times.values()):12.3f} ms in all", file=sys.stderr)
    sys.exit(process.returncode)
