"""Seeing each of PyTorch's operations in a call, and giving the tensors that it allocates their memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from optiml.languages.triton.host.backend import Backend, tensor_at, tensors_in
from optiml.languages.triton.host.loading import line_in

_EMPTY = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_ZEROS = {"zeros": "empty", "zeros_like": "empty_like", "new_zeros": "new_empty"}
_VIEWS = ("_unsafe_view", "lift_fresh", "is_same_size")  # which their schemas do not say
_ALIGNMENT = 256  # that a new tensor has


class Memory(TorchDispatchMode):
    """A tensor that is going to be returned is placed in its output's buffer, where the checker watches it."""

    def __init__(
        self,
        backend: Backend,
        main: str,
        places: Mapping[str, torch.Tensor],
        poison: int,
        note: Callable[[str, int], None],
    ) -> None:
        super().__init__()
        self._backend, self._main, self._places, self._poison, self._note = backend, main, places, poison, note
        self._counts = Counter[int]()
        self.allocations: dict[int, str] = {}  # by address: the line, and the count of those before it there

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if func.is_view or name in _VIEWS or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        line, inputs = line_in(self._main), tensors_in([args, kwargs])
        words = f"the tensor made at line {line}"
        device = kwargs.get("device") or (inputs[0].device if inputs else torch.device("cpu"))
        if (name in _EMPTY or name in _ZEROS) and device.type == self._backend.device.type:
            empty = getattr(torch.ops.aten, _ZEROS.get(name, name))
            tensor = self._allocate(empty(*args, **kwargs | {"device": "meta", "pin_memory": None}), line, words)
            if name in _ZEROS:
                self._backend.zero(tensor)
                self._note("zero_", tensor.nbytes)
            return tensor
        result = self._backend.operate(func, args, kwargs, words)
        made = [each for each in tensors_in(result) if all(each is not other for other in inputs)]
        self._note(name, sum(each.nbytes for each in (*inputs, *made)))
        return result

    def _allocate(self, like: torch.Tensor, line: int, words: str) -> torch.Tensor:
        key, self._counts[line] = f"{line}:{self._counts[line]}", self._counts[line] + 1
        place = self._places.get(key)
        fits = place is not None and like.is_contiguous() and (place.nbytes, place.dtype) == (like.nbytes, like.dtype)
        if place is not None and fits and place.data_ptr() % _ALIGNMENT == 0:
            tensor = tensor_at(place.data_ptr(), self._backend.device, like.dtype, like.shape, like.stride())
        else:
            tensor = self._backend.empty(like, words, self._poison)
        self.allocations[tensor.data_ptr()] = key
        return tensor
