"""Instances of a heavy template for other types, which the build holds and no `run` command launched.

Another input may choose them, so they are searched too: at the launched instance's sizes, on buffers that are made up.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from optiml.core.signature import numpy_dtype
from optiml.inputs.application.leaves import all_leaves, lanes
from optiml.inputs.application.rows import Row
from optiml.inputs.application.target import Target
from optiml.inputs.application.units import Kernel
from optiml.inputs.problem import Problem
from optiml.runner.application.baseline import Baseline
from optiml.workers.capture.records import Launched

_LEAST_SHARE = 0.05  # of the launched instance in the program's time


def sibling_rows(target: Target, baseline: Baseline) -> Iterator[Row]:
    """Each is taken to be launched as the target is. Its stub tests that."""
    kernel, *others = target.kernels
    whole = sum(each.ms for each in baseline.totals.values())
    if others or not kernel.definition.template or baseline.ms_of([kernel]) < _LEAST_SHARE * whole:
        return
    for symbol in sorted(kernel.unit.compiled.kernels - baseline.totals.keys()):
        instance = kernel.unit.parsed.instance(symbol)
        if instance is None or instance.place != kernel.instance.place:
            continue
        sibling = Kernel(symbol, kernel.unit, instance, kernel.definition)
        if _numbers(sibling) == _numbers(kernel) and _shape(sibling) == _shape(kernel):
            yield Row((sibling,), [_converted(each, kernel, sibling) for each in target.launches])


def sibling_problem(sibling: Target, launched: Target, problem: Problem) -> Problem:
    """`problem` is the launched instance's. Those of its buffers that have another type here are left to be made up."""
    pointees = {leaf.name: leaf.pointee for leaf in launched.leaves}
    made_up = {leaf.name for leaf in sibling.leaves if leaf.pointee != pointees.get(leaf.name)}
    args = {name: each for name, each in problem.workloads[0].items() if name not in made_up}
    setting = "An application holds this instance of the kernel for other inputs than those that it was run on."
    return replace(problem, files=sibling.program.files, args=[args], setting=setting)


def _numbers(kernel: Kernel) -> list[str]:
    """Among its template arguments. Others would go with another grid."""
    pairs = zip(kernel.definition.template, kernel.instance.template_arguments, strict=True)
    return [argument for part, argument in pairs if part.type != "typename"]


def _shape(kernel: Kernel) -> list[tuple[str, bool, list[int]]]:
    return [(leaf.path, leaf.is_pointer, [lane.width for lane in lanes(leaf.layout)]) for leaf in all_leaves(kernel)]


def _converted(launch: Launched, kernel: Kernel, sibling: Kernel) -> Launched:
    arguments = [bytearray(each.layout.size) for each in sibling.instance.parameters]
    for old, new in zip(all_leaves(kernel), all_leaves(sibling), strict=True):
        if old.is_pointer or old.is_integer:  # all that a launcher's form depends on
            value = old.address(launch) if old.is_pointer else old.value(launch)
            data = np.array(value).astype(np.uint64 if old.is_pointer else numpy_dtype(lanes(new.layout)[0].dtype))
            arguments[new.argument][new.offset : new.offset + data.nbytes] = data.tobytes()
    return replace(launch, symbol=sibling.symbol, arguments=tuple(map(bytes, arguments)))
