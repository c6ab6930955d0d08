"""Triton's compiler, as far as PTX. ptxas runs only for a GPU, and for the counts of registers."""

import functools
import hashlib
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from triton.backends.nvidia.compiler import get_ptxas, sm_arch_from_capability
from triton.backends.nvidia.driver import make_tensordesc_arg
from triton.runtime.errors import PTXASError

from optiml.core.records import KernelResources
from optiml.core.signature import numpy_dtype
from optiml.toolchain.build import read_resources
from optiml.toolchain.cache import cached_folder
from optiml.toolchain.native import BuildError, run_tool

_FLOATS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "f32": "float32", "fp64": "float64"}
_USUAL_REGISTERS = 32
_LIBRARY = "/include/triton"  # the emulator gives what happens in such a file to the user's line before it


@dataclass(frozen=True)
class Compiled:
    """One specialisation of a kernel."""

    metadata: Any  # Triton's
    ptx: str
    main: str  # the name of the user's file
    is_assembled: bool

    @property
    def name(self) -> str:
        return str(self.metadata.name)

    @property
    def block(self) -> tuple[int, int, int]:
        return 32 * self.metadata.num_warps, 1, 1

    @functools.cached_property
    def lines(self) -> frozenset[int]:
        """Those of the user's file that were compiled, though nothing may be left of some."""
        return frozenset(line for file, line in self.metadata.places if file == self.main)

    @functools.cached_property
    def symbol(self) -> str:
        """Mangled, so that specialisations differ and `source_name` gives the kernel's."""
        code = re.sub(r"(?m)^\s*(\.loc|\.file|\$L__(tmp|func))[^\n]*\n|//.*", "", self.ptx.split("\t.section")[0])
        return f"_Z{len(self.name)}{self.name}{hashlib.sha256(''.join(code.split()).encode()).hexdigest()[:10]}"

    @functools.cached_property
    def plain_ptx(self) -> str:
        """Such that several can be joined: under its symbol, and with the user's file as the first of two."""
        files = re.findall(r'\.file\s+(\d+)\s+"(?:\./)?([^"]*)"', self.ptx)
        own = {number for number, path in files if path == self.main}
        text = re.sub(r"(?m)^\s*\.file.*\n", "", self.ptx.split("\t.section")[0])
        text = re.sub(
            r"(\.loc\s+|inlined_at\s+)(\d+)", lambda found: found[1] + ("1" if found[2] in own else "2"), text
        )
        text = text.replace(f".entry {self.name}(", f".entry {self.symbol}(")
        return f'{text}\n\t.file 1 "{self.main}"\n\t.file 2 "{_LIBRARY}"\n'

    @functools.cached_property
    def assembled(self) -> Path:
        """A folder with the cubin that Triton would make, and what ptxas said."""
        capability, options = self.metadata.target.arch, self.metadata.ptx_options or ""
        ptxas = get_ptxas(capability)
        command = [ptxas.path, "-lineinfo", "-v", f"--gpu-name={sm_arch_from_capability(capability)}", *options.split()]
        command += [] if self.metadata.enable_fp_fusion else ["--fmad=false"]

        def make(folder: Path) -> None:
            (folder / "kernel.ptx").write_text(self.ptx)
            (folder / "log").write_text(run_tool([*command, "kernel.ptx", "-o", "cubin"], folder))
            (folder / "kernel.ptx").unlink()

        try:
            return cached_folder((self.ptx, command, ptxas.version), make)
        except BuildError as error:
            raise PTXASError(str(error)) from None

    @functools.cached_property
    def resources(self) -> KernelResources:
        if not self.is_assembled:
            return KernelResources(self.symbol, self.name, _USUAL_REGISTERS, 0, 0, 0)
        return replace(read_resources((self.assembled / "log").read_text())[0], symbol=self.symbol)


def require_modest(per_thread: int, most: int) -> None:
    if per_thread > most:
        raise ValueError(
            f"a block has {per_thread} elements for each thread, and more than {most} take too long to compile"
        )


def shorten(stages: dict[str, Any], warps: int, most_per_thread: int) -> None:
    """Note what the source came to, before any pass has run, and stop at PTX."""
    name, first = next(iter(stages.items()))

    def noting(module: Any, metadata: dict[str, Any]) -> Any:
        text = module.str()
        blocks = (math.prod(map(int, each.split("x"))) for each in set(re.findall(r"tensor<(\d+(?:x\d+)*)x", text)))
        metadata["per_thread"] = max(blocks, default=0) // (32 * warps)
        metadata["places"] = sorted({(file, int(line)) for file, line in re.findall(r'loc\("([^"]*)":(\d+)', text)})
        require_modest(metadata["per_thread"], most_per_thread)
        return first(module, metadata)

    stages[name], stages["cubin"] = noting, lambda ptx, _: ptx.encode()


def flattened(types: Any, values: Any, descriptors: Iterator[Any]) -> Iterator[bytes]:
    """The value of each parameter that the PTX has."""
    for kind, value in zip(types, values, strict=True):
        if isinstance(kind, tuple):
            yield from flattened(kind, value, descriptors)
        elif kind.startswith("tensordesc"):
            yield from (packed("", each) for each in make_tensordesc_arg(value, next(descriptors, None)))
        elif kind != "constexpr":
            yield packed(kind, value)


def packed(kind: str, value: Any) -> bytes:
    """An integer takes eight bytes, of which a narrower parameter has the first."""
    if isinstance(value, bytes):
        return value
    if kind in _FLOATS:
        return np.array(value).astype(numpy_dtype(_FLOATS[kind])).tobytes()
    number = value.data_ptr() if isinstance(value, torch.Tensor) or hasattr(value, "data_ptr") else int(value or 0)
    return struct.pack("Q", number % (1 << 64))
