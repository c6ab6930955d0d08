"""What this machine has, what it lacks, and how to get it."""

import os
import re
import shutil
from pathlib import Path

from optiml.core.errors import UnsupportedError
from optiml.report.terminal import Finding
from optiml.toolchain.cache import cache_root
from optiml.toolchain.find import NO_CXX, cuda_tool, host_compiler, toolchain
from optiml.workers.detect import has_driver, present_gpus

_DRIVER_PARAMETERS = Path("/proc/driver/nvidia/params")


def findings() -> list[Finding]:
    cards = [place.card for place in present_gpus()] if has_driver() else []
    binutils = shutil.which("nm") and shutil.which("objdump")
    model = [name for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL") if os.environ.get(name)]
    without = "Without it, the emulator's {} stand in. It comes with the CUDA toolkit."
    return [
        Finding("C++ compiler", _text(host_compiler()), NO_CXX, required=True),
        Finding("binutils", binutils, "Install nm and objdump (`apt install binutils`).", required=True),
        _nvcc(),
        Finding(
            "GPU",
            ", ".join(f"cuda:{index} {card.name} (sm_{card.arch})" for index, card in enumerate(cards)) or None,
            "Without one, candidates are checked on the CPU and speedups are predicted. "
            "If you have one, check nvidia-smi.",
        ),
        Finding("Nsight Compute", _text(cuda_tool("ncu")), without.format("counters")),
        *([_counter_access()] if cards and cuda_tool("ncu") else []),
        Finding("compute-sanitizer", _text(cuda_tool("compute-sanitizer")), without.format("memory and race checks")),
        Finding(
            "Model server",
            f"{' and '.join(model)} set; used only with --model" if model else None,
            "Without one, the built-in rewrites propose the edits. "
            "Set OPENAI_API_KEY or OPENAI_BASE_URL, and pass --model.",
        ),
        Finding("Build cache", str(cache_root())),
    ]


def _nvcc() -> Finding:
    try:
        tools = toolchain()
    except UnsupportedError as error:
        return Finding("nvcc", None, str(error), required=True)
    return Finding("nvcc", f"{tools.nvcc} ({tools.version})", required=True)


def _counter_access() -> Finding:
    parameters = _DRIVER_PARAMETERS.read_text() if os.access(_DRIVER_PARAMETERS, os.R_OK) else ""
    is_denied = re.search(r"RmProfilingAdminOnly: 1", parameters) and os.geteuid() != 0
    remedy = "The driver keeps counters for root. Load it with NVreg_RestrictProfilingToAdminUsers=0."
    return Finding("Counter access", None if is_denied else "not denied by the driver's settings", remedy)


def _text(path: Path | None) -> str | None:
    return None if path is None else str(path)
