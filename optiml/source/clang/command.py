"""clang's arguments for a unit that nvcc compiles."""

import functools
import importlib.util
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from optiml.toolchain.find import system_folders, toolchain

_OUR_HEADERS = Path(__file__).with_name("headers")
_AS_NVCC = Path(__file__).with_name("as_nvcc.cuh")
_VERSION = 22  # of the pinned libclang. It is in the preamble, so that another gets a precompiled header of its own
_SHARED_FLAGS = {"-D": "-D", "--define-macro": "-D", "-U": "-U", "--undefine-macro": "-U", "-I": "-I"}
_SHARED_FLAGS |= {"--include-path": "-I", "-isystem": "-isystem", "--system-include": "-isystem"}
_SHARED_FLAGS |= {"-include": "-include", "--pre-include": "-include"}
_DEFAULT_STANDARD = "c++17"
_NEWEST_KNOWN_TOOLKIT = "12.8"  # it selects the form of a launch, which has not changed since


def language(arch: str, flags: Sequence[str]) -> list[str]:
    """What a precompiled header must agree on. `arch` is nvcc's: "90a"."""
    standard = re.findall(r"--?std[= ](c\+\+\d\d)", " ".join(flags)) or [_DEFAULT_STANDARD]
    arguments = ["-x", "cuda", "--cuda-device-only", f"--cuda-gpu-arch=sm_{arch}", "-nocudalib", "-nocudainc"]
    arguments += ["-Xclang", f"-target-sdk-version={_NEWEST_KNOWN_TOOLKIT}", f"-std={standard[-1].replace('c', 'gnu')}"]
    arguments.append("-fclang-abi-compat=17")  # later ones put more of a template's head into a symbol than nvcc does
    # nvcc accepts what these would make errors.
    arguments += ["-w", "-Wno-everything", "-ferror-limit=0", "-fno-spell-checking", "-nostdinc"]
    return arguments + [word for folder in _search_path() for word in ("-isystem", str(folder))]


def preprocessing(flags: Sequence[str]) -> list[str]:
    """Those of nvcc's flags that decide what text is read, in clang's spelling."""
    arguments, words = list[str](), iter(flags)
    for word in words:
        if word.startswith(("-Xcompiler", "--compiler-options")):
            arguments += preprocessing(re.split(r"[,\s]+", word.partition("=")[2] or next(words, "")))
        elif flag := max((each for each in _SHARED_FLAGS if word.startswith(each)), key=len, default=None):
            value = word.removeprefix(flag).removeprefix("=") or next(words, "")
            arguments += [each for one in re.split(r"(?<!\\),", value) for each in (_SHARED_FLAGS[flag], one)]
    return arguments


def preamble(included: Iterable[str]) -> str:
    """What nvcc reads ahead of every file, and those of the `included` headers that are worth precompiling."""
    major, minor, build = toolchain().version.split(".")
    lines = [f"// libclang {_VERSION}", _AS_NVCC.read_text()]
    lines += [f"#define __CUDACC_VER_{part}__ {n}" for part, n in dict(MAJOR=major, MINOR=minor, BUILD=build).items()]
    return "\n".join([*lines, *(f"#include <{name}>" for name in dict.fromkeys(included) if _is_large(name)), ""])


@functools.cache
def _is_large(header: str) -> bool:
    """The toolkit's and the C++ library's, but for the runtime's, which the wrapper has, and C's by another name."""

    def folders_with(name: str) -> list[Path]:
        return [folder for folder in system_folders() if (folder / name).is_file()]

    if header.startswith(("/", "cuda_runtime", "device_")) or header == "cuda.h" or ".." in header:
        return False
    if "." not in header:
        return bool(folders_with(header)) and not (header.startswith("c") and folders_with(f"{header[1:]}.h"))
    return any(folder.is_relative_to(toolchain().include) for folder in folders_with(header))


@functools.cache
def _search_path() -> tuple[Path, ...]:
    """clang's wrappers come before the C++ library, and its own headers before the C library."""
    package = importlib.util.find_spec("clang")
    assert package and package.origin
    own = Path(package.origin).parent / "native" / "resource" / "include"
    toolkit, cccl, *host = system_folders()
    cxx = [folder for folder in host if "c++" in folder.parts]
    return own / "cuda_wrappers", _OUR_HEADERS, toolkit, cccl, *cxx, own, *(each for each in host if each not in cxx)
