"""Many programs in one nvcc call, each in a namespace of its own, loaded into the emulator."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from optiml.emulator import Machine, runtime_library
from optiml.emulator.module import Module
from optiml.toolchain.build import nvcc_for
from optiml.toolchain.find import toolchain
from optiml.toolchain.native import BuildError, run_tool

_HEADERS = "#include <cassert>\n#include <cfloat>\n#include <cstdio>\n"
_FOR_HALVES = "#include <cuda.h>\n#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n"
_ANY = "struct Any { void* to; template <class T> operator T*() const { return (T*)to; } };\n"
_ENTRY = """namespace {name}_space {{
#include "{name}.cu"
}}
extern "C" void {name}(Any a, Any b, int* ids, Any out, float* sums, int rows, int cols, long long ld, int k,
                       int mode, float alpha) {{
    {name}_space::solve(a, b, ids, out, sums, rows, cols, ld, k, mode, alpha);
}}
"""


@contextlib.contextmanager
def loaded(machine: Machine, programs: Mapping[str, str]) -> Iterator[tuple[Module, dict[str, str]]]:
    """A module that exports each program under its name, and the errors of those that do not compile."""
    errors: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as work:
        folder = Path(work)
        while True:
            try:
                _build({name: text for name, text in programs.items() if name not in errors}, folder)
                break
            except BuildError as error:
                found = dict(re.findall(r"(?m)^(\w+)\.cu\(\d+\): error(.*)", str(error)))
                if not found.keys() & programs.keys() - errors.keys():
                    raise
                errors |= found
        with contextlib.closing(machine.load(folder / "all.so", (folder / "all.ptx").read_text())) as module:
            yield module, errors


def _build(programs: Mapping[str, str], folder: Path) -> None:
    """To PTX alone, which is all that the emulator reads."""
    has_halves = any("half" in text or "bfloat" in text for text in programs.values())
    unit = _HEADERS + (_FOR_HALVES if has_halves else "") + _ANY
    for name, text in programs.items():
        (folder / f"{name}.cu").write_text(re.sub(r"(?m)^#include.*", "", text))
        unit += _ENTRY.format(name=name) + "".join(f"#undef {m}\n" for m in re.findall(r"#define (\w+)", text))
    (folder / "all.cu").write_text(unit)
    target = "-gencode=arch=compute_90,code=compute_90"
    run_tool([*nvcc_for(()), "-c", "-w", target, "-Xcompiler=-fPIC", "--keep", "all.cu"], folder)
    runtime = runtime_library()
    link = ["-shared", "-Wl,-Bsymbolic", "all.o", str(runtime), f"-Wl,-rpath,{runtime.parent}", "-o", "all.so"]
    run_tool([str(toolchain().cxx), *link], folder)
