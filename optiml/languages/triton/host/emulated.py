"""A call on the emulator. PyTorch's own operations run on the CPU, on the same memory."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from optiml.core.errors import UnsupportedError
from optiml.core.records import Card
from optiml.core.signature import Element
from optiml.core.workload import Allocation, Generated
from optiml.device.tiled_buffers import TiledBuffer
from optiml.emulator import Module, runtime_library
from optiml.emulator.memory import Buffer
from optiml.emulator.results import CannotRunError
from optiml.emulator.runtime import Runtime
from optiml.languages.triton.host import absent_gpu
from optiml.languages.triton.host.backend import Request, span_of, tensor_at, tensors_in
from optiml.languages.triton.host.kernels import Compiled
from optiml.languages.triton.host.library import Library
from optiml.languages.triton.records import IMPORT_SECONDS, Spec
from optiml.languages.triton.script import is_kernel, read
from optiml.workers.resident import emulator
from optiml.workers.worker_state import allowing

_SKETCHED_ELEMENTS = 1 << 20  # where only a few blocks run, an operation on more than these only gives its shapes
_DEVICE_TO_DEVICE = 3


class EmulatedModule(Module):
    """Each kernel is a module of its own, so this one is empty."""

    def __init__(self, spec: Spec, card: Card) -> None:
        super().__init__("")
        self.library: Any = Library(spec, Emulated(spec, card))

    def close(self) -> None:
        self.library.close()
        self.allocations.clear()


class Emulated:
    device = torch.device("cpu")
    _runtime: Runtime

    def __init__(self, spec: Spec, card: Card) -> None:
        self.card, self._spec = card, spec
        self._timed = {launch.resources.symbol: launch.resources for each in spec.timed for launch in each.launches}
        self._kept: list[Any] = []  # so that no address is used twice in a call
        absent_gpu.pretend(card)

    @property
    def driver(self) -> ctypes.CDLL:
        return ctypes.CDLL(str(runtime_library()))

    @property
    def taken(self) -> set[tuple[str, int]]:
        return self._runtime.run.taken

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        assert Runtime.current is not None
        self._runtime, run = Runtime.current, Runtime.current.run
        try:
            with self._runtime.fence.lowered(), np.errstate(all="ignore"), absent_gpu.OnCuda():
                yield
        finally:
            # Nearly every size has a specialisation of its own, whose blocks would all count as new code.
            run.covered = {each for each in run.covered if each[0].function.name in self._timed}
            run.chosen = {each for each in run.chosen if each[0].function.name in self._timed}
            self._runtime.module.allocations.clear()
            self._kept.clear()

    def pausing(self) -> contextlib.AbstractContextManager[object]:
        return allowing(IMPORT_SECONDS)

    def empty(self, like: torch.Tensor, name: str, poison: int = 0) -> torch.Tensor:
        address, nbytes = ctypes.c_uint64(), span_of(like.shape, like.stride()) * like.element_size()
        if self._runtime.tracing:  # whose last programs would stray far, into some other buffer
            zeros = Allocation(name, Element.of("uint8"), nbytes, Generated("normal", limit=1))
            self._kept.append(buffer := TiledBuffer(emulator(self.card).arrays, zeros))
            self._runtime.run.memory.add(Buffer(name, "global", buffer.address, nbytes))
            return tensor_at(buffer.address, self.device, like.dtype, like.shape, like.stride())
        with self._device_work():
            self._runtime.on_allocate(ctypes.addressof(address), nbytes, False)
        if not address.value:
            raise MemoryError(f"{name} takes {nbytes} bytes")
        self._runtime.module.allocations[address.value].name = name
        return tensor_at(address.value, self.device, like.dtype, like.shape, like.stride())

    def zero(self, tensor: torch.Tensor) -> None:
        with self._device_work():
            self._runtime.on_fill(tensor.data_ptr(), tensor.nbytes, 0, tensor.nbytes, 1)

    def copy(self, to: torch.Tensor, source: torch.Tensor) -> None:
        self._adopt(source, "a result")
        with self._device_work():
            self._runtime.on_copy(
                to.data_ptr(), to.nbytes, source.data_ptr(), to.nbytes, to.nbytes, 1, _DEVICE_TO_DEVICE
            )

    def operate(self, operation: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
        runtime, run, inputs = self._runtime, self._runtime.run, tensors_in([args, kwargs])
        sizes = [each.numel() for each in inputs] or [np.prod(args[0]) if isinstance(args[0], list) else 0]
        is_sketched = (runtime.tracing or run.sampled) and max(sizes) > _SKETCHED_ELEMENTS
        result = self._sketched(operation, args, kwargs, name) if is_sketched else operation(*args, **kwargs)
        with self._device_work():
            run.start_work()
            for kind, tensors in (("read", inputs), ("write", tensors_in(result))):
                for each in (each for each in tensors if each.numel()):
                    self._adopt(each, name)
                    runtime.touch(kind, each.data_ptr(), span_of(each.shape, each.stride()) * each.element_size())
            run.finish_work(str(operation), partial=is_sketched)
            run.completeness.settled &= not is_sketched
        return result

    def launch(self, request: Request) -> int:
        kernel, grid, arguments, _, tensors = request
        runtime, error, own = self._runtime, 0, self._runtime.module
        for name, each in tensors.items():
            self._adopt(each, name)
        with self._device_work():
            module = _module_of(kernel.plain_ptx)
            module.learn((self._timed.get(kernel.symbol, kernel.resources),))
            code = module.kernels[kernel.symbol]
            code.dynamic_limit = kernel.metadata.shared
            for each in (each for each in module.variables.values() if each not in runtime.run.memory.buffers):
                runtime.run.memory.add(each)
            arguments = [data[: each.nbytes] for data, each in zip(arguments, code.function.parameters, strict=True)]
            if not runtime.stopped:
                runtime.cooperative = kernel.metadata.launch_cooperative_grid
                runtime.overlapping, runtime.cluster = kernel.metadata.launch_pdl, (kernel.metadata.num_ctas, 1, 1)
                runtime.module = module
                error = runtime.launch(code, grid, kernel.block, kernel.metadata.shared, arguments)
        runtime.module = own
        self._note_branches(kernel)
        return error

    @contextlib.contextmanager
    def _device_work(self) -> Iterator[None]:
        """What ends a run is kept for its verdict. The host code goes on, as it would beside a GPU."""
        try:
            yield
        except UnsupportedError as error:
            self._runtime.stopped = self._runtime.stopped or CannotRunError(str(error))
        except Exception as error:
            self._runtime.stopped = self._runtime.stopped or error

    def _adopt(self, tensor: torch.Tensor, name: str) -> None:
        """Memory that PyTorch allocated becomes the device's."""
        storage, memory = tensor.untyped_storage(), self._runtime.run.memory
        if storage.nbytes() and memory.find(storage.data_ptr()) is None:
            memory.add(Buffer(name, "global", storage.data_ptr(), storage.nbytes()))
            self._kept.append(storage)

    def _sketched(self, operation: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
        real = {}

        def on_meta(tensor: torch.Tensor) -> torch.Tensor:
            shape = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
            real[id(shape)] = tensor
            return shape

        args, kwargs = tree_map_only(torch.Tensor, on_meta, (args, kwargs))
        with self.pausing():  # the first imports much of PyTorch
            shapes = operation(*args, **kwargs | ({"device": torch.device("meta")} if "device" in kwargs else {}))
        return tree_map_only(torch.Tensor, lambda x: real[id(x)] if id(x) in real else self.empty(x, name), shapes)

    def _note_branches(self, kernel: Compiled) -> None:
        """One that was compiled is taken, unless it has instructions of its own and none of them ran."""
        ran = [(graph, block) for graph, block in self._runtime.run.covered if graph.function.name == kernel.symbol]
        reached = {each.site.line for _, block in ran for each in block.code}
        missed = {each.site.line for graph, _ in ran[:1] for each in graph.function.body.instructions} - reached
        for branch in (each for each in read(self._spec.program.source).branches if is_kernel(each.owner)):
            is_whole = branch.body is branch.owner.body
            is_skipped = missed.intersection(branch.span) and not reached.intersection(branch.span)
            if kernel.lines.intersection(branch.span) and (is_whole or not is_skipped):
                self.taken.add(self._spec.key_of(branch))


@functools.lru_cache(64)
def _module_of(ptx: str) -> Module:
    return Module(ptx)
