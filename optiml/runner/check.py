"""One call of `check`."""

from dataclasses import replace

from optiml.core.errors import UnsupportedError
from optiml.core.records import Program, Verdict
from optiml.inputs.excerpt import Excerpted
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch import extension
from optiml.inputs.reduce import reduce
from optiml.languages.triton.entry import program_of
from optiml.runner.candidates import Refused, build_candidate, equivalence
from optiml.runner.other_entries import Neighbours
from optiml.runner.prepare import prepare
from optiml.source import read
from optiml.workers.machine import Machine, open_machine


def check_candidate(problem: Problem, files: dict[str, str], main: str, device: str) -> Verdict:
    with open_machine(device, problem.options.gpu, with_spare=False) as machine:
        try:
            return verdict_on_files(problem, files, main, machine)
        except Refused as reason:
            return Verdict("failed", str(reason))
        except UnsupportedError as reason:
            return Verdict("unsupported", str(reason))


def counterpart_of(given: Problem, problem: Problem, files: dict[str, str], main: str) -> Program:
    """Another version in the form of `problem`, which is `given` reduced."""
    if given.language == "triton":
        return program_of(given).with_source(files[main])
    if extension.is_extension(given):
        return extension.counterpart(given, problem, files, main)
    files = {**given.files, **files}
    if isinstance(problem.form, Excerpted):
        files, change = problem.form.counterpart(files, main)
        if change:
            raise Refused(change)
    return _in_place_of(problem.entry().program, problem, files, main)


def verdict_on_files(given: Problem, files: dict[str, str], main: str, machine: Machine) -> Verdict:
    problem = reduce(given, machine, prefers_launcher=True)
    program = counterpart_of(given, problem, files, main)
    # The candidate is whole already, so nothing is patched back, and its author may have changed any part.
    problem = replace(problem, form=None, origin=replace(problem.origin, frozen={}, is_toy=False))
    examiner = prepare(problem, machine)
    built = build_candidate(examiner.exam, program, examiner.workers)
    verdict = equivalence(examiner, Neighbours(problem, examiner.exam, machine), program, built)
    if (
        "nonfinite" in verdict.losses.keys() & examiner.exam.required_properties
    ):  # a wrong result, not a lost convenience
        reason = f"{verdict.losses['nonfinite']} If no input is ever NaN or infinite, pass allow='nonfinite'."
        verdict = replace(verdict, status="failed", reason=reason)
    return replace(verdict, notes=(*examiner.exam.notes, *verdict.notes))


def _in_place_of(original: Program, problem: Problem, files: dict[str, str], main: str) -> Program:
    """A bare candidate for a bare kernel gets a launcher in the same way."""
    name = original.entry.split("<")[0]
    if original.source != problem.files[problem.main] and read(files[main]).function(name) is None:
        return replace(problem, files=files, main=main).entry().program
    return replace(original, files=files, main=main)
