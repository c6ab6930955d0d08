"""What a launcher asked of the CUDA runtime, as calls.cpp noted it."""

import ctypes
import functools
import re
from pathlib import Path

from optiml.core.records import Call, Calls, Launch
from optiml.device.python_build import PythonLibrary
from optiml.toolchain.build import Build, link
from optiml.toolchain.native import host_binary, run_tool

SOURCE = Path(__file__).with_name("calls.cpp")


@functools.cache
def wrapping(source: Path, exports: Path) -> tuple[str, ...]:
    """The linker arguments that put the `__wrap_` functions of `source` between a program and its runtime."""
    compiled = host_binary(source, "-c")
    wrapped = re.findall(r"__wrap_(\w+)", run_tool(["nm", compiled.name], compiled.parent))
    return str(compiled), f"-Wl,--version-script={exports}", "-Wl," + ",".join(f"--wrap={name}" for name in wrapped)


def recorder() -> tuple[str, ...]:
    return wrapping(SOURCE, SOURCE.with_name("exports.map"))


def link_recorded(built: Build, runtime: Path, *options: str) -> Path:
    return link(built, runtime, *recorder(), *options)


def take_calls(library: ctypes.CDLL | PythonLibrary) -> Calls:
    """The calls since this was last asked."""
    if isinstance(library, PythonLibrary):
        return library.take_calls()
    library.optiml_take_calls.restype = ctypes.c_char_p
    return tuple(_read(*line.split()) for line in library.optiml_take_calls().decode().splitlines())


def _read(kind: str, name: str, *fields: str) -> Call | Launch:
    n = [int(field) for field in fields]
    if kind == "launch":
        return Launch(name, n[0], n[1], n[2], (n[3], n[4], n[5]), (n[6], n[7], n[8]))
    return Call(kind, name, *n)
