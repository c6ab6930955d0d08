"""Calling a program on tensors, in this process: on the current stream of their GPU, or on the emulator."""

import ctypes
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from optiml.core.records import Card, Program
from optiml.core.signature import Signature
from optiml.core.workload import Argument, Pointer, Workload
from optiml.device.buffers import Arguments
from optiml.device.calls import wrapping
from optiml.toolchain.build import Build, build, link
from optiml.toolchain.find import toolchain
from optiml.toolchain.libraries import library_options

Call = Callable[[Mapping[str, Any]], None]
_REDIRECTION = Path(__file__).with_name("current_stream.cpp")
_EXPORTS = Path(__file__).parents[2] / "device" / "exports.map"
# Calls that give the device work on a stream which current_stream.cpp does not choose.
_ELSEWHERE = re.compile(
    r"cudaMem(cpy|set|Prefetch)\w*|cudaGraphLaunch|cudaStreamCreate\w*|cu(blas|rand|fft|sparse|solver|[A-Z])\w*"
)
_emulating = threading.Lock()


def on_gpu(torch: Any, program: Program, signature: Signature, device: Any) -> Call:
    capability = torch.cuda.get_device_capability(device)
    built = build(program, "{}{}".format(*capability) + ("a" if capability >= (9, 0) else ""))
    options = wrapping(_REDIRECTION, _EXPORTS)
    wrapped = re.findall(r"--wrap=(\w+)", " ".join(options))
    run = ctypes.CDLL(str(link(built, toolchain().cudart, *options, *library_options(built)))).optiml_call_on
    run.argtypes, run.restype = (ctypes.c_void_p, ctypes.c_void_p), ctypes.c_char_p
    is_fenced = any(
        kind == "U" and _ELSEWHERE.fullmatch(name) and name not in wrapped for name, kind in built.symbols.items()
    )

    def call(values: Mapping[str, Any]) -> None:
        with torch.cuda.device(device):
            current = torch.cuda.current_stream()
            stream = torch.cuda.default_stream() if is_fenced else current
            if stream != current:
                stream.wait_stream(current)
            arguments = _arguments(signature, values, stream.cuda_stream)
            error = run(arguments.pointers, stream.cuda_stream)
            if stream != current:
                current.wait_stream(stream)
        if error:
            raise RuntimeError(f"`{program.entry}` failed: {error.decode()}")

    return call


def on_emulator(built: Build, signature: Signature, card: Card) -> Call:
    from optiml.emulator import Machine, Region, runtime_library

    machine = Machine(card)
    with _emulating:
        module = machine.load(
            link(built, runtime_library(), f"-Wl,--version-script={_EXPORTS}"), built.ptx, built.resources
        )

    def call(values: Mapping[str, Any]) -> None:
        storages = {
            value.untyped_storage().data_ptr(): (name, value)
            for name, value in values.items()
            if hasattr(value, "data_ptr")
        }
        regions = [Region(name, at, value.untyped_storage().nbytes()) for at, (name, value) in storages.items() if at]
        arguments = _arguments(signature, values, 0)
        with _emulating:
            done = machine.run(module, lambda: module.library.optiml_call(arguments.pointers), regions, races=False)
        if problem := done.unsupported or (done.fault and done.fault.message):
            raise RuntimeError(
                f"These tensors are on the CPU, where the kernel is emulated, and that failed: {problem}"
            )

    return call


def _arguments(signature: Signature, values: Mapping[str, Any], stream: int) -> Arguments:
    addresses = {name: value.data_ptr() for name, value in values.items() if hasattr(value, "data_ptr")}
    arguments: dict[str, Argument] = {
        name: Pointer(name) if name in addresses else tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
    }
    return Arguments(signature, Workload((), arguments), addresses, stream)
