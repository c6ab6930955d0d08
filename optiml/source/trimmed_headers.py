"""A program with the system's headers cut down to what it names, for builds that only the search will see.

nvcc reads the headers three times, and that is over half of a small build. It takes a `cuda_runtime.h` beside the
source in place of its own, so one is written there with all that the program needs, already preprocessed.
"""

import functools
import re
import shlex
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from optiml.core.records import Program
from optiml.source.directives import INCLUDE
from optiml.toolchain.build import ENTRY_HEADER, Build, build, compiling
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.declarations import WORD, declarations
from optiml.toolchain.find import toolchain
from optiml.toolchain.native import BuildError, BuildTimeout, run_tool

_HEADER = "cuda_runtime.h"
_MACRO = re.compile(r"(?m)^#(define|undef) (\w+).*\n")
_COMMENT = re.compile(r"(?s)/\*.*?\*/|//[^\n]*")
# The stubs would else include the host's versions of rsqrt and its kin, and all that those call.
_WITHOUT_HOST_MATH = "-Xcompiler=-D__COMMON_FUNCTIONS_H__"
_HOST_MATH = re.compile(r"(rsqrt|rcbrt|(sin|cos|sincos)pi|erfc?inv|erfcx|normcdf(inv)?)f?")
# What nvcc calls, or the language implies, without any text naming it.
_IMPLIED = (
    "__cudaPushCallConfiguration",
    "exit",
    "malloc",
    "free",
    "initializer_list",
    "begin",
    "end",
    "size_t",
    "ptrdiff_t",
)
_untrimmable: set[object] = set()  # the headers and commands for which a program built only when it was whole
_indexing = threading.Lock()  # so that the first builds of a search do not all make the same index


def quick_build(program: Program, arch: str, epilogue: str) -> Build:
    """Or the plain build, where trimming fails: a name may be made by pasting tokens, or the program be wrong."""
    files, headers = _without_system_headers(program)
    key = headers, tuple(compiling(arch, program.flags))
    if key not in _untrimmable:
        try:
            header = _header(_preprocessed(*key), [*files.values(), epilogue, ENTRY_HEADER.read_text()])
            trimmed = replace(program, files=files | {_HEADER: header}, flags=(*program.flags, _WITHOUT_HOST_MATH))
            built = build(trimmed, arch, epilogue)
            if not any(_HOST_MATH.fullmatch(name) for name, kind in built.symbols.items() if kind == "U"):
                return built
        except BuildTimeout:
            raise
        except BuildError:
            pass
    built = build(program, arch, epilogue)
    _untrimmable.add(key)
    return built


def _without_system_headers(program: Program) -> tuple[dict[str, str], tuple[str, ...]]:
    """Its files with a blank line for each such #include, and those headers."""
    own, headers = {Path(name).name for name in program.files}, dict[str, None]()

    def take(include: re.Match[str]) -> str:
        name = include["quoted"] or include["bracketed"]
        if Path(name).name in own:
            return include[0]
        headers[name] = None
        return "\n"

    files = {name: INCLUDE.sub(take, text) for name, text in program.files.items()}
    return files, tuple(headers)


def _header(preprocessed: Path, texts: Iterable[str]) -> str:
    """It goes by the toolkit's name, as the code of a system header."""
    words = {*WORD.findall("\n".join(texts)), *_IMPLIED, *_stubs_words()}
    with _indexing:
        indexes = [_index(preprocessed / name) for name in ("device.ii", "host.ii")]
    device, host = (each.needed_for(words) for each in indexes)
    return f'# 1 "{toolchain().include / _HEADER}" 3\n#ifdef __CUDA_ARCH__\n{device}\n#else\n{host}\n#endif\n'


@functools.cache
def _stubs_words() -> frozenset[str]:
    """Those of the header that nvcc's stubs for kernels include."""
    text = (toolchain().include / "crt" / "host_runtime.h").read_text(errors="replace")
    return frozenset(WORD.findall(_COMMENT.sub("", text)))


def _preprocessed(headers: tuple[str, ...], command: tuple[str, ...]) -> Path:
    def make(folder: Path) -> None:
        includes = (f"#if __has_include(<{name}>)\n#include <{name}>\n#endif\n" for name in headers)
        (folder / "headers.cu").write_text("".join(includes))
        for step in re.findall(r"(?m)^#\$ (.* -E .*) -o ", run_tool([*command, "--dryrun", "headers.cu"], folder)):
            name = "device.ii" if "-D__CUDA_ARCH__" in step else "host.ii"
            run_tool([*shlex.split(step), "-P", "-dD", "-o", name], folder)

    return cached_folder(("preprocessed", headers, command, toolchain().version), make)


class _Index:
    """A name keeps all of its declarations, so overloads and specializations resolve as before."""

    def __init__(self, text: str) -> None:
        latest = {found[2]: found for found in _MACRO.finditer(text)}
        macros = {name: found[0] for name, found in latest.items() if found[1] == "define"}
        found = list(declarations(_MACRO.sub("", text)))
        declared = {name for each in found if not each.is_operator for name in each.names}
        self._texts = [each.text for each in found] + [f"\n#undef {name}\n{line}" for name, line in macros.items()]
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for at, names in enumerate([*(declared.intersection(each.names) for each in found), *zip(macros)]):
            for name in names or ("",):
                self._by_name[name].append(at)
        self._words = functools.cache(lambda at: self._by_name.keys() & WORD.findall(self._texts[at]))

    def needed_for(self, words: Iterable[str]) -> str:
        names, kept = ["", *(self._by_name.keys() & words)], set[int]()
        seen = set(names)
        for name in names:
            for at in self._by_name[name]:
                kept.add(at)
                names += self._words(at) - seen
                seen |= self._words(at)
        return "".join(self._texts[at] for at in sorted(kept))


@functools.lru_cache(maxsize=16)
def _index(path: Path) -> _Index:
    return _Index(path.read_text(errors="replace"))
