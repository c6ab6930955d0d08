"""Where NVIDIA's tools are, and which of several toolkits to use."""

import functools
import importlib.util
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from optiml.core.errors import UnsupportedError
from optiml.toolchain.driver import driver_version, installed_archs
from optiml.toolchain.toolkit import Toolchain, mismatch, output_of, read_toolkit, remedy

NVCC = "OPTIML_NVCC"  # the variable that names the nvcc to use. Workers get their parent's choice in it


@functools.cache
def toolchain() -> Toolchain:
    """The first whole toolkit that suits this machine's driver and GPUs, or else the first whole one."""
    if os.environ.get(NVCC):
        return read_toolkit(Path(os.environ[NVCC]).expanduser().absolute())
    driver = driver_version()
    archs = installed_archs() if driver else set()
    suitable = (tools for tools in _whole_toolkits() if not mismatch(tools, driver, archs))
    if chosen := next(suitable, None) or next(_whole_toolkits(), None):
        return chosen
    for nvcc in _programs("nvcc", _tool_folders()):
        read_toolkit(nvcc)  # raises what is wrong with it
    raise UnsupportedError(f"nvcc was not found. Put the CUDA toolkit on PATH, or install one. {remedy(driver, archs)}")


def require_suitable(archs: Sequence[str], *, on_gpu: bool) -> None:
    """That the toolkit can build for these architectures and, for a GPU, that the driver can run what it builds."""
    driver = driver_version() if on_gpu else None
    if problem := mismatch(toolchain(), driver, archs):
        other = next((tools for tools in _whole_toolkits() if not mismatch(tools, driver, archs)), None)
        way_out = f"CUDA {other.version} suits: set {NVCC}={other.nvcc}." if other else remedy(driver, archs)
        raise UnsupportedError(f"{problem} {way_out}")


@functools.cache
def system_folders() -> tuple[Path, ...]:
    """Where headers are found without any flag."""
    tools = toolchain()
    listing = output_of(tools.cxx, "-E", "-v", "-x", "c++", os.devnull)
    return tools.include, tools.include / "cccl", *map(Path, re.findall(r"(?m)^ (/\S+)$", listing))


def cuda_tool(name: str) -> Path | None:
    """A program such as ncu or compute-sanitizer. The chosen toolkit's own goes first, since it suits the driver."""
    own = [str(folder) for folder in (toolchain().nvcc.parent, toolchain().include.parent / "bin")]
    return next(_programs(name, [*own, *_tool_folders()]), None)


def _whole_toolkits() -> Iterator[Toolchain]:
    for nvcc in _programs("nvcc", _tool_folders()):
        try:
            yield read_toolkit(nvcc)
        except UnsupportedError:
            continue


def _programs(name: str, folders: Iterable[str]) -> Iterator[Path]:
    return (Path(found) for folder in folders if (found := shutil.which(name, path=folder)))


def _tool_folders() -> Iterator[str]:
    yield from (f"{os.environ[home]}/bin" for home in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(home))
    yield from os.get_exec_path()
    yield "/usr/local/cuda/bin"
    yield from _newest_first(Path("/opt/nvidia/nsight-compute"), "*")
    wheels = importlib.util.find_spec("nvidia")
    for package in (wheels and wheels.submodule_search_locations) or ():
        yield from _newest_first(Path(package), "cu[0-9]*/bin")
    yield from _newest_first(Path("/usr/local"), "cuda-*/bin")


def _newest_first(root: Path, pattern: str) -> list[str]:
    return sorted(map(str, root.glob(pattern)), reverse=True)
