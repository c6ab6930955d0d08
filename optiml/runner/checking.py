"""One call of `check`."""

from dataclasses import replace

from optiml.errors import UnsupportedError
from optiml.records import Program, Verdict
from optiml.runner.candidates import Refused, build_candidate, full_check
from optiml.runner.machine import open_machine
from optiml.runner.neighbours import Neighbours
from optiml.runner.prepare import prepare
from optiml.runner.problem import Problem
from optiml.source import read


def check_candidate(problem: Problem, files: dict[str, str], main: str, device: str) -> Verdict:
    original = problem.entry().program
    with open_machine(device, problem.options.gpu, with_spare=False) as machine:
        program = _in_place_of(original, problem, files, main)
        try:
            examiner = prepare(problem, machine)
            built = build_candidate(examiner.exam, program)
            verdict = full_check(examiner, Neighbours(problem, examiner.exam, machine), program, built)
        except Refused as reason:
            return Verdict("failed", str(reason))
        except UnsupportedError as reason:
            return Verdict("unsupported", str(reason))
    return replace(verdict, notes=(*examiner.exam.notes, *verdict.notes))


def _in_place_of(original: Program, problem: Problem, files: dict[str, str], main: str) -> Program:
    """A bare candidate for a bare kernel gets a launcher in the same way."""
    files = {**problem.files, **files}
    name = original.entry.split("<")[0]
    if original.source != problem.files[problem.main] and read(files[main]).function(name) is None:
        return replace(problem, files=files, main=main).entry().program
    return replace(original, files=files, main=main)
