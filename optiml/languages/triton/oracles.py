"""What the truth is taken from: the original at a wider type, or the user's function."""

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from optiml.core.options import Reference
from optiml.core.signature import Signature
from optiml.core.task import Task
from optiml.languages.triton.interface import Interface, named
from optiml.languages.triton.moves.splices import replacing, spliced
from optiml.languages.triton.records import Spec
from optiml.languages.triton.rehearsing import build
from optiml.languages.triton.script import read
from optiml.toolchain.build import Build
from optiml.toolchain.native import BuildError
from optiml.workers.machine import Workers


def wide_build(spec: Spec, task: Task, workers: Workers) -> tuple[Build, Signature] | None:
    for wider in widened(spec) if task.options.precision != "exact" else ():
        workload = wider.interface.workload(task.shapes, task.workloads[0].scalars)
        with contextlib.suppress(BuildError):
            return build(wider, [workload], workers, tunes=False), wider.interface.signature
    return None


def widened(spec: Spec) -> Iterator[Spec]:
    """The original with its narrowest floating-point type a step wider, in its tensors and in its text."""
    is_half = any(each.dtype.endswith("float16") for each in spec.interface.inputs)
    narrow, wide = (r"b?float16", "float32") if is_half else (r"float32", "float64")
    sides = (spec.interface.inputs, spec.interface.outputs)
    inputs, outputs = (tuple(replace(t, dtype=re.sub(narrow, wide, t.dtype)) for t in side) for side in sides)
    # A comparison is left alone, so that the wide tensors take the branch for their own type.
    program = spec.program.with_source(re.sub(rf"(?<![=!]= )\b(tl|torch)\.{narrow}\b", rf"\1.{wide}", spec.original))
    program = program if is_half else program.with_source(_with_wide_literals(program.source))
    for results in (outputs, spec.interface.outputs):  # those of PyTorch's default type stay as they are
        yield replace(spec, program=program, interface=replace(spec.interface, inputs=inputs, outputs=results))


def _with_wide_literals(text: str) -> str:
    """A sum that starts as `0.0` is a float32, and a loop may not change its type."""
    script = read(text)
    tl = next((name for name, path in script.imports.items() if path == "triton.language"), "triton.language")
    starts = (node.value for each in script.kernels.values() for node in each.body if isinstance(node, ast.Assign))
    floats = (each for each in starts if isinstance(each, ast.Constant) and isinstance(each.value, float))
    return spliced(text, (replacing(script, each, f"{tl}.full([], {each.value!r}, {tl}.float64)") for each in floats))


@dataclass(frozen=True)
class OnTensors:
    """The user's `reference`, which takes and returns what the entry does, as the checker calls an oracle."""

    function: Reference
    interface: Interface

    def __call__(self, **values: Any) -> dict[str, Any]:
        import torch

        from optiml.languages.triton.host.library import arguments_for

        flat = {each: torch.from_numpy(values[each.name]) for each in self.interface.inputs}
        tensors = {each.name: data.as_strided(*each.at(values)) for each, data in flat.items()}
        answers = dict(named("result", self.function(**arguments_for(self.interface, tensors, values))))
        results = {t.name: answers[t.name] for t in self.interface.outputs if answers.get(t.name) is not None}
        return results | {each.name: data for each, data in flat.items() if data._version}  # what it changed in place
