"""Letting code that was written for a GPU believe in one, while its tensors are the CPU's."""

import contextlib
import functools
import types
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from optiml.core.records import Card

_CUDA, _CPU = torch.device("cuda", 0), torch.device("cpu")
_ANSWERS = {
    torch.Tensor.device.__get__: _CUDA,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
    torch.Tensor.get_device: 0,
}


class OnCuda(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ANSWERS:
            return _ANSWERS[func]
        if func is torch.Tensor.cuda:
            return args[0]
        args = [_CPU if _is_cuda(each) else each for each in args] if func is torch.Tensor.to else args
        kwargs = {name: _CPU if name == "device" and _is_cuda(each) else each for name, each in (kwargs or {}).items()}
        return func(*args, **kwargs)


def _is_cuda(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str | torch.device) and str(value).startswith("cuda"))


class _Device(contextlib.nullcontext[None]):
    """For `with torch.cuda.device(...)`."""


class _Philox:
    """The card's generator, as far as kernels that draw numbers ask it for a seed and an offset."""

    def __init__(self) -> None:
        self._state = [0, 0]

    def manual_seed(self, seed: int) -> None:
        self._state = [seed, 0]

    def initial_seed(self) -> int:
        return self._state[0]

    def get_offset(self) -> int:
        return self._state[1]

    def set_offset(self, offset: int) -> None:
        self._state[1] = offset

    def get_state(self) -> torch.Tensor:
        return torch.tensor(self._state).view(torch.uint8)

    def set_state(self, state: torch.Tensor) -> None:
        self._state = state.view(torch.int64).tolist()


@functools.cache
def pretend(card: Card) -> None:
    """From now on, `torch.cuda` speaks of this card."""
    properties = types.SimpleNamespace(
        name=card.name,
        major=card.capability[0],
        minor=card.capability[1],
        multi_processor_count=card.sm_count,
        total_memory=card.memory_bytes,
        L2_cache_size=card.l2_bytes,
        max_threads_per_multi_processor=card.threads_per_sm,
        regs_per_multiprocessor=card.registers_per_sm,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=card.shared_bytes_per_block,
        shared_memory_per_multiprocessor=card.shared_bytes_per_sm,
        warp_size=32,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": card.capability >= (8, 0),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "current_stream": types.SimpleNamespace(cuda_stream=0, synchronize=lambda: None),
        "get_device_properties": properties,
        "get_device_capability": card.capability,
        "get_device_name": card.name,
        "set_device": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.device, torch.cuda.default_generators = _Device, (_Philox(),)
