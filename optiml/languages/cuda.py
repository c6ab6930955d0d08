"""CUDA C++ as a Language: nvcc builds it, `source/` reads it, and `rewrites/` edits it."""

import re
from dataclasses import replace

from optiml import rewrites
from optiml.core.errors import InputError
from optiml.core.records import Move, Program, Terms, Verdict, may_use
from optiml.core.signature import Signature
from optiml.core.task import Task
from optiml.device.cuda import gpu_library
from optiml.inputs import raw_kernels
from optiml.inputs.excerpt import Excerpted
from optiml.inputs.infer_task import infer_task, subject_of
from optiml.inputs.kernel.entry import Entry
from optiml.inputs.kernel.subject import describe
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch import extension
from optiml.inputs.reduce import reduce
from optiml.languages.protocol import Refused, Studied
from optiml.rewrites import apply, require_offered
from optiml.source import read
from optiml.source.clang import parse
from optiml.source.joined_files import joined
from optiml.source.trimmed_headers import quick_build
from optiml.toolchain import build as nvcc
from optiml.toolchain.build import Build
from optiml.toolchain.flags import targets_in
from optiml.toolchain.native import BuildError
from optiml.verify import inspection
from optiml.verify.exam import Exam
from optiml.verify.examiner import Examiner
from optiml.verify.frozen import breach, lost_switch
from optiml.verify.widen import corresponds, widened
from optiml.workers.machine import Machine, Workers

__all__ = ["apply", "reduce", "require_offered"]  # the parts of the protocol that are defined elsewhere
MOVES_NEED_BUILD = False
_KEPT_FREE = 4  # workers, for the preparation
_FAST_INTRINSIC = re.compile(
    r"__(exp|exp10|log|log2|log10|sin|cos|sincos|tan|tanh|pow|fdivide)f|rsqrtf|h2?(exp2?|tanh_approx)"
)
_RELOCATABLE = re.compile(r"-dc|--device-c|(-rdc|--relocatable-device-code)(=true)?")


def counterpart(given: Problem, problem: Problem, files: dict[str, str], main: str) -> Program:
    if extension.is_extension(given):
        return extension.counterpart(given, problem, files, main)
    files = {**given.files, **files}
    if isinstance(problem.form, Excerpted):
        files, change = problem.form.counterpart(files, main)
        if change:
            raise Refused(change)
    return _in_place_of(problem.entry().program, problem, files, main)


def spelled_arguments(problem: Problem) -> tuple[dict[str, str], ...]:
    return ()


def warm_up(problem: Problem, machine: Machine) -> None:
    """While the original compiles. A worker's first survey starts clang, and takes several times as long as others."""
    cpu, terms = machine.workers.cpu, Terms(machine.workers.place.card)
    if spare := cpu.workers[_KEPT_FREE:]:
        program = problem.entry().program
        for _ in spare:
            machine.threads.submit(cpu.run, moves, program, terms, None)


def study(problem: Problem, machine: Machine, *, with_oracle: bool) -> Studied:
    entry = problem.entry()
    wide = machine.threads.submit(_wide, entry, problem, machine) if with_oracle else None
    task = infer_task(problem, machine)
    original = nvcc.build(task.subject.program, task.subject.card.arch, task.subject.epilogue)
    return Studied(task, original, wide, entry.guess)


def vet_draft(program: Program) -> None:
    """Building it shows all that is wrong with it."""


def vet(exam: Exam, program: Program, workers: Workers | None, *, quick: bool = False) -> None:
    subject = exam.task.subject
    if change := breach(exam.task.origin.frozen, program) or lost_switch(subject.program, program):
        raise Refused(change)
    built = build(exam.task, exam.original, program, workers, quick=quick)
    least, targets = inspection.least_architecture(built), targets_in(program.flags) or exam.task.origin.targets
    if not may_use(least, targets) and least != inspection.least_architecture(exam.original):
        raise Refused(f"it uses instructions of sm_{least}, which the program's own build is not for")
    for symbol in inspection.lost_exports(exam.original, built):
        if not _is_private(subject.program, subject.card.arch, symbol):
            raise Refused(f"it no longer exports `{symbol}`")
    if (library := exam.task.origin.library) and (reason := raw_kernels.objection(program, library, subject.card.arch)):
        raise Refused(reason)
    for arch in exam.task.options.archs:
        try:
            nvcc.build(program, arch)
        except BuildError as error:
            raise Refused(f"it does not compile for sm_{arch}, which archs= names:\n{error}") from None


def build(task: Task, original: Build, program: Program, workers: Workers | None, *, quick: bool = False) -> Build:
    try:
        built = (quick_build if quick else nvcc.build)(program, task.subject.card.arch, task.subject.epilogue)
    except BuildError as error:
        raise Refused(f"it does not compile:\n{error}") from None
    if change := inspection.interface_change(original, built):
        raise Refused(change)
    return built


def make_ready(examiner: Examiner, built: Build) -> None:
    gpu_library(built)


def examine(examiner: Examiner, program: Program, built: Build) -> Verdict:
    verdict = examiner.examine(program, built)
    if verdict.status != "passed":
        return verdict
    words = read(joined(program)).identifiers - read(joined(examiner.exam.task.subject.program)).identifiers
    added = ", ".join(sorted(filter(_FAST_INTRINSIC.fullmatch, words)))
    notes = [f"It uses approximate intrinsics that the original does not: {added}."] if added else []
    return replace(verdict, notes=(*verdict.notes, *notes))


def moves(program: Program, terms: Terms, built: Build | None) -> list[Move]:
    return rewrites.moves(program, terms)


def _is_private(program: Program, arch: str, symbol: str) -> bool:
    """nvcc exports a stub for each `__device__` function, but without -rdc no other file can call one."""
    unit = parse(program.files, program.main, program.flags, arch)
    named = [each for each in unit.declarations if each.name == inspection.plain_name(symbol)]
    texts = [unit.files[each.place.file][slice(*each.place.span)] for each in named]
    is_device_only = {each.space for each in named} == {"device"} and not any("__host__" in text for text in texts)
    return is_device_only and not any(_RELOCATABLE.fullmatch(flag) for flag in program.flags)


def _wide(entry: Entry, problem: Problem, machine: Machine) -> tuple[Build, Signature] | None:
    program, card = widened(entry.program), machine.workers.place.card
    if program is None or problem.options.precision == "exact":
        return None
    try:
        nvcc.build(program, card.arch)  # first, so that it compiles beside the original
        signature = subject_of(entry, problem, machine).signature
        wide = describe(program, card, entry.parameters, [each.name for each in signature if each.kind == "global"])
        built = nvcc.build(program, card.arch, wide.epilogue)
    except (BuildError, InputError):
        return None
    return (built, wide.signature) if corresponds(signature, wide.signature) else None


def _in_place_of(original: Program, problem: Problem, files: dict[str, str], main: str) -> Program:
    """A bare candidate for a bare kernel gets a launcher in the same way."""
    name = original.entry.split("<")[0]
    if original.source != problem.files[problem.main] and read(files[main]).function(name) is None:
        return replace(problem, files=files, main=main).entry().program
    return replace(original, files=files, main=main)
