"""One call of `check`."""

from dataclasses import replace

from optiml.core.errors import UnsupportedError
from optiml.core.records import Verdict
from optiml.inputs.problem import Problem
from optiml.languages import language_of
from optiml.runner.candidates import Refused, build_candidate, equivalence
from optiml.runner.other_entries import Neighbours
from optiml.runner.prepare import prepare
from optiml.workers.machine import Machine, open_machine


def check_candidate(problem: Problem, files: dict[str, str], main: str, device: str) -> Verdict:
    with open_machine(device, problem.options.gpu, with_spare=False) as machine:
        try:
            return verdict_on_files(problem, files, main, machine)
        except Refused as reason:
            return Verdict("failed", str(reason))
        except UnsupportedError as reason:
            return Verdict("unsupported", str(reason))


def verdict_on_files(given: Problem, files: dict[str, str], main: str, machine: Machine) -> Verdict:
    language = language_of(given)
    problem = language.reduce(given, machine, prefers_launcher=True)
    program = language.counterpart(given, problem, files, main)
    # The candidate is whole already, so nothing is patched back, and its author may have changed any part.
    problem = replace(problem, form=None, origin=replace(problem.origin, frozen={}, is_toy=False))
    examiner = prepare(problem, machine)
    if sanitizer := examiner.workers.sanitizer:  # it opens the device while the candidate compiles
        sanitizer.start_ahead()
    built = build_candidate(examiner.exam, program, examiner.workers)
    verdict = equivalence(examiner, Neighbours(problem, examiner.exam, machine), program, built)
    if (
        "nonfinite" in verdict.losses.keys() & examiner.exam.required_properties
    ):  # a wrong result, not a lost convenience
        reason = f"{verdict.losses['nonfinite']} If no input is ever NaN or infinite, pass allow='nonfinite'."
        verdict = replace(verdict, status="failed", reason=reason)
    return replace(verdict, notes=(*examiner.exam.notes, *verdict.notes))
