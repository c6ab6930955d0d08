"""Compiling as PyTorch does: its flags for the search, and its headers for the finished file alone."""

import importlib.util
import re
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

from optiml.inputs.pytorch.extension.tensors import STAND_IN
from optiml.toolchain.build import check_syntax

STAND_INS = "torch_stand_ins.cuh"
PRELUDE = "torch_prelude.cuh"
FLAGS = (
    *(f"-D__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS")),
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "--expt-relaxed-constexpr",
)
_PREAMBLE = "#include <torch/types.h>\n#include <cuda.h>\n#include <cuda_runtime.h>\n"  # load_inline adds it
# clang takes a function for a variable if it knows none of its parameters' types.
_OPENING = """#pragma clang system_header
namespace c10 { template <class T> class optional {}; class IntArrayRef {}; }
namespace at { using namespace c10; class Tensor {}; }
namespace torch { using namespace at; }
"""
# What code gets from PyTorch's headers without asking for it.
_IMPLIED = {
    "cfloat": r"(FLT|DBL)_(MAX|MIN|EPSILON)",
    "climits": r"U?(INT|LONG|LLONG)_(MAX|MIN)",
    "cstdint": r"u?int(8|16|32|64|ptr)_t",
    "cstdio": r"f?printf",
    "cassert": r"assert",
    "limits": r"numeric_limits",
    "algorithm": r"std::(min|max|swap|clamp)",
    "type_traits": r"std::(is_\w+|conditional\w*|enable_if\w*)",
    "optional": r"std::optional",
    "vector": r"std::vector",
    "cuda_fp16.h": r"(__)?half2?|__float2half\w*",
    "cuda_bf16.h": r"(__)?nv_bfloat162?",
}


def implied_includes(texts: Iterable[str]) -> dict[str, str]:
    """The #include lines that code needs once PyTorch's are gone, by header."""
    code = "\n".join(texts)
    needed = (name for name, use in _IMPLIED.items() if re.search(rf"\b({use})\b", code) and f"<{name}>" not in code)
    lines = {name: f"#include <{name}>\n" for name in needed}
    stands_in = STAND_IN.search(code) or re.search(r"using\s+namespace\s+(at|c10|torch)\s*;", code)
    return lines | ({STAND_INS: f'#include "{STAND_INS}"\n'} if stands_in else {})


def prelude(texts: Iterable[str]) -> str:
    """The same for clang, as one header that it takes for a library's."""
    lines = implied_includes(texts)
    return _OPENING + "".join(stand_ins() if name == STAND_INS else line for name, line in lines.items())


def without_torch(flags: Iterable[str]) -> list[str]:
    return [flag for flag in flags if not (flag.startswith("-I") and Path(flag[2:], "torch").is_dir())]


def stand_ins() -> str:
    return Path(__file__).with_name("stand_ins.cuh").read_text()


def torch_headers() -> Path | None:
    """Found without importing PyTorch, which takes seconds."""
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).with_name("include") if spec and spec.origin else None
    return folder if folder and folder.is_dir() else None


def build_with_torch(
    files: Mapping[str, str], main: str, flags: tuple[str, ...], arch: str, headers: Path, *, is_inline: bool
) -> None:
    """Raises BuildError if the files are not valid with PyTorch's own headers."""
    folders = (headers, headers / "torch/csrc/api/include", sysconfig.get_paths()["include"])
    own = [f"-isystem={folder}" for folder in folders] + ["-DTORCH_EXTENSION_NAME=extension"]
    own += ["-DTORCH_API_INCLUDE_EXTENSION_H", "-std=c++20"]
    if not (headers / "c10/cuda/impl/cuda_cmake_macros.h").exists():  # a build of PyTorch for the CPU
        own += ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    check_syntax(files, f'{_PREAMBLE if is_inline else ""}#include "{main}"\n', arch, (*own, *flags))
