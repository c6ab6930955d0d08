"""The native libraries that are loaded into a user's processes, built on first use."""

import hashlib
import site
from pathlib import Path

from optiml import emulator
from optiml.core.errors import UnsupportedError
from optiml.toolchain.find import toolchain
from optiml.toolchain.native import host_binary

_CUPTI = "libcupti.so.[0-9][0-9]"
_HERE = Path(__file__).parent
_RUNTIME = Path(emulator.__file__).with_name("runtime.cpp")


def overlay_library(*, with_fixed_seeds: bool) -> Path:
    seeds = ["-DOPTIML_FIXED_SEEDS"] if with_fixed_seeds else []
    return host_binary(_HERE / "overlay.cpp", "-fno-exceptions", "-U_FORTIFY_SOURCE", "-Wl,--as-needed", *seeds)


def stand_in_library() -> Path:
    return host_binary(_HERE / "stand_in.cpp", *_including(_HERE / "channel.h", _RUNTIME))


def cupti_library() -> Path:
    toolkit = toolchain().include.resolve().parent
    roots = [toolkit, toolkit / "extras/CUPTI", toolkit.parent.parent / "extras/CUPTI"]
    roots += [root for packages in site.getsitepackages() for root in sorted(Path(packages).glob("nvidia/cu*"))]
    for root in (root for root in roots if (root / "include/cupti.h").exists()):
        for library in sorted([*root.glob(f"lib*/{_CUPTI}"), *root.glob(f"lib/*-linux-gnu/{_CUPTI}")]):
            # The library comes before the source on the command line, where a linker might drop it as unused.
            linking = "-Wl,--no-as-needed", str(library), f"-Wl,-rpath,{library.parent}"
            return host_binary(_HERE / "cupti.cpp", f"-I{root}/include", *linking, *_including(_HERE / "channel.h"))
    raise UnsupportedError(
        "Watching an application on a GPU needs CUPTI, which this CUDA toolkit lacks. "
        "Install its cuda-cupti package, or run `pip install 'optiml-cuda[nvcc]'`."
    )


def _including(*files: Path) -> list[str]:
    """The cache of builds knows a source by its own text and its options, so these carry a digest of the files."""
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    return [*(f"-I{file.parent}" for file in files), f"-DOPTIML_INCLUDED={digest}"]
