"""What a call needs of the device that it runs on."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch

from optiml.core.records import Card, Dim3
from optiml.languages.triton.host.kernels import Compiled


class Request(NamedTuple):
    """For one launch."""

    kernel: Compiled
    grid: Dim3
    arguments: list[bytes]
    numbers: dict[str, int]  # its integer arguments by name, with num_warps and num_stages
    tensors: dict[str, torch.Tensor]


class Backend(Protocol):
    card: Card
    device: torch.device  # where its tensors really are

    @property
    def taken(self) -> set[tuple[str, int]]:
        """The branches that the present call took."""

    @property
    def driver(self) -> ctypes.CDLL:
        """It has cuTensorMapEncodeTiled."""

    def serving(self) -> AbstractContextManager[object]:
        """Around each call."""

    def pausing(self) -> AbstractContextManager[object]:
        """Around loading and compiling, which are no part of the call's time."""

    def empty(self, like: torch.Tensor, name: str, poison: int) -> torch.Tensor: ...

    def zero(self, tensor: torch.Tensor) -> None: ...

    def copy(self, to: torch.Tensor, source: torch.Tensor) -> None: ...

    def operate(self, operation: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
        """One of PyTorch's. `name` is for the tensors that it makes."""

    def launch(self, request: Request) -> int:
        """CUDA's error code."""


def tensor_at(
    address: int, device: torch.device, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> torch.Tensor:
    """Over memory that it does not own."""
    nbytes = span_of(shape, strides) * dtype.itemsize
    storage = torch._C._construct_storage_from_data_pointer(address, device, nbytes)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """In elements."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple | dict):
        return [found for each in (value.values() if isinstance(value, dict) else value) for found in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []
