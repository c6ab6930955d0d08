"""Compiling a program once, and linking it against the real runtime or the emulator's."""

import functools
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from optiml.core.records import KernelResources, Program
from optiml.core.text import encoded
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.find import require_suitable, toolchain
from optiml.toolchain.flags import for_compiling, host_compiler_in, target_for
from optiml.toolchain.native import BuildError, BuildTimeout, broken_toolchain, run_tool

ENTRY_HEADER = Path(__file__).with_name("entry.cuh")
UNIT = "optiml_unit"
_STEPS = "optiml_steps"
_SYMBOLS = "symbols.txt"
ABSENT = "(not found)"  # follows an #include that was made a comment
ABSENT_HEADER = re.compile(rf'/\* #\s*include\s*[<"]([^>"\n]+)[^\n]*{re.escape(ABSENT)}')
# nvcc reads <cmath> three times, and with it libstdc++'s special functions and all they need: a third of a small build.
# Everything that this include guard leaves out is in namespace std.
_WITHOUT_SPECIAL_FUNCTIONS = "-D_GLIBCXX_BITS_SPECFUN_H"


@dataclass(frozen=True)
class Build:
    """A compiled program. Its libraries export `void optiml_call(void** arguments)`."""

    folder: Path

    @property
    def object_file(self) -> Path:
        return self.folder / f"{UNIT}.o"

    @functools.cached_property
    def ptx(self) -> str:
        return (self.folder / f"{UNIT}.ptx").read_text(errors="replace")

    @functools.cached_property
    def resources(self) -> tuple[KernelResources, ...]:
        return read_resources((self.folder / "nvcc.log").read_text())

    @functools.cached_property
    def identity(self) -> str:
        """The same for two programs whose device and host code are the same, comments and line numbers aside."""
        device = re.sub(r"(?m)^\s*\.(loc|file)\b.*\n|//.*", "", self.ptx.split(".section")[0])
        with tempfile.NamedTemporaryFile() as copy:
            Path(copy.name).write_bytes(_without_path_hashes(self.object_file.read_bytes()))
            dump = run_tool(["objdump", "-s", "-r", copy.name], self.folder)
        sections = re.split(r"(?m)^(?=Contents of section |RELOCATION RECORDS FOR )", dump)
        host = [text for text in sections if re.match(r".*[ \[]\.(text|rodata|data)", text)]
        registers = [kernel.registers for kernel in self.resources]
        both = _without_path_hashes(repr((device.split(), host, registers)).encode())
        return hashlib.sha256(both).hexdigest()[:16]

    @functools.cached_property
    def symbols(self) -> dict[str, str]:
        """Each demangled symbol, with nm's letter for it: T is exported, U is needed from elsewhere."""
        listing = (self.folder / _SYMBOLS).read_text()
        return {line[19:]: line[17] for line in listing.splitlines() if len(line) > 19}

    @property
    def entry_type(self) -> str:
        """As nvcc spells it (see entry.cuh)."""
        matches = (re.fullmatch(r"optiml_entry::optiml_type<(.*?) ?>::symbol", name) for name in self.symbols)
        return next(match[1] for match in matches if match)


def _without_path_hashes(code: bytes) -> bytes:
    """nvcc names what is private to a file by a hash of its path, which is another for each build."""
    return re.sub(rb"(?:(?<=_INTERNAL_)|(?<=_GLOBAL__N__))[0-9a-f]{8}", b"0" * 8, code)


def build(program: Program, arch: str, epilogue: str = "") -> Build:
    """Compile for `arch` ("90a"), or raise BuildError with the compiler's words. `epilogue` is extra code."""
    tools = toolchain()
    unit = f'#define OPTIML_SOURCE "{program.main}"\n#define OPTIML_ENTRY {program.entry}\n'
    unit += f"{ENTRY_HEADER.read_text()}\n{epilogue}"
    arch = target_for(arch, program.flags)
    command = compiling(arch, program.flags)

    def make(folder: Path) -> None:
        work = folder / "source"
        (work / _STEPS).mkdir(parents=True)
        _lay_out(program.files, unit, work)
        try:
            log = _compile([*command, f"{UNIT}.cu", "-o", f"../{UNIT}.o"], program, work)
        except BuildError as error:
            _require_working(nvcc_for(program.flags), arch)
            raise BuildError(f"{_absent_headers(program)}{error}") from None
        (folder / "nvcc.log").write_text(log)
        (folder / _SYMBOLS).write_text(run_tool(["nm", "--demangle", f"{UNIT}.o"], folder))
        ptx = next((work / _STEPS).glob("*.ptx"), None)
        if ptx is None:
            raise BuildError("nvcc wrote no PTX. Leave flags that choose its output or target out of `flags`.")
        (folder / f"{UNIT}.ptx").write_text(ptx.read_text(errors="replace").replace(f"{work}/", ""))
        shutil.rmtree(work)

    return Build(cached_folder((program.digest, unit, command, tools.version, _SYMBOLS), make))


