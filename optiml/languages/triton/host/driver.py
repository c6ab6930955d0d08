"""Triton's driver for both devices, and its autotuner held to one configuration. Both defer to the running program."""

import ctypes
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from optiml.languages.triton.host import kernels
from optiml.languages.triton.host.backend import Backend, Request
from optiml.languages.triton.host.kernels import Compiled
from optiml.languages.triton.records import Config, Spec
from optiml.toolchain.cache import cache_root

_UNFIT = (OutOfResources, PTXASError, triton.compiler.errors.CompileTimeAssertionFailure)  # the autotuner skips these
_TENSOR_MAP_BYTES, _L2_PROMOTION = 128, 2


class Launching(Protocol):
    spec: Spec

    @property
    def backend(self) -> Backend: ...

    def launch(self, request: Request) -> None: ...


class Running(Launching, Protocol):
    """A version of the user's file, which is being tested."""

    def preferred(self, kernel: str, configs: list[Config]) -> list[int]:
        """Their indices, in the order in which to try them."""

    def chose(self, kernel: str, config: Config) -> None: ...

    def saved(self, context: Any, tensors: tuple[Any, ...]) -> None: ...


T = TypeVar("T", bound=Launching)


class Driver(Generic[T]):
    running: T

    def __init__(self) -> None:
        self.utils, self.launcher_cls = self, functools.partial(Launcher, self)
        self.loading: Launcher  # Triton makes a kernel's launcher, and then loads its code

    def get_current_target(self) -> GPUTarget:
        major, minor = self.running.backend.card.capability
        return GPUTarget("cuda", 10 * major + minor, 32)

    def get_current_device(self) -> int:
        return int(torch.cuda.current_device())

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", self.get_current_device())

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_device_properties(self, device: int) -> dict[str, int]:
        card = self.running.backend.card
        return {
            "max_shared_mem": card.shared_bytes_per_block,
            "max_num_regs": card.registers_per_sm,
            "multiprocessor_count": card.sm_count,
            "warpSize": 32,
            "sm_clock_rate": round(card.clock_ghz * 1e6),
            "mem_clock_rate": round(card.dram_gb_per_s * 1e6 / 1024),  # which with the next gives the bandwidth
            "mem_bus_width": 4096,
        }

    def load_binary(self, name: str, ptx: bytes, shared: int, device: int) -> tuple[object, object, int, int, int]:
        """A module, a function, its registers, its spills and the most threads that it may have."""
        spec = self.running.spec
        kernel = self.loading.kernel = Compiled(
            self.loading.metadata, ptx.decode(), spec.program.main or self.loading.file, spec.assembles
        )
        with self.running.backend.pausing():
            return kernel, kernel, kernel.resources.registers, kernel.resources.stack_bytes // 4, 1024

    def fill_tma_descriptor(
        self, address: int, swizzle: int, itemsize: int, kind: int, box: Any, shape: Any, strides: Any, padding: int
    ) -> bytes:
        def backwards(integer: Any, values: Any) -> Any:
            return (integer * 5)(*reversed(values))

        room = ctypes.create_string_buffer(2 * _TENSOR_MAP_BYTES)
        start = ctypes.addressof(room) + -ctypes.addressof(room) % _TENSOR_MAP_BYTES
        sizes = (
            backwards(ctypes.c_uint64, shape),
            backwards(ctypes.c_uint64, [itemsize * each for each in strides[:-1]]),
        )
        tiles = backwards(ctypes.c_uint32, box), backwards(ctypes.c_uint32, [1] * 5)
        head = ctypes.c_void_p(start), kind, len(shape), ctypes.c_void_p(address)
        encode = self.running.backend.driver.cuTensorMapEncodeTiled
        if error := encode(*head, *sizes, *tiles, 0, swizzle, _L2_PROMOTION, padding):
            raise RuntimeError(f"the tensor descriptor is not valid (CUDA error {error})")
        return ctypes.string_at(start, _TENSOR_MAP_BYTES)


