"""A workload laid out in a device's memory."""

import ctypes
from collections.abc import Hashable, Mapping

import numpy as np

from optiml.core.signature import Element, Parameter, Signature, numpy_dtype
from optiml.core.workload import Allocation, Argument, Pointer, Workload
from optiml.device.arrays import Arrays, Block, View, views
from optiml.device.values import write_contents

GUARD_BYTES = 8192
_GUARD_VALUE = 0xFF  # a NaN in every floating-point type, so that a stray read shows too


class Buffer:
    """One allocation between two guard bands."""

    def __init__(self, arrays: Arrays, allocation: Allocation, guard_bytes: int = GUARD_BYTES) -> None:
        self.arrays, self.allocation, self.guard_bytes = arrays, allocation, guard_bytes
        self.lead = guard_bytes + allocation.skew
        self.block: Block = arrays.block(self.lead + allocation.nbytes + guard_bytes, _GUARD_VALUE)
        self.address = self.block.address + self.lead
        self.lanes = views(self.address, allocation.element, allocation.count)

    def filled(self) -> "Buffer":
        write_contents(self.arrays, self.address, self.allocation)
        return self

    def copy_from(self, other: "Buffer") -> "Buffer":
        self.arrays.copy(self.block.address, other.block.address, self.block.nbytes)
        return self

    def clone(self) -> "Buffer":
        return Buffer(self.arrays, self.allocation, self.guard_bytes).copy_from(self)

    def guards(self) -> tuple[View, View]:
        byte = Element.of("uint8")
        before = views(self.block.address, byte, self.lead)[0]
        return before, views(self.address + self.allocation.nbytes, byte, self.guard_bytes)[0]

    def to_numpy(self) -> np.ndarray:
        return self.arrays.read(self.address, self.allocation.nbytes).view(self.allocation.element.dtype)


class Arguments:
    """The `void**` that a program's `optiml_call` takes, and the same for `optiml_copy_globals`."""

    def __init__(self, signature: Signature, workload: Workload, addresses: Mapping[str, int], stream: int) -> None:
        parameters = [parameter for parameter in signature if parameter.kind != "global"]
        self._values = [_packed(p, workload.arguments.get(p.name), addresses, stream) for p in parameters]
        self.pointers = (ctypes.c_void_p * len(parameters))(*(value.ctypes.data for value in self._values))
        self.globals = (ctypes.c_void_p * len(workload.globals))(*(addresses[name] for name in workload.globals))
        self.stream = stream if any(parameter.kind == "stream" for parameter in signature) else 0


class Stage:
    """The buffers that calls run on. Tests of the same layout share one, and so meet the same addresses."""

    def __init__(self, arrays: Arrays, workload: Workload, guard_bytes: int = GUARD_BYTES) -> None:
        self.buffers = {each.name: Buffer(arrays, each, guard_bytes) for each in workload.allocations}
        self.nbytes = sum(each.block.nbytes for each in self.buffers.values())

    @staticmethod
    def layout(workload: Workload) -> Hashable:
        return tuple((each.name, each.element, each.count, each.skew) for each in workload.allocations)

    @property
    def addresses(self) -> dict[str, int]:
        return {name: buffer.address for name, buffer in self.buffers.items()}

    def restore(self, contents: Mapping[str, Buffer]) -> None:
        for name, buffer in self.buffers.items():
            buffer.copy_from(contents[name])


def _packed(parameter: Parameter, argument: Argument, addresses: Mapping[str, int], stream: int) -> np.ndarray:
    if parameter.kind == "stream":
        return np.array([stream], np.uint64)
    if argument is None or isinstance(argument, Pointer):
        return np.array([addresses[argument.allocation] + argument.offset if argument else 0], np.uint64)
    numbers = iter(argument if isinstance(argument, tuple) else (argument,))
    packed = np.zeros(parameter.element.size, np.uint8)
    for lane in parameter.element.lanes:
        values = np.array([next(numbers) for _ in range(lane.width)]).astype(numpy_dtype(lane.dtype))
        packed[lane.offset : lane.offset + values.nbytes] = values.view(np.uint8)
    return packed
