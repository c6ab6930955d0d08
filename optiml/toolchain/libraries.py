"""NVIDIA's libraries that a program calls, known by the symbols that it needs."""

import re

from optiml.toolchain.build import Build
from optiml.toolchain.find import toolchain

_LIBRARIES = {  # the name, the symbols and the file
    "cuBLASLt": (r"cublasLt", "cublasLt"),
    "cuBLAS": (r"cublas(?!Lt)[A-Z]", "cublas"),
    "cuRAND": (r"curand[A-Z]", "curand"),
    "cuFFT": (r"cufft[A-Z]", "cufft"),
    "cuSPARSE": (r"cusparse[A-Z]", "cusparse"),
    "cuSOLVER": (r"cusolver[A-Z]", "cusolver"),
    "cuDNN": (r"cudnn[A-Z]", "cudnn"),
    "the CUDA driver API": (r"cu[A-Z]", "cuda"),
}


def libraries_of(built: Build) -> dict[str, str]:
    """Each library's name, with one of the functions that it is needed for."""
    needed = sorted(name for name, kind in built.symbols.items() if kind == "U")
    found = {name: next(filter(re.compile(pattern).match, needed), "") for name, (pattern, _) in _LIBRARIES.items()}
    return {name: function for name, function in found.items() if function}


def library_options(built: Build) -> tuple[str, ...]:
    """For the linker. A library that is not beside the runtime is left to its search path."""
    folder, options = toolchain().cudart.parent, []
    for file in (_LIBRARIES[name][1] for name in libraries_of(built)):
        beside = sorted(folder.glob(f"lib{file}.so*"))
        options.append(str(beside[0]) if beside else "-l:libcuda.so.1" if file == "cuda" else f"-l{file}")
    return tuple(options)
