"""Where the compilers and NVIDIA's tools are."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from optiml.core.errors import UnsupportedError

NO_NVCC = "nvcc was not found. Install the CUDA toolkit and put it on PATH, or run `pip install 'optiml-cuda[nvcc]'`."
NO_CXX = "No C++ compiler was found, and nvcc needs one. Install g++ (`apt install g++`), or set CXX."


@dataclass(frozen=True)
class Toolchain:
    nvcc: Path
    version: str
    include: Path
    cudart: Path
    cxx: Path


@functools.cache
def toolchain() -> Toolchain:
    """The user's nvcc, else the one in NVIDIA's wheels."""
    nvcc = cuda_tool("nvcc")
    if nvcc is None:
        raise UnsupportedError(NO_NVCC)
    cxx = host_compiler()
    if cxx is None:
        raise UnsupportedError(NO_CXX)
    version = re.search(r"V(\d+\.\d+\.\d+)", _output(nvcc, "--version"))
    if version is None:
        raise UnsupportedError(f"{nvcc} does not run. Repair the CUDA toolkit, or point CUDA_HOME at another.")
    # The nvcc on PATH may be a wrapper script; a dry run names the toolkit behind it.
    top = re.search(r"^#\$ TOP=(.*)$", _output(nvcc, "--dryrun", "-ccbin", str(cxx), "-c", "probe.cu"), re.MULTILINE)
    roots = [Path(top[1].strip()).resolve()] if top else []
    roots += [nvcc.resolve().parent.parent, Path("/usr")]
    header = _first(roots, "include/cuda_runtime.h", "targets/*/include/cuda_runtime.h")
    cudart = _first(roots, *(f"{lib}/libcudart.so.[0-9][0-9]" for lib in ("lib64", "lib", "targets/*/lib", "lib/*")))
    if header is None or cudart is None:
        raise UnsupportedError(f"The CUDA runtime that belongs to {nvcc} was not found. Install the whole toolkit.")
    return Toolchain(nvcc, version[1], header.parent, cudart, cxx)


@functools.cache
def system_folders() -> tuple[Path, ...]:
    """Where headers are found without any flag."""
    tools = toolchain()
    listing = _output(tools.cxx, "-E", "-v", "-x", "c++", os.devnull)
    return tools.include, tools.include / "cccl", *map(Path, re.findall(r"(?m)^ (/\S+)$", listing))


def host_compiler() -> Path | None:
    names = [os.environ.get("CXX"), "g++", "c++", "clang++"]
    return next((Path(found) for name in names if name and (found := shutil.which(name))), None)


def cuda_tool(name: str) -> Path | None:
    """A program of the CUDA toolkit, such as nvcc, ncu or compute-sanitizer."""
    return next((Path(found) for folder in _tool_folders() if (found := shutil.which(name, path=folder))), None)


def _tool_folders() -> Iterator[str]:
    yield from (f"{os.environ[home]}/bin" for home in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(home))
    yield os.environ.get("PATH", os.defpath)
    yield "/usr/local/cuda/bin"
    yield from map(str, sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True))
    wheels = importlib.util.find_spec("nvidia")
    for package in (wheels and wheels.submodule_search_locations) or ():
        yield from map(str, sorted(Path(package).glob("cu[0-9]*/bin"), reverse=True))


def _first(roots: list[Path], *patterns: str) -> Path | None:
    return next((path for root in roots for pattern in patterns for path in sorted(root.glob(pattern))), None)


def _output(program: Path, *arguments: str) -> str:
    done = subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace", check=False)
    return done.stdout + done.stderr
