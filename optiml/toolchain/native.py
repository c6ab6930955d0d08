"""Running compilers, and building OptiML's own native helpers on first use."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from optiml.core.errors import UnsupportedError
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.find import toolchain

BUILD_SECONDS = 180
_NICENESS = 10
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE|^OPENAI_|^AWS_|^AZURE_", re.IGNORECASE)


class BuildError(Exception):
    """A compiler or linker refused the code. The message is what it said."""


class BuildTimeout(BuildError):
    """It took too long."""


def environment_without_secrets() -> dict[str, str]:
    """For every process that compiles or runs a candidate. URLs with a password in them go too."""
    return {
        name: value
        for name, value in os.environ.items()
        if not _SECRET.search(name) and not re.search(r"://[^/\s]+@", value)
    }


def run_tool(command: Sequence[str], folder: Path) -> str:
    with tempfile.TemporaryDirectory(prefix="optiml-") as private:  # nvcc's own temporary files are world-readable
        return _run_tool(command, folder, environment_without_secrets() | {"LC_ALL": "C", "TMPDIR": private})


def _run_tool(command: Sequence[str], folder: Path, environment: dict[str, str]) -> str:
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,  # in a session of its own, its niceness would count for nothing
    ) as process:
        with contextlib.suppress(OSError):  # compilers fill every core, and must not keep the GPU waiting
            os.setpriority(os.PRIO_PGRP, process.pid, _NICENESS)
        try:
            output = process.communicate(timeout=BUILD_SECONDS)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise BuildTimeout(f"{Path(command[0]).name} did not finish in {BUILD_SECONDS} s") from None
    if process.returncode < 0:
        raise BuildError(f"{Path(command[0]).name} was ended by {signal.Signals(-process.returncode).name}")
    if process.returncode:
        free = min(shutil.disk_usage(each).free for each in (folder, tempfile.gettempdir()))
        if free < (64 << 20 if "No space left" in output else 1 << 20):  # no fault of the code's
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
        lines = [line for line in output.replace(f"{folder}/", "").splitlines() if not line.startswith("ptxas info")]
        raise BuildError("\n".join(lines).strip()[:4000])
    return output


def host_binary(source: Path, *options: str) -> Path:
    """`source` compiled as C++ with CUDA's headers in reach: a shared library, or an object file with `-c`."""
    tools = toolchain()
    name = f"{source.stem}.o" if "-c" in options else f"liboptiml_{source.stem}.so"
    kind = [] if "-c" in options else ["-shared", f"-Wl,-soname,{name}"]
    command = [str(tools.cxx), "-std=c++17", "-O2", "-fPIC", f"-I{tools.include}", *kind, *options, "-x", "c++"]
    return _helper(command, source, name)


def device_library(source: Path, arch: str) -> Path:
    """`source` compiled by nvcc into a shared library that uses the same runtime as the candidates."""
    tools = toolchain()
    command = [str(tools.nvcc), "-ccbin", str(tools.cxx), "-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC"]
    command += ["--extended-lambda", "-Xcompiler=-fno-strict-aliasing", "--no-device-link", "-cudadevrt=none"]
    command += [f"-gencode=arch=compute_{arch},code=sm_{arch}", "-cudart=none", f"-L{tools.cudart.parent}"]
    command += [f"-l:{tools.cudart.name}", f"-Xlinker=-rpath,{tools.cudart.parent}"]
    return _helper(command, source, f"liboptiml_{source.stem}_cuda.so")


def broken_toolchain(what: str, error: BuildError) -> UnsupportedError:
    tools = toolchain()
    return UnsupportedError(
        f"{tools.nvcc} (CUDA {tools.version}) cannot build {what}, so the fault is not in your source. If the C++ "
        f"compiler is too new for it, install an older one and name it in CXX, or use a newer toolkit.\n{error}"
    )


def _helper(command: list[str], source: Path, name: str) -> Path:
    def make(folder: Path) -> None:
        try:
            run_tool([*command, str(source), "-o", name], folder)
        except BuildError as error:
            raise broken_toolchain(f"OptiML's own {source.name}", error) from None

    return cached_folder((command, source.read_text(), toolchain().version), make) / name
