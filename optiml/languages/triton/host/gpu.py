"""A call on a real GPU. All its work goes to the default stream, which is PyTorch's."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from optiml.core.errors import UnsupportedError
from optiml.core.records import Card
from optiml.languages.triton.host.backend import Request
from optiml.languages.triton.records import IMPORT_SECONDS
from optiml.workers.worker_state import allowing

_USUAL_SHARED_BYTES = 48 << 10
_PREFER_SHARED, _MOST_DYNAMIC_SHARED = 1, 8  # of CUfunc_cache and CUfunction_attribute


class Gpu:
    def __init__(self, card: Card, ordinal: int) -> None:
        self.card, self.device, self.driver = card, torch.device("cuda", ordinal), _opened(ordinal)
        self.taken: set[tuple[str, int]] = set()

    def serving(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def pausing(self) -> contextlib.AbstractContextManager[object]:
        return allowing(IMPORT_SECONDS)

    def empty(self, like: torch.Tensor, name: str, poison: int) -> torch.Tensor:
        tensor = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=self.device)
        if poison >= 0:
            tensor.untyped_storage().fill_(poison)
        return tensor

    def zero(self, tensor: torch.Tensor) -> None:
        tensor.zero_()

    def copy(self, to: torch.Tensor, source: torch.Tensor) -> None:
        to.copy_(source)
        torch.cuda.synchronize()

    def operate(self, operation: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
        return operation(*args, **kwargs)

    def launch(self, request: Request) -> int:
        kernel, grid, arguments, _, tensors = request
        if on_host := next((name for name, each in tensors.items() if not each.is_cuda), None):
            raise ValueError(f"`{on_host}` is not on the GPU")
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        function = _function(str(kernel.assembled), kernel.name, kernel.metadata.shared, self.device.index)
        shape = function, *grid, *kernel.block, kernel.metadata.shared, None, pointers
        if kernel.metadata.launch_cooperative_grid:
            return int(self.driver.cuLaunchCooperativeKernel(*shape))
        return int(self.driver.cuLaunchKernel(*shape, None))


@functools.cache
def _opened(ordinal: int) -> ctypes.CDLL:
    if not torch.cuda.is_available():
        raise UnsupportedError("this PyTorch cannot use the GPU. Install its CUDA build, or pass device='cpu'")
    with allowing(IMPORT_SECONDS):
        torch.cuda.set_device(ordinal)
        torch.zeros(1, device="cuda")
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _function(folder: str, name: str, shared_bytes: int, ordinal: int) -> ctypes.c_void_p:
    """Set up as Triton does it."""
    driver, module, function = _opened(ordinal), ctypes.c_void_p(), ctypes.c_void_p()
    error = driver.cuModuleLoad(ctypes.byref(module), f"{folder}/cubin".encode())
    error = error or driver.cuModuleGetFunction(ctypes.byref(function), module, name.encode())
    if shared_bytes > _USUAL_SHARED_BYTES:
        error = error or driver.cuFuncSetCacheConfig(function, _PREFER_SHARED)
        error = error or driver.cuFuncSetAttribute(function, _MOST_DYNAMIC_SHARED, shared_bytes)
    if error:
        raise RuntimeError(f"`{name}` cannot be loaded (CUDA error {error})")
    return function
