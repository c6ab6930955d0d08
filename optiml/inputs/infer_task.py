"""From a problem with one entry point to a task: its signature, its workloads and what was inferred."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from optiml.core.errors import InputError
from optiml.core.options import Args, require_known
from optiml.core.task import Subject, Task
from optiml.core.workload import Allocation, Workload
from optiml.inputs.kernel.arguments import given_workload, index_ranges
from optiml.inputs.kernel.compile_errors import does_not_compile
from optiml.inputs.kernel.entry import Entry
from optiml.inputs.kernel.handles import handle_in, require_runnable
from optiml.inputs.kernel.infer import infer
from optiml.inputs.kernel.parts import with_parts
from optiml.inputs.kernel.size_expressions import size_expressions
from optiml.inputs.kernel.subject import describe
from optiml.inputs.kernel.variables import interface_variables
from optiml.inputs.problem import Problem
from optiml.source import read
from optiml.source.joined_files import joined
from optiml.toolchain.build import build
from optiml.toolchain.native import BuildError
from optiml.verify import inspection
from optiml.verify.examiner import prober
from optiml.workers.machine import Machine

_GENERATED_TESTS = 12  # calls of a `tests` function


def infer_task(problem: Problem, machine: Machine) -> Task:
    entry, options = problem.entry(), problem.options
    try:
        subject = subject_of(entry, problem, machine)
        original = build(subject.program, subject.card.arch, subject.epilogue)
        for arch in options.archs:
            build(subject.program, arch)
    except BuildError as error:
        raise does_not_compile(error) from None
    require_runnable(original, on_gpu=machine.workers.place.is_gpu)
    buffers = [each.name for each in subject.signature if each.is_buffer]
    for keyword in ("scratch", "compare", "extents"):
        require_known(getattr(options, keyword), buffers, f"buffer in {keyword}=")
    own = own_tests(problem)

    def read_args(args: Args) -> Workload:
        workload = given_workload(args, subject.signature, problem.arrays_dir, subject.card)
        return replace(workload, allocations=tuple(_repeated(each, problem) for each in workload.allocations))

    expressions = size_expressions(read(joined(subject.program)), subject.program.entry.split("<")[0])
    probe = prober(machine.workers.cpu, subject, original)
    given, tests = list(map(read_args, problem.workloads)), list(map(read_args, own))
    ranges = index_ranges([*problem.workloads, *own], subject.signature)
    task = infer(subject, options, given, tests, ranges, expressions, probe, machine.threads.map, entry, problem.origin)
    notes = (*entry.notes, *task.assumptions)
    return with_parts(replace(task, seed=problem.seed, assumptions=notes), probe, machine.threads.map)


def own_tests(problem: Problem) -> list[Args]:
    own = problem.options.tests or ()
    if not callable(own):
        return list(own)
    random = np.random.default_rng(problem.seed)
    drawn = [own(random) for _ in range(_GENERATED_TESTS)]
    return [args for each in drawn for args in ([each] if isinstance(each, Mapping) else each)]


def _repeated(allocation: Allocation, problem: Problem) -> Allocation:
    part, whole = problem.repeats.get(allocation.name, (None, 0))
    return replace(allocation, count=whole // allocation.element.size) if allocation.nbytes == part else allocation


def subject_of(entry: Entry, problem: Problem, machine: Machine) -> Subject:
    """A device variable belongs to the workload if args name it, or if it carries data into or out of the call."""
    card, source = machine.workers.place.card, read(joined(entry.program))
    function = source.function(entry.program.entry.split("<")[0])
    for parameter in function.parameters if function and not problem.is_target else ():  # a target's are captured
        if handle := handle_in(parameter.type_text):
            raise InputError(
                f"`{parameter.name}` is {handle}, which cannot be supplied. Pass as entry= a launcher that takes "
                "device pointers and creates it, and use a GPU."
            )
    plain = build(entry.program, card.arch)
    constants, variables = (inspection.device_variables(plain, space) for space in ("const", "global"))
    named = {name for args in problem.workloads if isinstance(args, Mapping) for name in args}
    sets_them = any(
        call in plain.symbols for call in ("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync", "cudaGetSymbolAddress")
    )
    named |= interface_variables(source, function) if function else set()
    chosen = ((constants | variables) & named) | (set() if sets_them else constants)
    return describe(entry.program, card, entry.parameters, sorted(chosen - set(entry.parameters)))
