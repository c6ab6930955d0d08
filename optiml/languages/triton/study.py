"""From a Python file and its arguments to a task, its original and its oracle."""

import importlib.metadata
import importlib.util
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.formulas import broken, evaluate
from optiml.core.options import Options, require_known
from optiml.core.records import Card
from optiml.core.task import Shapes, Subject, Task
from optiml.core.workload import Pointer, Workload
from optiml.inputs.infer_task import own_tests
from optiml.inputs.kernel.arguments import given_workload, require_fit
from optiml.inputs.problem import Problem
from optiml.languages.protocol import Studied
from optiml.languages.triton import sizes as learning
from optiml.languages.triton.arguments import (
    DTYPES,
    Given,
    Random,
    holds_distinct_indices,
    holds_offsets,
    index_limit,
    read_calls,
    spelled,
)
from optiml.languages.triton.builds import TritonBuild
from optiml.languages.triton.entry import defaults_of, launches_nothing, program_of
from optiml.languages.triton.interface import GAP, Interface, Scalars
from optiml.languages.triton.oracles import OnTensors, wide_build
from optiml.languages.triton.records import ANY_BLOCK, Rehearsal, Spec
from optiml.languages.triton.rehearsing import build, warm_up
from optiml.toolchain.native import BuildError
from optiml.workers.machine import Machine, Workers

_RELEASE = "3.6"
_INSTALL = "pip install 'optiml-cuda[triton]'"
_FOR_CUDA = ("grid", "block", "shared_bytes", "flags", "archs", "extents", "argv", "inputs")
_USUAL_BLOCK = 64  # elements for each thread, which are allowed at any size
_WIDEST_GAP = 2


def study(problem: Problem, machine: Machine, *, with_oracle: bool) -> Studied:
    require_libraries()
    if other := next((name for name in _FOR_CUDA if getattr(problem.options, name)), None):
        raise InputError(
            f"{other}= is for CUDA C++. A Triton function takes its sizes and its launch from its tensors."
        )
    workers, program = machine.workers, program_of(problem)
    text, entry = program.source, program.entry
    calls, defaults = [*problem.workloads, *own_tests(problem)], defaults_of(program)
    given = read_calls(calls, defaults)
    assembles = workers.place.is_gpu or "n_regs" in text  # a launcher may size its grid by the kernel's registers
    spec = Spec(program, text, str(problem.root or ""), given.interface, assembles, ANY_BLOCK)
    warm_up(machine)
    first = _built(spec, [learning.trial_workload(given, given.interface, given.scalars[0])], workers).spec.timed[0]
    given = read_calls(calls, defaults, [length for each in first.returned for length in each.shape or ()])
    spec = replace(
        spec,
        interface=given.interface,
        most_per_thread=_largest_block(first, entry),
        timed=(Rehearsal({}, chosen=first.chosen),),
    )
    trials = learning.Trials(spec, given, workers).telling()
    viewing = machine.threads.submit(learning.views_taken, trials)
    sizes, outputs = learning.result_shapes(trials, learning.learn_sizes(trials))
    require_known([each.dtype for each in outputs], DTYPES, "type of a result")
    interface = _with_views(
        replace(learning.substituted(given.interface, sizes.formulas), outputs=outputs), viewing.result()
    )
    interface = interface.with_gradients() if entry.endswith(".backward") else interface
    task = _task(problem, Subject(program, workers.place.card, interface.signature), interface, trials, sizes)
    spec = replace(spec, interface=interface)
    wide = machine.threads.submit(wide_build, replace(spec, timed=()), task, workers) if with_oracle else None
    is_tuned = len(task.workloads) == 1 and not task.shapes.limits  # else the first call did other work than these
    original = _built(replace(spec, timed=spec.timed if is_tuned else ()), task.workloads, workers, tunes=not is_tuned)
    most = max(_largest_block(each, entry) for each in original.spec.timed)
    original = TritonBuild.of(replace(original.spec, most_per_thread=most))
    return Studied(replace(task, assumptions=(*task.assumptions, *_tuning_notes(original, workers))), original, wide)


def require_libraries() -> None:
    for name in ("triton", "torch"):
        if importlib.util.find_spec(name) is None:
            raise UnsupportedError(f"A file with Triton kernels needs {name}, which is not installed. Run {_INSTALL}.")
    if not (version := importlib.metadata.version("triton")).startswith(f"{_RELEASE}."):
        raise UnsupportedError(
            f"OptiML drives the compiler of Triton {_RELEASE}, and this is {version}. Run {_INSTALL}."
        )


def _built(spec: Spec, workloads: Sequence[Workload], workers: Workers, *, tunes: bool = True) -> TritonBuild:
    """What the original needs of its sizes depends on the configurations that it is tuned to."""
    require_fit({each.name: each.nbytes for each in workloads[0].allocations}, workers.place.card, workloads[0].label)
    try:
        return build(replace(spec, most_per_thread=ANY_BLOCK), workloads, workers, tunes=tunes)
    except BuildError as error:
        if re.search(r"\b(ModuleNotFound|Import)Error\b", str(error)):
            advice = "Install what it needs, or add that to PYTHONPATH"
            raise InputError(f"The file cannot be imported: {error}. {advice}.") from None
        raise InputError(f"`{spec.program.entry}` fails with these arguments: {error}") from None


