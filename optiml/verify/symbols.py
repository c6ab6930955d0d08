"""What each function, kernel and variable of a program compiles to, so that two versions can be compared.

The host code is not optimised, so nothing is inlined, and `__LINE__` is 0, so moving an assert changes nothing.
"""

import re
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from optiml.core.records import Program
from optiml.toolchain.build import UNIT, _lay_out, nvcc_for
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.find import toolchain
from optiml.toolchain.flags import for_compiling, target_for
from optiml.toolchain.native import BuildError, run_tool

_ROOT = "optiml_root"
_ON_DEVICE = "device "  # before the name of whatever the PTX defines
_NAME = re.compile(r"[A-Za-z_.$][\w.$]*")
_DATA = (".ascii", ".byte", ".hword", ".long", ".quad", ".short", ".string", ".value", ".word", ".xword", ".zero")
_FILE_HASH = re.compile(r"(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}(_\w+?_cu_)\w{8}")
_PTX_NOISE = re.compile(r"//.*|(?<=\$L__BB)\d+|(?<=__local_depot)\d+|(?<=\$str)\$\d+|(?<=__unnamed_)\d+")
_PTX_FUNCTION = re.compile(r"(?ms)^(?:\.\w+ +)*\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)([^;{]*\{.*?^\})")
_PTX_VARIABLE = re.compile(r"(?m)^(?:\.\w+ +)*\.(?:global|const|shared) (?:\.\S+ |\d+ )+([A-Za-z_][\w$]*)(.*);")


@dataclass(frozen=True)
class Symbols:
    """By demangled name. A kernel's host function refers to its device code."""

    code: dict[str, str]
    references: dict[str, frozenset[str]]
    strong: frozenset[str]  # exported, and defined nowhere else
    weak: frozenset[str]  # inline functions and instantiations
    kernels: frozenset[str]  # their host functions
    variables: frozenset[str]

    @property
    def entry(self) -> str:
        return min(self.references[_ROOT])

    def reached(self, roots: Iterable[str], avoiding: Collection[str] = ()) -> set[str]:
        found = list(roots)
        for name in found:
            found += self.references.get(name, frozenset()).difference(found, avoiding)
        return set(found)


def symbols_of(program: Program, arch: str) -> Symbols:
    """Raises BuildError."""
    try:
        folder = _compiled(program, arch, "-D__LINE__=0", "-Xcompiler=-Wno-builtin-macro-redefined")
    except BuildError:  # some macros make names of it
        folder = _compiled(program, arch)
    assembly, ptx = (_FILE_HASH.sub(r"\g<1>00000000\g<2>00000000", (folder / n).read_text()) for n in ("s", "ptx"))
    host, ptx = _host_definitions(assembly), _PTX_NOISE.sub("", ptx)
    functions = _PTX_FUNCTION.findall(ptx)
    device = {name: text for _, name, text in functions} | dict(_PTX_VARIABLE.findall(ptx))
    names = _demangled([*host, *device], folder)
    code, references = {}, {}
    for prefix, side in (("", host), (_ON_DEVICE, device)):
        for symbol, text in side.items():
            code[prefix + names[symbol]] = " ".join(text.split())
            references[prefix + names[symbol]] = {prefix + names[each] for each in _NAME.findall(text) if each in side}
    kernels = {names[name] for kind, name, _ in functions if kind == "entry"} & code.keys()
    for kernel in kernels:
        references[kernel].add(_ON_DEVICE + kernel)
    strong, weak, variables = (
        frozenset(names[each] for each in re.findall(pattern, assembly) if each in host)
        for pattern in (r"\.globa?l\s+(\S+)", r"\.weak\s+(\S+)", r"\.type\s+(\S+), .(?:gnu_unique_)?object")
    )
    frozen = {name: frozenset(each) for name, each in references.items()}
    return Symbols(code, frozen, strong - {_ROOT}, weak, frozenset(kernels), variables)


def _compiled(program: Program, arch: str, *options: str) -> Path:
    # Newer versions of glibc's assert ask the compiler for the line.
    unit = f'#define __builtin_LINE() 0\n#include "{program.main}"\nauto {_ROOT} = &{program.entry};\n'
    command = [*nvcc_for(program.flags), "-c", f"-arch=compute_{target_for(arch, program.flags)}", "--keep"]
    command += [*for_compiling(program.flags), "-Xcompiler=-fPIC,-O0,-g0,-S", *options]

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as work:
            _lay_out(program.files, unit, Path(work))
            run_tool([*command, f"{UNIT}.cu", "-o", "../s"], Path(work))
            next(Path(work).glob("*.ptx")).rename(folder / "ptx")

    return cached_folder((program.digest, unit, command, toolchain().version), make)


def _host_definitions(assembly: str) -> dict[str, str]:
    """Without the numbers of local labels, and with literals in place of theirs."""
    parts = re.split(r"(?m)^([A-Za-z_][\w.$]*|\.LC\d+):", assembly)
    bodies = {}
    for label, body in zip(parts[1::2], parts[2::2], strict=True):
        lines = (line.strip() for line in body.splitlines())
        kept = (line for line in lines if not line.startswith((".", "#")) or line.startswith(_DATA))
        bodies[label] = re.sub(r"\.L(?!C\d)\w+", ".L", " ".join(kept))
    return {
        label: re.sub(r"\.LC\d+", lambda literal: bodies.get(literal[0], ""), body)
        for label, body in bodies.items()
        if not label.startswith(".")
    }


def _demangled(symbols: list[str], folder: Path) -> dict[str, str]:
    with tempfile.NamedTemporaryFile("w") as listed:
        listed.write("\n".join(symbols))
        listed.flush()
        return dict(zip(symbols, run_tool(["c++filt", f"@{listed.name}"], folder).splitlines(), strict=True))
