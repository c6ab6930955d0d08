"""Triton as a Language."""

from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.records import Program, Verdict
from optiml.core.task import Task
from optiml.inputs.problem import Problem
from optiml.languages.protocol import Refused
from optiml.languages.triton import rehearsing, rules
from optiml.languages.triton.arguments import spelled
from optiml.languages.triton.builds import TritonBuild, spec_of
from optiml.languages.triton.entry import program_of
from optiml.languages.triton.moves import apply, moves, require_offered
from optiml.languages.triton.records import Spec
from optiml.languages.triton.rehearsing import pinned, rehearse, side_by_side
from optiml.languages.triton.script import read
from optiml.languages.triton.study import study
from optiml.languages.triton.variant_checks import examine_variants
from optiml.languages.triton.variants import variants_of
from optiml.toolchain.build import Build
from optiml.toolchain.native import BuildError
from optiml.verify.exam import Exam, Test, first_at_each_size
from optiml.verify.examiner import Examiner
from optiml.workers.machine import Machine, Workers

__all__ = ["apply", "moves", "require_offered", "study"]  # the parts of the protocol that are defined elsewhere
MOVES_NEED_BUILD = True
_LARGER_BLOCKS = 4  # a candidate's may be so many times the largest that the original is tested with


def reduce(problem: Problem, machine: Machine, *, prefers_launcher: bool = False) -> Problem:
    return problem


def counterpart(given: Problem, problem: Problem, files: dict[str, str], main: str) -> Program:
    return program_of(given).with_source(files[main])


def spelled_arguments(problem: Problem) -> tuple[dict[str, str], ...]:
    return tuple(map(spelled, problem.workloads))


def warm_up(problem: Problem, machine: Machine) -> None:
    """`study` sees to that, since `check` and `predict` need it too."""


def vet_draft(program: Program) -> None:
    if fault := rules.unfit_as_draft(program.source):
        raise Refused(fault)


def vet(exam: Exam, program: Program, workers: Workers | None, *, quick: bool = False) -> None:
    assert workers is not None
    spec = replace(spec_of(exam.original), program=program)
    try:
        change = rules.breach(spec, exam.covered)
        if change:  # it may be to code that another kind of call reaches
            change = rules.breach(spec, exam.covered.union(*(each.covered for each in variants_of(exam, workers))))
    except InputError as error:
        raise Refused(str(error)) from None
    if change:
        raise Refused(change)


def build(task: Task, original: Build, program: Program, workers: Workers | None, *, quick: bool = False) -> Build:
    assert workers is not None
    usual = spec_of(original)
    if program == usual.program:
        return original
    known = {
        kernel: [each for call in usual.timed for each in call.offered.get(kernel, ())]
        for kernel in usual.timed[0].offered
    }
    spec = replace(usual, program=program, known=known, most_per_thread=_LARGER_BLOCKS * usual.most_per_thread)
    try:
        built = rehearsing.build(spec, task.workloads, workers)
    except BuildError as error:
        raise Refused(f"it does not run:\n{error}") from None
    if change := rules.outsourcing(usual, built.spec, min(each.nbytes for each in task.workloads)):
        raise Refused(change)
    if built.entry_type != original.entry_type:
        raise Refused(f"it returns `{built.entry_type}`, and must return `{original.entry_type}`")
    return built


def make_ready(examiner: Examiner, built: Build) -> None:
    _compile_for([each for each in examiner.exam.tests if each.quick], spec_of(built), examiner.workers)


def examine(examiner: Examiner, program: Program, built: Build) -> Verdict:
    spec, workers = spec_of(built), examiner.workers
    if workers.place.is_gpu:
        _compile_for(list(examiner.exam.tests), spec, workers)
    varied, reached = examine_variants(examiner.exam, spec, workers)
    if varied.status != "passed":
        return varied
    verdict = _joined(examiner.examine(program, TritonBuild.of(replace(spec, reached=reached))), varied)
    others = other_ways(examiner.exam.original, built) if verdict.status == "passed" else []
    side_by_side(lambda each: make_ready(examiner, each[1]), others)
    for words, other in others:
        found = examiner.screen(other)[0]
        if found.status != "passed":
            return Verdict(found.status, f"{words}, {found.reason}")
        verdict = _joined(verdict, found)
    return verdict


def other_ways(original: Build, built: Build) -> list[tuple[str, Build]]:
    """An autotuner tries its kernel out on the user's tensors, and may then choose any of its configurations."""
    spec, ways = spec_of(built), {}
    first, trees = spec.timed[0], (read(spec.original).tree, read(spec.program.source).tree)
    known = spec_of(original).timed[0].offered if rules.differs_in_settings_only(*trees, blocks=False) else {}
    if any(len(configs) > 1 >= len(known.get(kernel, ())) for kernel, configs in first.offered.items()):
        advice = "name what a kernel updates in restore_value= or reset_to_zero="
        ways[f"when triton.autotune first tries its kernel out ({advice})"] = replace(spec, tunes=True)
    for kernel, configs in first.offered.items():
        for config in (each for each in configs if each != first.chosen[kernel] and each not in known.get(kernel, ())):
            ways[f"with the configuration {config} of `{kernel}`"] = pinned(spec, first, kernel, config)
    return [(words, TritonBuild.of(each)) for words, each in ways.items()]


def _compile_for(tests: list[Test], spec: Spec, workers: Workers) -> None:
    """Side by side, where one device would compile for one test after another."""
    varied = [*first_at_each_size(tests).values(), *(each for each in tests if each.purpose == "alignment")]
    side_by_side(lambda test: rehearse(spec, test.workload, workers), varied)


def _joined(verdict: Verdict, passed: Verdict) -> Verdict:
    losses, notes = passed.losses | verdict.losses, (*verdict.notes, *passed.notes)
    return replace(verdict, losses=losses, notes=notes, tests=verdict.tests + passed.tests)
