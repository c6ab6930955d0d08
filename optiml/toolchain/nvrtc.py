"""Asking NVRTC whether it takes some device code, which is stricter than nvcc: it has no host headers."""

from collections.abc import Sequence

from optiml.core.errors import UnsupportedError
from optiml.toolchain.find import toolchain


def complaint(code: str, arch: str, flags: Sequence[str]) -> str:
    """Its errors, or nothing."""
    from cuda.bindings import nvrtc

    try:
        _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
    except RuntimeError:
        raise UnsupportedError("CuPy's kernels are checked with NVRTC. Run `pip install nvidia-cuda-nvrtc`.") from None
    include = toolchain().include
    options = [each.encode() for each in (f"-arch=compute_{arch}", f"-I{include}", f"-I{include}/cccl", *flags)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(errors="replace").strip("\0\n")[:4000] if int(status) else ""
