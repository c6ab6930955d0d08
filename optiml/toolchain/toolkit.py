"""One installed CUDA toolkit, and whether it suits a driver and a card."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from optiml.core.errors import UnsupportedError
from optiml.toolchain.driver import cuda_release

NO_CXX = "No C++ compiler was found, and nvcc needs one. Install g++ (`apt install g++`), or set CXX."
GET_CUDA_13 = "run `pip install 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,cupti]=={}.*'`"
# PyPI's nvcc wheel for CUDA 12 holds nothing but ptxas.
GET_CUDA_12 = (
    "run `conda create -p ~/cuda-12 -c conda-forge cuda-nvcc cuda-cupti-dev cuda-version={}` "
    "and `export CUDA_HOME=~/cuda-12`"
)
_OLDEST = (12, 0)
_FIRST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version
_TURING = 75  # CUDA 13 builds for nothing older
_GCC_VERSIONS = range(20, 6, -1)  # that may be installed as g++-N


@dataclass(frozen=True)
class Toolchain:
    nvcc: Path
    version: str
    include: Path
    cudart: Path
    cxx: Path

    @property
    def release(self) -> tuple[int, int]:
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)

    @functools.cached_property
    def archs(self) -> list[str]:
        """Those that it can build for, such as "86"."""
        return re.findall(r"sm_(\d+)", output_of(self.nvcc, "--list-gpu-code"))


def read_toolkit(nvcc: Path) -> Toolchain:
    """The toolkit behind this nvcc, or UnsupportedError if it is not whole."""
    cxx = host_compiler()
    if cxx is None:
        raise UnsupportedError(NO_CXX)
    version = re.search(r"V(\d+\.\d+\.\d+)", output_of(nvcc, "--version"))
    if version is None:
        raise UnsupportedError(f"{nvcc} does not run. Repair the CUDA toolkit, or point CUDA_HOME at another.")
    # The nvcc on PATH may be a wrapper script; a dry run names the toolkit behind it.
    top = re.search(r"(?m)^#\$ TOP=(.*)$", output_of(nvcc, "--dryrun", "-ccbin", str(cxx), "-c", "probe.cu"))
    roots = [Path(top[1].strip()).resolve()] if top else []
    roots += [nvcc.resolve().parent.parent, Path("/usr")]
    header = _first(roots, "include/cuda_runtime_api.h", "targets/*/include/cuda_runtime_api.h")
    cudart = _first(roots, *(f"{lib}/libcudart.so.[0-9][0-9]*" for lib in ("lib64", "lib", "targets/*/lib", "lib/*")))
    if header is None or cudart is None:
        raise UnsupportedError(f"The CUDA runtime that belongs to {nvcc} was not found. Install the whole toolkit.")
    tools = Toolchain(nvcc, version[1], header.parent, cudart, _accepted_compiler(cxx, header.parent))
    if tools.release < _OLDEST:
        raise UnsupportedError(f"{nvcc} is CUDA {tools.version}, and OptiML needs 12 or later. {remedy(None, ())}")
    headers = cuda_release(_number(header, r"#define\s+CUDART_VERSION\s+(\d+)"))
    if headers != tools.release:  # as when installing PyTorch has replaced the runtime's wheel, and not nvcc's
        raise UnsupportedError(
            f"{nvcc} is CUDA {tools.version}, but its headers are CUDA {dotted(headers)}'s, and the mix breaks CUB "
            f"and cooperative groups. To get the nvcc that matches them, {_install(headers)}."
        )
    return tools


def mismatch(tools: Toolchain, driver: tuple[int, int] | None, archs: Iterable[str]) -> str:
    """Why it cannot build for these cards, or what it builds cannot run on this driver."""
    major = tools.release[0]
    if driver is not None and driver[0] < major:  # within a major version, any driver runs finished machine code
        needed = f"driver {_FIRST_DRIVERS[major]} or later" if major in _FIRST_DRIVERS else "a newer driver"
        return f"{tools.nvcc} is CUDA {tools.version}, which needs {needed}; this one serves CUDA {dotted(driver)}."
    unknown = [f"sm_{arch}" for arch in archs if arch.rstrip("af") not in tools.archs]
    return f"{tools.nvcc} is CUDA {tools.version}, which does not know {', '.join(unknown)}." if unknown else ""


def remedy(driver: tuple[int, int] | None, archs: Iterable[str]) -> str:
    """How to get a toolkit that suits."""
    if driver is not None and driver < _OLDEST:
        return f"Update the driver to {_FIRST_DRIVERS[12]} or later, or pass device='cpu'."
    needs_12 = (driver is not None and driver[0] == 12) or any(int(arch.rstrip("af")) < _TURING for arch in archs)
    return f"For CUDA 12, {_install((12, 9))}." if needs_12 else f"For CUDA 13, {GET_CUDA_13.format(13)}."


def host_compiler() -> Path | None:
    return next(iter(_on_path(os.environ.get("CXX"), os.environ.get("NVCC_CCBIN"), "g++", "c++", "clang++")), None)


def dotted(release: tuple[int, int]) -> str:
    return "{}.{}".format(*release)


def output_of(program: Path, *arguments: str) -> str:
    try:
        done = subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        return str(error)
    return done.stdout + done.stderr


def _install(release: tuple[int, int]) -> str:
    return (GET_CUDA_12 if release[0] == 12 else GET_CUDA_13).format(dotted(release))


def _accepted_compiler(usual: Path, include: Path) -> Path:
    """Each nvcc refuses the releases of g++ that came after it, so an older one stands in for the system's."""
    if usual.name != "g++" or "CXX" in os.environ:
        return usual
    newest = _number(include / "crt" / "host_config.h", r"#if __GNUC__ > (\d+)")
    version = re.match(r"\d+", output_of(usual, "-dumpversion"))
    if version is None or int(version[0]) <= newest:
        return usual
    return next(iter(_on_path(*(f"g++-{each}" for each in _GCC_VERSIONS if each <= newest))), usual)


def _number(header: Path, pattern: str) -> int:
    found = re.search(pattern, header.read_text(errors="replace")) if header.is_file() else None
    return int(found[1]) if found else 0


def _on_path(*names: str | None) -> list[Path]:
    return [Path(found) for name in names if name and (found := shutil.which(name))]


def _first(roots: list[Path], *patterns: str) -> Path | None:
    return next((path for root in roots for pattern in patterns for path in sorted(root.glob(pattern))), None)
