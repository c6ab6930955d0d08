"""Things that a program may use, and that cannot be supplied or emulated. A refusal names them."""

import re

from optiml.core.errors import UnsupportedError
from optiml.toolchain.build import Build
from optiml.toolchain.libraries import libraries_of

_HANDLES = {
    r"cudaTextureObject_t|CUtexObject": "a texture object",
    r"cudaSurfaceObject_t|CUsurfObject": "a surface object",
    r"cuda(Mipmapped)?Array(_t|_const_t)?": "a CUDA array",
    r"cublas\w*(Handle_t|Context)": "a cuBLAS handle",
    r"cudnn\w+(_t|Context|Struct)": "a cuDNN handle",
    r"cusparse\w+(_t|Context)": "a cuSPARSE handle",
    r"cusolver\w+(_t|Context)": "a cuSOLVER handle",
    r"cufftHandle": "a cuFFT plan",
    r"curandGenerator_s?t": "a cuRAND generator",
    r"curandState\w*": "the state of a cuRAND generator",
    r"cudaEvent_t|CUevent_st": "an event",
}
_NOT_EMULATED = {
    r"cudaCreateTextureObject": "textures",
    r"cudaCreateSurfaceObject": "surfaces",
    r"cudaMalloc(3D)?Array": "CUDA arrays",
    r"cudaGraph\w+|cudaStreamBeginCapture": "CUDA graphs",
}


def handle_in(type: str) -> str:
    """In words, if the type is one whose values only the running program can make."""
    found = ((words, re.search(rf"\b({pattern})\b", type)) for pattern, words in _HANDLES.items())
    return next((f"{words} (`{match[0]}`)" for words, match in found if match), "")


def beyond_the_emulator(built: Build) -> str:
    """In words, the first thing that it uses and that only a GPU has."""
    needed = [name for name, kind in built.symbols.items() if kind == "U"]
    found = {words: next(filter(re.compile(p).fullmatch, needed), "") for p, words in _NOT_EMULATED.items()}
    return next((f"{words} (`{call}`)" for words, call in (libraries_of(built) | found).items() if call), "")


def require_runnable(built: Build, *, on_gpu: bool) -> None:
    if not on_gpu and (used := beyond_the_emulator(built)):
        raise UnsupportedError(f"The source uses {used}, which the CPU emulator cannot run. Use a GPU.")