class Launcher:
    kernel: Compiled

    def __init__(self, driver: Driver[Any], source: Any, metadata: Any) -> None:
        self.driver, self.signature, self.metadata = driver, source.signature, metadata
        self.file, driver.loading = source.fn.fn.__code__.co_filename, self

    def __call__(self, x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        values, metadata, running = rest[5:], self.metadata, self.driver.running  # after Triton's handles and hooks
        kernels.require_modest(metadata.per_thread, running.spec.most_per_thread)
        descriptors = iter(getattr(metadata, "tensordesc_meta", None) or ())
        arguments = list(kernels.flattened(self.signature.values(), values, descriptors))
        nbytes = x * y * z * metadata.num_ctas * metadata.global_scratch_size
        scratch = _allocation._allocator.get()(nbytes, metadata.global_scratch_align, stream) if nbytes else None
        arguments += [kernels.packed("*", each) for each in (scratch, None)]  # the second is for Triton's profiler
        given = dict(zip(self.signature, values, strict=True))
        numbers = {name: value for name, value in given.items() if type(value) is int}
        numbers |= {"num_warps": metadata.num_warps, "num_stages": metadata.num_stages}
        bases = {name: value if torch.is_tensor(value) else getattr(value, "base", 0) for name, value in given.items()}
        tensors = {name: value for name, value in bases.items() if torch.is_tensor(value)}
        if x * y * z > 0:
            running.launch(Request(self.kernel, (x * metadata.num_ctas, y, z), arguments, numbers, tensors))


def activated() -> Driver[Any]:
    driver, compile = Driver[Any](), triton.compiler.compile

    def compiling(*args: Any, **kwargs: Any) -> Any:
        with driver.running.backend.pausing():
            return compile(*args, **kwargs)

    def shortening(backend: Any, stages: dict[str, Any], options: Any, *_: Any) -> None:
        kernels.shorten(stages, options.num_warps, driver.running.spec.most_per_thread)

    triton.runtime.driver.set_active(driver)
    triton.compiler.compile, triton.knobs.runtime.add_stages_inspection_hook = compiling, shortening
    return driver


@functools.cache
def installed() -> Driver[Running]:
    """For a worker, in which several versions of a file are tested."""
    driver, initialise, save = activated(), Autotuner.__init__, torch.autograd.function.FunctionCtx.save_for_backward

    def initialising(tuner: Autotuner, *args: Any, **kwargs: Any) -> None:
        initialise(tuner, *args, **kwargs)
        tuner.run = functools.partial(_run_one_configuration, driver, tuner, tuner.run)

    def saving(context: Any, *tensors: Any) -> None:
        driver.running.saved(context, tensors)
        save(context, *tensors)

    sys.dont_write_bytecode = True  # the user's folders are theirs
    triton.knobs.cache.dir, Autotuner.__init__ = str(cache_root()), initialising
    torch.autograd.function.FunctionCtx.save_for_backward = saving
    # An operator's name is one to a process, in which the original and its candidates must stay apart.
    torch.library.custom_op = torch.library.triton_op = _plain_operator
    torch.library.wrap_triton = lambda kernel: kernel
    triton.runtime.cache.triton_key()  # which reads all of the compiler
    return driver


def _run_one_configuration(
    driver: Driver[Running], tuner: Autotuner, run: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    every, name = tuner.configs, tuner.base_fn.__name__
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = list(tuner.prune_configs(kwargs)) if len(every) > 1 else every
    described = [{name: _plain(value) for name, value in each.all_kwargs().items()} for each in configs]
    *others, last = driver.running.preferred(name, described)
    for index in (*others, last):
        try:
            tuner.configs = [configs[index]]
            driver.running.chose(name, described[index])
            if driver.running.spec.tunes and len(configs) > 1:
                _try_out(tuner, args, kwargs)
            return run(*args, **kwargs)
        except _UNFIT:
            if index == last:
                raise
        finally:
            tuner.configs = every


def _try_out(tuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """As the autotuner does on its first call, which harms a kernel that updates its arguments."""
    tuner.do_bench = lambda call, quantiles: call()
    tuner._bench(*args, config=tuner.configs[0], **kwargs)
    tuner.pre_hook({**tuner.nargs, **kwargs}, reset_only=True)


def _plain(value: Any) -> int | float | str | None:
    return value if value is None or isinstance(value, int | float | str) else str(value)


class _Operator:
    """Stands in for one of `torch.library`: it is its function, and ignores whatever is registered with it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__signature__ = function, inspect.signature(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name.startswith("register"):
            raise AttributeError(name)
        return lambda function=None, *_, **__: function if callable(function) else lambda each: each


def _plain_operator(name: str, function: Callable[..., Any] | None = None, **_: Any) -> Any:
    return _Operator(function) if function else _Operator
