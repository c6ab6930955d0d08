"""What this machine has, what it lacks, and how to get it."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from optiml.api.optimize import optimize
from optiml.core.errors import OptimlError, UnsupportedError
from optiml.report.terminal import Finding
from optiml.toolchain.cache import cache_root
from optiml.toolchain.driver import driver_version
from optiml.toolchain.find import cuda_tool, require_suitable, toolchain
from optiml.toolchain.toolkit import NO_CXX, dotted, host_compiler
from optiml.workers.detect import Place, driver_fault, present_gpus

_DRIVER_PARAMETERS = Path("/proc/driver/nvidia/params")
_KERNEL, _ELEMENTS = Path(__file__).with_name("doctor.cu"), 1 << 24
_WITHOUT_GPU = "Without one, candidates are checked on the CPU and speedups are predicted."
_WITHOUT_TOOL = "Without it, the emulator's {} stand in. It comes with the CUDA toolkit."


def findings() -> list[Finding]:
    driver = driver_version()
    places = present_gpus() if driver else []
    binutils = shutil.which("nm") and shutil.which("objdump")
    needed = [
        Finding("C++ compiler", _text(host_compiler()), NO_CXX, required=True),
        Finding("binutils", binutils, "Install nm and objdump (`apt install binutils`).", required=True),
        _nvcc(places),
    ]
    model = [name for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL") if os.environ.get(name)]
    return [
        *needed,
        _gpu(driver, places),
        *([*_tools(places), _test_kernel()] if all(each.found for each in needed) else []),
        Finding(
            "Model server",
            f"{' and '.join(model)} set; used only with --model" if model else None,
            "Without one, the built-in rewrites propose the edits. "
            "Set OPENAI_API_KEY or OPENAI_BASE_URL, and pass --model.",
        ),
        Finding("Build cache", str(cache_root())),
    ]


def _nvcc(places: Sequence[Place]) -> Finding:
    try:
        require_suitable([place.card.arch for place in places[:1]], on_gpu=bool(places))
    except UnsupportedError as error:
        return Finding("nvcc", None, str(error), required=True)
    tools = toolchain()
    return Finding("nvcc", f"{tools.nvcc} ({tools.version}), with {tools.cxx}", required=True)


def _gpu(driver: tuple[int, int] | None, places: Sequence[Place]) -> Finding:
    if driver is None:
        return Finding("GPU", None, f"{_WITHOUT_GPU} If you have one, install NVIDIA's driver.")
    if not places:
        fault = f"The driver answers {driver_fault() or 'that there is none'}"
        return Finding("GPU", None, f"{_WITHOUT_GPU} {fault}: check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return Finding("GPU", f"{', '.join(map(_described, places))}; the driver serves CUDA {dotted(driver)}")


def _described(place: Place) -> str:
    mode = ", one process at a time" if place.is_exclusive else ""
    return f"cuda:{place.ordinal} {place.card.name} (sm_{place.card.arch}{mode})"


def _tools(places: Sequence[Place]) -> Iterator[Finding]:
    yield Finding("Nsight Compute", _text(cuda_tool("ncu")), _WITHOUT_TOOL.format("counters"))
    if places and cuda_tool("ncu"):
        parameters = _DRIVER_PARAMETERS.read_text() if os.access(_DRIVER_PARAMETERS, os.R_OK) else ""
        is_denied = re.search(r"RmProfilingAdminOnly: 1", parameters) and os.geteuid() != 0
        remedy = "The driver keeps counters for root. Load it with NVreg_RestrictProfilingToAdminUsers=0."
        yield Finding("Counter access", None if is_denied else "not denied by the driver's settings", remedy)
    sanitizer = _text(cuda_tool("compute-sanitizer"))
    yield Finding("compute-sanitizer", sanitizer, _WITHOUT_TOOL.format("memory and race checks"))


def _test_kernel() -> Finding:
    """By the path that a search takes, up to its first candidate."""
    try:
        result = optimize(_KERNEL.read_text(), {"n": _ELEMENTS}, candidates=0, learn=False)
    except OptimlError as error:
        return Finding("Test kernel", None, str(error), required=True)
    milliseconds = result.workloads[0].original_ms
    return Finding("Test kernel", f"built, checked and timed: {milliseconds:.3g} ms {result.evidence}", required=True)


def _text(path: Path | None) -> str | None:
    return None if path is None else str(path)
