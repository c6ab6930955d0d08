"""Building a candidate, and the whole check of one."""

from dataclasses import replace

from optiml.core.records import Program, Verdict
from optiml.languages import Refused, language_of
from optiml.runner.other_entries import Neighbours
from optiml.toolchain.build import Build
from optiml.toolchain.flags import targets_in
from optiml.verify import inspection
from optiml.verify.cliffs import with_cliffs
from optiml.verify.exam import Exam
from optiml.verify.examiner import Examiner
from optiml.workers.machine import Workers

__all__ = ["Refused", "build_candidate", "equivalence", "full_check", "may_win"]


def build_candidate(exam: Exam, program: Program, workers: Workers | None = None, *, quick: bool = False) -> Build:
    """Or Refused."""
    language = language_of(program)
    language.vet(exam, program, workers, quick=quick)
    return language.build(exam.task, exam.original, program, workers, quick=quick)


def full_check(examiner: Examiner, neighbours: Neighbours, program: Program, built: Build) -> Verdict:
    """All that a winner must pass. On a GPU, that includes its speed on other inputs."""
    verdict = equivalence(examiner, neighbours, program, built)
    is_timed = examiner.workers.place.is_gpu and may_win(examiner, verdict)
    return with_cliffs(verdict, examiner, built) if is_timed else verdict


def may_win(examiner: Examiner, verdict: Verdict) -> bool:
    return verdict.status == "passed" and not examiner.exam.required_properties & set(verdict.losses)


def equivalence(examiner: Examiner, neighbours: Neighbours, program: Program, built: Build) -> Verdict:
    verdict = neighbours.extend(language_of(program).examine(examiner, program, built), program)
    if verdict.status != "passed":
        return verdict
    form = neighbours.problem.form
    whole = form.confirm(form.patch_back(program)) if form else Verdict("passed")
    if whole.status != "passed":
        return whole
    notes, least = (*verdict.notes, *whole.notes, *_disclosures(examiner.exam, built)), _newer(examiner.exam, built)
    is_unusual = least.endswith("a") and not targets_in(program.flags)  # not even -arch=native gives it
    return replace(verdict, notes=notes, flag=_flag_for(least) if is_unusual else "")


def _newer(exam: Exam, built: Build) -> str:
    """The oldest target that has its instructions, unless that is the original's."""
    least = inspection.least_architecture(built)
    return "" if least == inspection.least_architecture(exam.original) else least


def _flag_for(arch: str) -> str:
    return f"-gencode=arch=compute_{arch},code=sm_{arch}"


def _disclosures(exam: Exam, built: Build) -> list[str]:
    notes = []
    if added := sorted(inspection.approximations(built) - inspection.approximations(exam.original)):
        notes.append(f"It uses approximate instructions that the original does not: {', '.join(added)}.")
    if least := _newer(exam, built):
        notes.append(f"It uses instructions that need {_flag_for(least)}.")
    if exam.task.options.compare:
        notes.append(f"{', '.join(exam.task.options.compare)} was judged by compare=, not by the usual tolerance.")
    return notes
