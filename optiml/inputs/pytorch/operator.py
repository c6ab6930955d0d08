"""A program as a registered PyTorch operator that takes the entry point's own arguments."""

import functools
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.events import Started
from optiml.core.formulas import broken, evaluate, names_in
from optiml.core.records import Program
from optiml.core.signature import COMPLEX_PARTS, OPAQUE, Parameter, Signature, dtype_name
from optiml.inputs.kernel.arguments import given_workload
from optiml.inputs.kernel.launcher import parameter_names
from optiml.inputs.kernel.subject import describe
from optiml.inputs.pytorch import import_torch, tensor_call
from optiml.source import read
from optiml.source.joined_files import joined
from optiml.toolchain.build import build

_ALIGNMENT = 256  # of cudaMalloc, which a winner under allow="alignment" may count on
_operators: dict[tuple[str, str], Any] = {}


@dataclass(frozen=True)
class _Contract:
    """What the program was tested under. A call outside of it is refused, as it could be silently wrong."""

    started: Started
    signature: Signature

    def is_optional(self, parameter: Parameter) -> bool:
        return self.started.terms.buffers.get(parameter.name, "").startswith("null")

    def is_written(self, parameter: Parameter) -> bool:
        role = self.started.terms.buffers.get(parameter.name, "")
        return parameter.kind == "pointer" and not parameter.const and not role.startswith("input")

    def schema(self) -> str:
        declared = []
        for at, each in enumerate(self.signature):
            if each.kind == "pointer":
                type = f"Tensor(a{at}!)" if self.is_written(each) else "Tensor"
                type += "?" if self.is_optional(each) else ""
            else:
                is_float = any(lane.is_float for lane in each.element.lanes)
                type = "bool" if each.element.name == "bool" else "float" if is_float else "SymInt"
                type = type if each.is_number else "Scalar[]" if is_float else "SymInt[]"
                type = "SymInt" if type == "SymInt[]" and sum(lane.width for lane in each.element.lanes) == 1 else type
            declared += [] if each.kind == "stream" else [f"{type} {each.name}"]
        return f"({', '.join(declared)}) -> ()"

    def check(self, values: Mapping[str, Any]) -> None:
        given = {each.name: values[each.name] for each in self.signature if each.kind == "scalar"}
        scalars = given_workload(given, self.signature, Path()).scalars
        if unmet := broken(self.started.terms.assume, scalars):
            raise InputError(f"The kernel holds only where `{unmet[0]}`.")
        tensors = {each: values[each.name] for each in self.signature if each.kind == "pointer"}
        tensors = {each: tensor for each, tensor in tensors.items() if tensor is not None}
        if len({tensor.device for tensor in tensors.values()}) > 1:
            places = ", ".join(f"`{each.name}` on {tensor.device}" for each, tensor in tensors.items())
            raise InputError(f"The tensors must be on one device, and there are {places}.")
        for parameter, tensor in tensors.items():
            self._check_tensor(parameter, tensor, scalars)
        if "aliasing" in self.started.allow:
            for (a, x), (b, y) in itertools.combinations(tensors.items(), 2):
                overlap = x.data_ptr() < y.data_ptr() + y.nbytes and y.data_ptr() < x.data_ptr() + x.nbytes
                is_tested = (a.name, b.name) in self.started.terms.aliases
                if overlap and not is_tested and (self.is_written(a) or self.is_written(b)):
                    raise InputError(f"`{a.name}` and `{b.name}` overlap, and the kernel was allowed to give that up.")

    def _check_tensor(self, parameter: Parameter, tensor: Any, scalars: Mapping[str, int | float]) -> None:
        name, element, dtype = parameter.name, parameter.element, dtype_name(tensor)
        if element.is_uniform and element != OPAQUE and COMPLEX_PARTS.get(dtype, dtype) != element.lanes[0].dtype:
            raise InputError(f"`{name}` must hold {element.lanes[0].dtype}, and it holds {dtype}.")
        if not tensor.is_contiguous():
            raise InputError(f"`{name}` must be contiguous.")
        alignment = _ALIGNMENT if "alignment" in self.started.allow and tensor.is_cuda else element.size & -element.size
        if tensor.data_ptr() % (alignment if element.is_uniform else 1):
            raise InputError(f"`{name}` must start at a multiple of {alignment} bytes. Pass a clone of it.")
        extent = re.search(r"\[([^\[]*)\]$", self.started.terms.buffers.get(name, ""))
        # A plain number may be the length of the array that was timed, which says nothing of other sizes.
        if extent and (names_in(extent[1]) or dict(scalars) in self.started.terms.scalars[:1]):
            needed = evaluate(extent[1], scalars) or 0
            if tensor.nbytes < needed * element.size:
                raise InputError(
                    f"`{name}` has {tensor.nbytes // element.size} elements, and needs {extent[1]} = {needed}."
                )


def custom_op(started: Started, program: Program) -> Any:
    """It writes into the tensors that it is given, and returns nothing. The stream is not one of its arguments."""
    key = (program.digest, repr((started.terms, started.allow)))
    if key not in _operators:
        _operators[key] = _registered(started, program, len(_operators))
    return _operators[key]


def _registered(started: Started, program: Program, ordinal: int) -> Any:
    torch, card = import_torch("to_torch()"), started.terms.card
    function = read(joined(program)).function(program.entry.split("<")[0])
    if function is None:
        raise UnsupportedError(f"`{program.entry}` cannot be an operator, because its parameters cannot be read.")
    names = parameter_names(function)
    if variables := sorted(started.terms.buffers.keys() - names):
        raise UnsupportedError(f"An operator cannot set the device variable `{variables[0]}`. Make it a parameter.")
    contract = _Contract(started, describe(program, card, names).signature)
    passed = [each.name for each in contract.signature if each.kind != "stream"]

    @functools.cache
    def call_on(device: Any) -> tensor_call.Call:
        if device.type == "cuda":
            return tensor_call.on_gpu(torch, program, contract.signature, device)
        return tensor_call.on_emulator(build(program, card.arch), contract.signature, card)

    def run(*arguments: Any, **named: Any) -> None:
        values = dict(zip(passed, arguments, strict=False)) | named
        contract.check(values)
        call_on(next(value.device for value in values.values() if torch.is_tensor(value)))(values)

    name = f"optiml::{function.name}_{program.digest[:8]}_{ordinal}"
    written = [each.name for each in contract.signature if contract.is_written(each)]
    return torch.library.custom_op(
        name, run, mutates_args=written, device_types=("cuda", "cpu"), schema=contract.schema()
    )
