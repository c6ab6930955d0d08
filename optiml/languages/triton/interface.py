"""How a Python function is called with a workload: its tensors are buffers, and their sizes are scalars."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from optiml.core.formulas import evaluate
from optiml.core.signature import Element, Parameter, Signature
from optiml.core.task import Shapes
from optiml.core.workload import Allocation, Number, Pointer, Workload

GAP = "view_gap"  # a scalar: from 1 on rows lie apart, and from 2 on elements too, in the tensors that may be views
Scalars = Mapping[str, Number]


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[str, ...]  # formulas in the scalars
    order: tuple[int, ...] = ()  # its axes from the innermost in memory, without broadcast ones; by default all
    pads: tuple[str, ...] = ()  # for each of those, what its stride has beyond the axes within it

    def laid_out(self) -> "Tensor":
        """Contiguous."""
        return replace(self, order=tuple(reversed(range(len(self.shape)))), pads=("0",) * len(self.shape))

    def strided(self) -> "Tensor":
        """With a gap after each element."""
        return replace(self, pads=("1", *self.pads[1:]))

    @property
    def strides(self) -> tuple[str, ...]:
        strides, inner = ["0"] * len(self.shape), "1"
        for axis, pad in zip(self.order, self.pads, strict=True):
            strides[axis] = inner if pad == "0" else f"({inner} + {pad})"
            inner = f"{strides[axis]} * {self.shape[axis]}".removeprefix("1 * ")
        return tuple(strides)

    @property
    def extent(self) -> str:
        """In elements."""
        count = " * ".join(self.shape[axis] for axis in reversed(self.order)) or "1"
        steps = "".join(f" + ({size} - 1) * {stride}" for size, stride in zip(self.shape, self.strides, strict=True))
        return count if set(self.pads) <= {"0"} else f"min({count}, 1) * (1{steps})"

    def at(self, scalars: Scalars) -> tuple[list[int], list[int]]:
        """Its shape and its strides."""
        shape, strides = ([int(evaluate(each, scalars)) for each in side] for side in (self.shape, self.strides))
        return shape, strides


@dataclass(frozen=True)
class Value:
    """An argument. One of these is set, or none for None."""

    tensor: str = ""
    scalar: str = ""  # a formula
    items: "tuple[Value, ...] | None" = None
    constant: bool | int | float | str | None = None

    @property
    def spelled(self) -> str:
        items = self.items and f"({', '.join(each.spelled for each in self.items)})"
        return items or self.tensor or self.scalar or repr(self.constant)


@dataclass(frozen=True)
class Interface:
    arguments: dict[str, Value]
    inputs: tuple[Tensor, ...]
    scalars: dict[str, str]  # the type of each
    outputs: tuple[Tensor, ...] = ()  # the new tensors that it returns

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def given(self) -> tuple[Tensor, ...]:
        """The inputs but for the gradients of a backward pass."""
        return tuple(each for each in self.inputs if not each.name.startswith("grad_result"))

    @property
    def signature(self) -> Signature:
        pointers = (Parameter(each.name, "pointer", Element.of(each.dtype)) for each in self.tensors)
        return (*pointers, *(Parameter(name, "scalar", Element.of(dtype)) for name, dtype in self.scalars.items()))

    def with_gradients(self) -> "Interface":
        """For a backward pass, which takes one for each result."""
        results = (each for each in self.outputs if each.name.startswith("result") and "float" in each.dtype)
        gradients = (replace(each, name=f"grad_{each.name}") for each in results)
        return replace(
            self, inputs=tuple({each.name: each for each in (*self.given, *gradients, *self.inputs)}.values())
        )

    def workload(self, shapes: Shapes, scalars: Scalars, given: Collection[str] = ()) -> Workload:
        """With ordinary values in the tensors that are not `given`."""
        tensors = [each for each in self.tensors if each.name not in given]
        values = {each.name: shapes.generated(each.name, scalars, "normal", 0) for each in tensors}
        allocations = (
            Allocation(t.name, Element.of(t.dtype), evaluate(t.extent, scalars), values[t.name]) for t in tensors
        )
        return Workload(tuple(allocations), {**{each.name: Pointer(each.name) for each in tensors}, **scalars})


def named(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of an argument, or of what a function returned."""
    if isinstance(value, tuple | list | dict):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from named(f"{name}_{key}", each)
    else:
        yield name, value