def _largest_block(rehearsal: Rehearsal, entry: str) -> int:
    if not rehearsal.launches:
        raise launches_nothing(entry)
    return max(_USUAL_BLOCK, *(2 * each.per_thread for each in rehearsal.launches))


def _with_views(interface: Interface, pads: Mapping[str, tuple[str, ...]]) -> Interface:
    inputs = tuple(replace(each, pads=pads.get(each.name, each.pads)) for each in interface.inputs)
    return replace(interface, inputs=inputs, scalars=interface.scalars | ({GAP: "int64"} if pads else {}))


def _task(
    problem: Problem, subject: Subject, interface: Interface, trials: learning.Trials, sizes: learning.Sizes
) -> Task:
    options, given, tensors = problem.options, trials.given, trials.given.tensors[0]
    for keyword in ("scratch", "compare"):
        require_known(getattr(options, keyword), [each.name for each in interface.tensors], f"tensor in {keyword}=")
    limits = {
        name: _limit(most, given.scalars[0], sizes) for name, each in tensors.items() if (most := index_limit(each))
    }
    pinned = frozenset(
        name
        for name, each in tensors.items()
        if holds_offsets(each) or (holds_distinct_indices(each) and trials.races())
    )
    gaps = frozenset([GAP]).intersection(interface.scalars)
    conditions, caps = (
        (*options.assume, *sizes.conditions),
        (*sizes.caps, *(f"{each} <= {_WIDEST_GAP}" for each in gaps)),
    )
    shapes = Shapes({each.name: each.extent for each in interface.tensors}, limits, pinned, conditions, gaps, caps)
    calls = zip(given.scalars, given.tensors, strict=True)
    workloads = [_workload(problem, subject.card, interface, shapes, *each) for each in calls]
    has_offsets = any(isinstance(each, Pointer) and each.offset for each in workloads[0].arguments.values())
    shapes = replace(shapes, resizable=not (pinned or has_offsets))
    if options.reference:
        options = replace(options, reference=OnTensors(options.reference, interface))
    timed, notes = len(problem.workloads), tuple(_assumptions(interface, given, sizes, shapes, options))
    task = Task(subject, options, shapes, tuple(workloads[:timed]), tuple(workloads[timed:]), notes, problem.seed)
    return replace(task, arguments=tuple(map(spelled, problem.workloads)))


def _limit(most: int, scalars: Scalars, sizes: learning.Sizes) -> str:
    """The shortest axis that the values could be indices into, else their own range."""
    lengths = {formula: evaluate(formula, scalars) for formula in sizes.formulas.values()}
    lengths |= {
        f"{a} * {b}": lengths[a] * lengths[b]
        for a, b in itertools.combinations(list(lengths), 2)
        if most > max(lengths[a], lengths[b])
    }
    longer = (formula for formula, length in lengths.items() if most <= length <= 2 * most)
    return min(longer, key=lengths.__getitem__, default=str(most))


def _workload(
    problem: Problem, card: Card, interface: Interface, shapes: Shapes, scalars: Scalars, tensors: Mapping[str, Any]
) -> Workload:
    scalars = {name: scalars.get(name, 0) for name in interface.scalars}
    if unmet := broken(shapes.conditions, scalars):
        raise InputError(f"The workload {Workload((), {**scalars}).label} does not satisfy `{unmet[0]}`.")
    arrays = {name: each for name, each in tensors.items() if not isinstance(each, Random)}
    own = given_workload(arrays, interface.signature, problem.arrays_dir, card)
    rest = interface.workload(shapes, scalars, arrays)
    workload = Workload((*own.allocations, *rest.allocations), {**own.arguments, **rest.arguments})
    require_fit({each.name: each.nbytes for each in workload.allocations}, card, workload.label)
    return workload


def _assumptions(
    interface: Interface, given: Given, sizes: learning.Sizes, shapes: Shapes, options: Options
) -> Iterator[str]:
    yield "Its tensors are " + ", ".join(f"{t.name}[{', '.join(t.shape)}]" for t in interface.tensors) + "."
    if views := [f"`{each.name}`" for each in interface.inputs if GAP in each.extent]:
        yield f"Tests with a `{GAP}` pass strided views as {', '.join(views)}."
    if sizes.conditions:
        yield f"The original needs {' and '.join(sizes.conditions)}. The result is tested, and holds, only there."
    for name in sorted(shapes.limits.keys() - shapes.pinned):
        yield f"`{name}` is taken to hold values in [0, {shapes.limits[name]})."
    if not shapes.resizable:
        yield "Only the given sizes were tested, as the tensors hold offsets or slots, or overlap. Add others: tests=."


def _tuning_notes(original: TritonBuild, workers: Workers) -> Iterator[str]:
    first, evidence = original.spec.timed[0], "measured" if workers.place.is_gpu else "predicted"
    for kernel, config in first.chosen.items():
        settings = ", ".join(f"{name}={value}" for name, value in config.items())
        count = len(first.offered[kernel])
        yield f"The original's `{kernel}` has the best of its {count} configurations, {evidence}: {settings}."
