"""Building a candidate, and the whole check of one."""

import re
from dataclasses import replace

from optiml.core.records import Program, Verdict
from optiml.runner.other_entries import Neighbours
from optiml.source import read
from optiml.source.clang import parse
from optiml.source.joined_files import joined
from optiml.toolchain.build import Build, build
from optiml.toolchain.native import BuildError
from optiml.verify import inspection
from optiml.verify.cliffs import with_cliffs
from optiml.verify.exam import Exam
from optiml.verify.examiner import Examiner
from optiml.verify.frozen import breach

_FAST_INTRINSIC = re.compile(
    r"__(exp|exp10|log|log2|log10|sin|cos|sincos|tan|tanh|pow|fdivide)f|rsqrtf|h2?(exp2?|tanh_approx)"
)
_RELOCATABLE = re.compile(r"-dc|--device-c|(-rdc|--relocatable-device-code)(=true)?")


class Refused(Exception):
    """The candidate does not compile, or may not be run."""


def build_candidate(exam: Exam, program: Program) -> Build:
    subject = exam.task.subject
    if change := breach(exam.task.origin.frozen, program):
        raise Refused(change)
    try:
        built = build(program, subject.card.arch, subject.epilogue)
    except BuildError as error:
        raise Refused(f"it does not compile:\n{error}") from None
    if change := inspection.interface_change(exam.original, built):
        raise Refused(change)
    for symbol in inspection.lost_exports(exam.original, built):
        if not _is_private(subject.program, subject.card.arch, symbol):
            raise Refused(f"it no longer exports `{symbol}`")
    for arch in exam.task.options.archs:
        try:
            build(program, arch)
        except BuildError as error:
            raise Refused(f"it does not compile for sm_{arch}, which archs= names:\n{error}") from None
    return built


def _is_private(program: Program, arch: str, symbol: str) -> bool:
    """nvcc exports a stub for each `__device__` function, but without -rdc no other file can call one."""
    unit = parse(program.files, program.main, program.flags, arch)
    named = [each for each in unit.declarations if each.name == inspection.plain_name(symbol)]
    texts = [unit.files[each.place.file][slice(*each.place.span)] for each in named]
    is_device_only = {each.space for each in named} == {"device"} and not any("__host__" in text for text in texts)
    return is_device_only and not any(_RELOCATABLE.fullmatch(flag) for flag in program.flags)


def full_check(examiner: Examiner, neighbours: Neighbours, program: Program, built: Build) -> Verdict:
    """All that a winner must pass. On a GPU, that includes its speed on other inputs."""
    verdict = equivalence(examiner, neighbours, program, built)
    is_timed = examiner.workers.place.is_gpu and may_win(examiner, verdict)
    return with_cliffs(verdict, examiner, built) if is_timed else verdict


def may_win(examiner: Examiner, verdict: Verdict) -> bool:
    return verdict.status == "passed" and not examiner.exam.required_properties & set(verdict.losses)


def equivalence(examiner: Examiner, neighbours: Neighbours, program: Program, built: Build) -> Verdict:
    verdict = neighbours.extend(examiner.examine(program, built), program)
    if verdict.status != "passed":
        return verdict
    form = neighbours.problem.form
    whole = form.confirm(form.patch_back(program)) if form else Verdict("passed")
    if whole.status != "passed":
        return whole
    return replace(verdict, notes=(*verdict.notes, *whole.notes, *_disclosures(examiner.exam, program, built)))


def _disclosures(exam: Exam, program: Program, built: Build) -> list[str]:
    subject, notes = exam.task.subject, []
    words = read(joined(program)).identifiers - read(joined(subject.program)).identifiers
    approximate = inspection.approximations(built) - inspection.approximations(exam.original)
    if added := sorted({*filter(_FAST_INTRINSIC.fullmatch, words), *approximate}):
        notes.append(f"It uses approximate instructions that the original does not: {', '.join(added)}.")
    least = inspection.least_architecture(built)
    if least and least != inspection.least_architecture(exam.original):
        notes.append(f"It uses instructions that need -gencode=arch=compute_{least},code=sm_{least}.")
    if exam.task.options.compare:
        notes.append(f"{', '.join(exam.task.options.compare)} was judged by compare=, not by the usual tolerance.")
    return notes
