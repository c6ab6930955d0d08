"""Headers that this machine lacks. Each #include is a comment while OptiML works, and comes back in the winner."""

import re
from collections.abc import Mapping, Sequence

from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.source.clang import Reach, TranslationUnit, parse
from optiml.source.directives import directives
from optiml.source.edits import Splice, splice
from optiml.source.tokens import tokenize
from optiml.toolchain.build import ABSENT, ABSENT_HEADER

# Libraries whose macros all start with their own name, so that no other macro can have come from them.
_PREFIXED = re.compile(
    r"(?:.*/)?(cublas|cudnn|curand|cufft|cusparse|cusolver|cuda|nccl|nvtx|nvml|nvTools|mpi|omp)\w*\.h"
)
_NOT_FROM_A_HEADER = re.compile(r"_[_A-Z]\w*|CUDA(RT)?_VERSION|M_PI|NDEBUG|WIN(32|64)|true|false")
_WITH_CUBLAS = "#include <cuda_bf16.h> "  # cuBLAS's headers bring the half types, and its users count on that
LEFT_OUT = re.compile(rf"(?:{re.escape(_WITH_CUBLAS)})?/\* (.*) {re.escape(ABSENT)} \*/")


def without_absent_headers(
    files: Mapping[str, str], main: str, flags: Sequence[str]
) -> tuple[dict[str, str], tuple[str, ...]]:
    missing = [each for each in parse(files, main, flags).includes if each.found is None]
    edits: dict[str, list[Splice]] = {name: [] for name in files}
    for include in missing:
        name, start, end = include.place
        stand_in = _WITH_CUBLAS if include.name.startswith("cublas") else ""
        edits[name].append(Splice((start, end), f"{stand_in}/* {files[name][start:end]} {ABSENT} */"))
    names = ", ".join(dict.fromkeys(each.name for each in missing))
    note = f"{names} could not be found, and was left out of OptiML's builds. The winner keeps each #include."
    return {name: splice(text, edits[name]) for name, text in files.items()}, (note,) if missing else ()


def with_absent_headers(files: Mapping[str, str]) -> dict[str, str]:
    return {name: LEFT_OUT.sub(r"\1", text) for name, text in files.items()}


def absent_headers(files: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys(name for text in files.values() for name in ABSENT_HEADER.findall(text)))


def require_unneeded(program: Program, unit: TranslationUnit, reached: Reach) -> None:
    """An undeclared name stops the compiler, but an #if on an undefined macro would quietly mean something else."""
    listed = [each for text in unit.files.values() for each in directives(tokenize(text))]
    defaults = {each.macro for each in listed for test in listed if each.macro in test.mentions and test.holds(each)}
    settled = {each.macro for each in listed} - defaults | set(re.findall(r"-[DU]\s*(\w+)", " ".join(program.flags)))
    open_macros = sorted(name for name in reached.tested - settled if not _NOT_FROM_A_HEADER.fullmatch(name))
    for header in absent_headers(program.files):
        library = _PREFIXED.fullmatch(header)
        for macro in open_macros:
            if library is None or macro.lower().startswith(library[1].lower()):
                raise InputError(
                    f"{header} was not found, and it may define `{macro}`, which the code tests. Pass its folder with "
                    f"-I in flags. If the header does not matter, settle the macro with -D{macro}=... or -U{macro}."
                )
