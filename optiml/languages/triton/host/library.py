"""One version of the user's file, behind the `optiml_call` of a built library."""

import contextlib
import ctypes
import time
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from optiml.core.formulas import evaluate
from optiml.core.records import Call, Calls, Dim3, Launch
from optiml.core.signature import dtype_name
from optiml.core.workload import Number
from optiml.device.python_build import RAISED, PythonLibrary
from optiml.languages.triton.host import driver, loading
from optiml.languages.triton.host.backend import Backend, Request, tensor_at
from optiml.languages.triton.host.kernels import Compiled
from optiml.languages.triton.host.memory import Memory
from optiml.languages.triton.interface import Interface, Scalars, Tensor, Value, named
from optiml.languages.triton.records import Config, Launched, Rehearsal, Returned, Spec
from optiml.languages.triton.script import read

_FALLBACKS = 3  # configurations to try once one is chosen; at a size that the kernel refuses, all would fail
_PLAIN = (bool, int, float, str, torch.dtype, type(None))


class Library(PythonLibrary):
    latest: "Library"  # the one that was called last

    def __init__(self, spec: Spec, backend: Backend) -> None:
        super().__init__()
        self.spec, self.backend, self.rehearsal = spec, backend, Rehearsal({})
        self.launched: list[tuple[Compiled, int, Dim3, dict[str, int]]] = []
        program, variant = spec.program, repr((spec.assembles, spec.known, [each.chosen for each in spec.timed]))
        self._loaded = loading.loaded(program.source, program.main, program.entry, spec.root, variant)
        self._calls: list[Call | Launch] = []
        self._saved: list[tuple[Any, tuple[Any, ...]]] = []
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._sizes: set[str] = set()

    def call(self, arguments: "ctypes._Pointer[ctypes.c_void_p]") -> None:
        Library.latest = driver.installed().running = self
        start, (addresses, scalars) = time.perf_counter(), self._unpacked(arguments)
        self.rehearsal, self.launched, self._saved, self._copies = Rehearsal(scalars), [], [], []
        self.is_warm = repr(scalars) in self._sizes
        self._sizes.add(repr(scalars))
        self._loaded.taken.clear()
        try:
            self._loaded.context.run(self._call, addresses)
        except BaseException as error:  # ctypes would print it and carry on
            self.rehearsal.raised = loading.explained(error, self.spec.program)
            self._calls.append(Call(RAISED, self.rehearsal.raised, 0, 0, 0))
        self.host_ms = 1000 * (time.perf_counter() - start)

    def take_calls(self) -> Calls:
        with contextlib.suppress(RuntimeError):  # a kernel has faulted, which the device reports
            self._deliver()
        calls, self._calls = tuple(self._calls), []
        return calls

    def close(self) -> None:
        self._saved, self._copies = [], []

    def rehearsed(self) -> Rehearsal:
        """The last call."""
        self.rehearsal.launches = [
            Launched(k.name, line, grid, numbers, k.lines, k.metadata.per_thread, k.resources, k.plain_ptx)
            for k, line, grid, numbers in self.launched
        ]
        return self.rehearsal

    # What the driver asks

    def launch(self, request: Request) -> None:
        kernel, grid, _, numbers, _ = request
        self.launched.append((kernel, loading.line_in(self.spec.program.main), grid, numbers))
        error = self.backend.launch(request)
        self._calls.append(Launch(kernel.name, 0, error, kernel.metadata.shared, grid, kernel.block))

    def preferred(self, kernel: str, configs: list[Config]) -> list[int]:
        self.rehearsal.offered[kernel] = list({repr(each): each for each in configs}.values())
        chosen, known = self._timed.chosen.get(kernel), self.spec.known.get(kernel, configs)
        order = sorted(range(len(configs)), key=lambda at: (configs[at] in known, configs[at] != chosen))
        return order[:_FALLBACKS] if chosen else order

    def chose(self, kernel: str, config: Config) -> None:
        self.rehearsal.chosen[kernel] = config

    def saved(self, context: Any, tensors: tuple[Any, ...]) -> None:
        self._saved.append((context, tensors))

    # One call

    @property
    def _timed(self) -> Rehearsal:
        same = (each for each in self.spec.timed if each.scalars == self.rehearsal.scalars)
        return next(same, self.spec.timed[0] if self.spec.timed else Rehearsal({}))

    def _unpacked(self, arguments: Any) -> tuple[dict[str, int], dict[str, Number]]:
        interface = self.spec.interface
        types = {each.name: "uint64" for each in interface.tensors} | interface.scalars
        values = {
            name: np.frombuffer(ctypes.string_at(arguments[at], np.dtype(dtype).itemsize), dtype).item()
            for at, (name, dtype) in enumerate(types.items())
        }
        return {each.name: values[each.name] for each in interface.tensors}, {n: values[n] for n in interface.scalars}

    def _call(self, addresses: dict[str, int]) -> None:
        interface, main = self.spec.interface, self.spec.program.main
        inputs, outputs = (
            {t.name: self._tensor(t, addresses[t.name]) for t in side} for side in (interface.inputs, interface.outputs)
        )
        if any(not addresses[name] or list(addresses.values()).count(addresses[name]) > 1 for name in outputs):
            raise ValueError("what it returns is a new tensor")  # so there is no such call to test
        places = {each.allocation: outputs[each.name] for each in self._timed.returned if each.name in outputs}
        memory = Memory(self.backend, main, places, self.poison.value, self._note)
        with self.backend.serving():
            try:
                with self.backend.pausing():
                    entry = self._loaded.entry()
                seeded = _random_state(seed=zlib.crc32(repr(sorted(self.rehearsal.scalars.items())).encode()))
                with torch.no_grad(), memory:
                    results = dict(self._results(entry, inputs))
                if (state := _random_state()) != seeded:  # or its next call would draw the same numbers
                    results["random_state"] = state
            finally:
                branches = read(self.spec.program.source).branches
                self.backend.taken.update(self.spec.key_of(branches[at]) for at in self._loaded.taken)
            self.rehearsal.returned = list(_described(results, inputs, memory.allocations))
            self._copies = [_checked(name, results.get(name), output) for name, output in outputs.items()]
            if self.backend.device.type == "cpu":
                self._deliver()

    def _tensor(self, tensor: Tensor, address: int) -> Any:
        shape, strides = tensor.at(self.rehearsal.scalars)
        return (
            tensor_at(address, self.backend.device, getattr(torch, tensor.dtype), shape, strides) if address else None
        )

    def _results(self, entry: Any, inputs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        arguments = arguments_for(self.spec.interface, inputs, self.rehearsal.scalars)
        method = self.spec.program.entry.partition(".")[2]
        results, context, parameters = loading.forward(entry, arguments) if method else (entry(**arguments), None, [])
        leaves = dict(named("result", results))
        yield from leaves.items()
        if method == "backward":
            gradients = [inputs.get(f"grad_{name}", _blank_like(value)) for name, value in leaves.items()]
            found = entry.backward(context, *gradients)
            names = (f"grad_{name}" for name in parameters)
            yield from zip(names, found if isinstance(found, tuple) else [found], strict=False)
            return
        # A backward pass that is not run here counts on these.
        yield from named("saved", [each for _, tensors in self._saved for each in tensors])
        for each in dict.fromkeys(filter(None, [context, *(each for each, _ in self._saved)])):
            yield from ((f"ctx_{name}", value) for name, value in vars(each).items() if not isinstance(value, tuple))

    def _note(self, operation: str, nbytes: int) -> None:
        self.rehearsal.operations[operation] = self.rehearsal.operations.get(operation, 0) + nbytes
        is_read = operation == "_local_scalar_dense"  # `item()`
        self._calls.append(Call("sync_stream" if is_read else "copy", operation, 0, 0, nbytes))

    def _deliver(self) -> None:
        """Each result that is not in its buffer yet. It may lie in another's."""
        starts = {output.data_ptr() for output, _ in self._copies}
        stray = [
            (to, each) for to, each in self._copies if each.data_ptr() != to.data_ptr() or not each.is_contiguous()
        ]
        self._copies, clone = [], torch.ops.aten.clone.default
        is_ready = [each.is_contiguous() and each.untyped_storage().data_ptr() not in starts for _, each in stray]
        sources = [
            each if ready else self.backend.operate(clone, [each], {"memory_format": torch.contiguous_format}, "a copy")
            for (_, each), ready in zip(stray, is_ready, strict=True)
        ]
        for (to, _), source in zip(stray, sources, strict=True):
            self.backend.copy(to, source)


def arguments_for(interface: Interface, tensors: dict[str, Any], scalars: Scalars) -> dict[str, Any]:
    def made(value: Value) -> Any:
        if value.tensor or value.scalar:
            return tensors[value.tensor] if value.tensor else evaluate(value.scalar, scalars)
        if value.items is not None:
            return tuple(map(made, value.items))
        is_dtype = isinstance(value.constant, str) and value.constant.startswith("torch.")
        return getattr(torch, str(value.constant).removeprefix("torch.")) if is_dtype else value.constant

    return {name: made(value) for name, value in interface.arguments.items()}


def _random_state(seed: int | None = None) -> int:
    """A digest of PyTorch's generators. Versions that draw from them can be compared only from one seed."""
    generators = torch.default_generator, torch.cuda.default_generators[torch.cuda.current_device()]
    for each in generators if seed is not None else ():
        each.manual_seed(seed)
    return zlib.crc32(b"".join(each.get_state().numpy().tobytes() for each in generators))


def _blank_like(value: Any) -> Any:
    return torch.empty_like(value) if torch.is_tensor(value) and value.is_floating_point() else None


def _checked(name: str, result: Any, output: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    found, wanted = (f"{dtype_name(x)}{list(x.shape)}" if torch.is_tensor(x) else repr(x) for x in (result, output))
    if found != wanted:
        raise ValueError(f"`{name}` is {found}, and must be {wanted}")
    return output, result.detach()


def _described(results: dict[str, Any], inputs: dict[str, Any], allocations: dict[int, str]) -> Iterator[Returned]:
    owners = {each.untyped_storage().data_ptr(): name for name, each in inputs.items() if each is not None}
    for name, value in results.items():
        if not torch.is_tensor(value):
            yield Returned(name, repr(value) if isinstance(value, _PLAIN) else type(value).__name__)
        elif owner := value.numel() and owners.get(start := value.untyped_storage().data_ptr()):
            view = f"{list(value.shape)} with strides {list(value.stride())} from byte {value.data_ptr() - start}"
            yield Returned(name, f"a view of `{owner}`, {view}")
        else:
            is_whole = value.is_contiguous() and value.nbytes == value.untyped_storage().nbytes()
            owners |= {value.data_ptr(): name} if is_whole else {}
            allocation = allocations.get(value.data_ptr(), "") if is_whole else ""
            yield Returned(name, dtype_name(value), tuple(value.shape), allocation)