def compiling(arch: str, flags: Sequence[str]) -> list[str]:
    """The command that builds a program, without its input and its output."""
    arch = target_for(arch, flags)
    command = [*nvcc_for(flags), "-c", "-O3", f"-gencode=arch=compute_{arch},code=sm_{arch}", "-lineinfo"]
    return [*command, "-Xptxas=-v", "-Xcompiler=-fPIC", "--keep", f"--keep-dir={_STEPS}", *for_compiling(flags)]


def nvcc_for(flags: Sequence[str]) -> tuple[str, ...]:
    """The start of a command: nvcc, with the user's own host compiler if the flags name one."""
    return str(toolchain().nvcc), "-ccbin", host_compiler_in(flags) or str(toolchain().cxx)


@functools.cache
def _require_working(nvcc: tuple[str, ...], arch: str) -> None:
    """So that no source is blamed for a toolkit that can build nothing."""
    require_suitable([arch], on_gpu=False)
    command = [*nvcc, "-ptx", f"-arch=compute_{arch}", "-x", "cu", os.devnull, "-o", "empty.ptx"]

    def make(folder: Path) -> None:
        run_tool(command, folder)

    try:
        cached_folder((command, toolchain().version), make)
    except BuildError as error:
        raise broken_toolchain(f"an empty file with {nvcc[-1]}", error) from None


def _compile(command: Sequence[str], program: Program, work: Path) -> str:
    if not any(re.search(r"\bstd\b", text) for text in program.files.values()):
        try:
            return run_tool([*command, _WITHOUT_SPECIAL_FUNCTIONS], work)
        except BuildTimeout:
            raise
        except BuildError:
            pass  # a header from elsewhere may count on them
    return run_tool(command, work)


def check_syntax(files: Mapping[str, str], unit: str, arch: str, flags: Sequence[str]) -> None:
    """Raise BuildError unless the code in `unit` is valid. The device pass alone reads host code too."""
    tools = toolchain()
    command = [*nvcc_for(flags), "-ptx", f"-arch=compute_{target_for(arch, flags)}", *for_compiling(flags)]

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as work:
            _lay_out(files, unit, Path(work))
            run_tool([*command, f"{UNIT}.cu"], Path(work))

    cached_folder((sorted(files.items()), unit, command, tools.version), make)


def _lay_out(files: Mapping[str, str], unit: str, folder: Path) -> None:
    for name, text in {**files, f"{UNIT}.cu": unit}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encoded(text))


def _absent_headers(program: Program) -> str:
    names = ", ".join(name for text in program.files.values() for name in ABSENT_HEADER.findall(text))
    return f"{names} was not found. If the code needs it, pass its folder with -I in flags.\n" if names else ""


def link(built: Build, runtime: Path, *options: str) -> Path:
    """A shared library whose CUDA calls go to the library `runtime`."""
    # -Bsymbolic keeps kernels of the same name, in libraries loaded side by side, apart.
    command = [str(toolchain().cxx), "-shared", "-Wl,-Bsymbolic", str(built.object_file), *options, str(runtime)]
    command += [f"-Wl,-rpath,{runtime.parent}", "-o", "program.so"]

    def make(folder: Path) -> None:
        run_tool(command, folder)

    return cached_folder(command, make) / "program.so"


def source_name(symbol: str) -> str:
    """A mangled function's own name: `_ZN2ns4tileILi8EEEvPf` is `tile`."""
    mangled = re.match(r"_ZN?L?", symbol)
    if mangled is None:
        return symbol
    name, rest = symbol, symbol[mangled.end() :]
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        name, rest = rest[length.end() : end], rest[end:]
        if "N" not in mangled[0]:
            break
    return name


def read_resources(log: str) -> tuple[KernelResources, ...]:
    """From what `ptxas -v` printed."""
    return tuple(map(_resources, log.split("Compiling entry function '")[1:]))


def _resources(section: str) -> KernelResources:
    def number(pattern: str) -> int:
        found = re.search(pattern, section)
        return int(found[1]) if found else 0

    symbol = section.split("'")[0]
    return KernelResources(
        symbol,
        source_name(symbol),
        registers=number(r"Used (\d+) registers"),
        shared_bytes=number(r"(\d+) bytes smem"),
        spill_bytes=number(r"(\d+) bytes spill stores"),
        stack_bytes=number(r"(\d+) bytes stack frame"),
    )
