"""A problem file as a task for `generate`: words, a C signature, sizes, and the model as the oracle."""

import inspect
import math
import re
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate
from optiml.core.signature import dtype_name
from optiml.core.templates import templates
from optiml.inputs.kernel.other_kinds import is_problem
from optiml.inputs.kernel.sources import SourceInput, read_sources
from optiml.inputs.pytorch import import_torch
from optiml.inputs.pytorch.kernelbench.script import Script, outputs_of
from optiml.inputs.pytorch.kernelbench.shapes import find_layout

ENTRY = "forward"
_C_TYPES = {"float32": "float", "float64": "double", "float16": "__half", "bfloat16": "__nv_bfloat16", "bool": "bool"}
_C_TYPES |= {"int64": "long long", "int32": "int", "int16": "short", "int8": "signed char", "uint8": "unsigned char"}
_RESERVED = {"stream", ENTRY, "self", "torch", "default", "float", "int", "long", "short", "new", "switch", "template"}
_RESERVED |= {"union", "signed", "double", "char", "case", "register", "half", "min", "max"}
_LARGE = 1 << 22  # elements, from which the oracle runs on a GPU if there is one


@dataclass(frozen=True)
class Tensor:
    name: str  # in C
    role: Literal["input", "state", "output"]
    place: int | str  # its position among the inputs or outputs, or its path in the model
    dtype: str
    shape: tuple[str, ...]  # formulas in the sizes

    @property
    def c_type(self) -> str:
        return f"{_C_TYPES[self.dtype]}*" if self.role == "output" else f"const {_C_TYPES[self.dtype]}*"

    @property
    def extent(self) -> str:
        return " * ".join(axis if re.fullmatch(r"\w+", axis) else f"({axis})" for axis in self.shape) or "1"


@dataclass(frozen=True)
class Number:
    """An input of `forward` that is no tensor."""

    name: str
    place: int
    value: int | float

    @property
    def c_type(self) -> str:
        return {bool: "bool", int: "int", float: "float"}[type(self.value)]


@dataclass(frozen=True)
class Bench:
    script: Script
    tensors: tuple[Tensor, ...]
    numbers: tuple[Number, ...]
    sizes: dict[str, int]
    least: dict[str, int]
    is_tuple: bool  # the model returns its outputs as one

    @property
    def signature(self) -> str:
        passed: list[Tensor | Number] = [*self.tensors, *self.numbers]
        parameters = [f"{each.c_type} {each.name}" for each in passed]
        return f"void {ENTRY}({', '.join([*parameters, *(f'int {name}' for name in self.sizes)])}, cudaStream_t stream)"

    @property
    def description(self) -> str:
        return render("description.md.jinja", bench=self)

    @property
    def args(self) -> dict[str, int | float]:
        return {**{each.name: each.value for each in self.numbers}, **self.sizes}

    @property
    def task(self) -> dict[str, Any]:
        conditions = [f"{name} >= {least}" for name, least in self.least.items()]
        conditions += [f"{each.name} == {each.value}" for each in self.numbers if each.c_type == "int"]
        extents = {each.name: each.extent for each in self.tensors}
        return {"extents": extents, "assume": tuple(conditions), "allow": ("aliasing",)}

    def reference(self, **values: Any) -> dict[str, np.ndarray]:
        """The model's outputs in double precision, from flat arrays."""
        import torch

        if any(value is None for value in values.values()):  # the model says nothing about null pointers
            return {}
        sizes = {name: int(values[name]) for name in self.sizes}
        instance = self.script.instance(sizes)
        shapes = {each.name: [evaluate(axis, sizes) for axis in each.shape] for each in self.tensors}
        is_large = sum(map(math.prod, shapes.values())) > _LARGE
        device = "cuda" if is_large and torch.cuda.is_available() else "cpu"
        model, inputs = instance.model.double().to_empty(device=device), list(instance.inputs)
        state = {}
        for each in (each for each in self.tensors if each.role != "output"):
            flat = values[each.name][: math.prod(shapes[each.name])]
            tensor = torch.tensor(flat, device=device).reshape(shapes[each.name])
            if isinstance(each.place, int):
                inputs[each.place] = tensor
            else:
                state[each.place] = tensor
        for number in self.numbers:
            inputs[number.place] = type(number.value)(values[number.name])
        with torch.no_grad(), torch.device(device):
            outputs = outputs_of(torch.func.functional_call(model, state, tuple(inputs)))
        names = [each.name for each in self.tensors if each.role == "output"]
        found = {name: output.double().cpu().numpy() for name, output in zip(names, outputs, strict=True)}
        del model, inputs, state, outputs
        if device == "cuda":
            torch.cuda.empty_cache()
        return found


def render(template: str, **values: Any) -> str:
    return templates("optiml.inputs.pytorch", "kernelbench").get_template(template).render(values)


def read_problem(source: SourceInput) -> Bench:
    """This runs the file, though with tensors that take no memory."""
    sources = read_sources(source)
    text = sources.files[sources.main]
    if not is_problem(text):
        raise InputError("A problem file must define a class `Model` and a function `get_inputs`.")
    torch = import_torch("A problem file")
    try:
        with warnings.catch_warnings(action="ignore"):
            script = Script(text)
            drops = (each for each in script.instance({}).model.modules() if "Dropout" in type(each).__name__)
            return _bench(torch, Script(text, is_eval=any(each.p for each in drops)))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The problem file does not run on tensors that have only shapes: {type(error).__name__}: {error}"
        ) from error


def _bench(torch: Any, script: Script) -> Bench:
    layout, instance = find_layout(script), script.instance({})
    with torch.device("meta"), torch.no_grad():
        result = instance.model(*instance.inputs)
    taken = {*_RESERVED, *layout.sizes}

    def named(hint: str) -> str:
        name = re.sub(r"^(?=\d)", "layer", re.sub(r"\W", "_", hint))
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    parameters = list(inspect.signature(instance.model.forward).parameters)
    hints = [
        parameters[at] if len(parameters) >= len(instance.inputs) else f"x{at}" for at in range(len(instance.inputs))
    ]
    outputs = outputs_of(result)
    found: list[tuple[str, Any, int | str, Any]] = []
    found += [(hints[at], "input", at, each) for at, each in enumerate(instance.inputs) if torch.is_tensor(each)]
    found += [(path, "state", path, each) for path, each in instance.state().items()]
    found += [(f"out{at}" if len(outputs) > 1 else "out", "output", at, each) for at, each in enumerate(outputs)]
    tensors = []
    for (hint, role, place, tensor), shape in zip(found, layout.formulas, strict=True):
        dtype = dtype_name(tensor)
        if dtype not in _C_TYPES:
            raise InputError(f"`{hint}` holds {dtype}. A problem's tensors must hold real numbers, integers or bools.")
        tensors.append(Tensor(named(hint), role, place, dtype, shape))
    plain = [(at, each) for at, each in enumerate(instance.inputs) if not torch.is_tensor(each)]
    if odd := [hints[at] for at, each in plain if type(each) not in (bool, int, float)]:
        raise InputError(f"The input `{odd[0]}` is neither a tensor nor a number.")
    numbers = tuple(Number(named(hints[at]), at, each) for at, each in plain)
    return Bench(script, tuple(tensors), numbers, layout.sizes, layout.least, isinstance(result, tuple | list))
