"""What several folders of tests share."""

import atexit
import contextlib
import functools
import tempfile
from dataclasses import replace
from pathlib import Path

from optiml.core.options import read_options
from optiml.inputs.problem import Problem
from optiml.runner.candidates import build_candidate
from optiml.runner.prepare import prepare
from optiml.verify.exam import first_at_each_size
from optiml.verify.examiner import Examiner
from optiml.workers.machine import open_machine

SUITE = Path(__file__).parents[1] / "benchmarks" / "suite"
_open = contextlib.ExitStack()
atexit.register(_open.close)
_examiners = {}


@functools.cache
def shared_machine(device="cpu"):
    return _open.enter_context(open_machine(device, None, with_spare=False))


def problem_of(source, args=None, **task):
    folder = Path(_open.enter_context(tempfile.TemporaryDirectory()))
    return Problem({"kernel.cu": source}, "kernel.cu", args, read_options(task), 0, folder)


def examiner_for(source, args=None, device="cpu", **task):
    """Preparing takes seconds, so tests of one original share the outcome."""
    key = repr((source, args, device, task))
    if key not in _examiners:
        _examiners[key] = prepare(problem_of(source, args, **task), shared_machine(device))
    return _examiners[key]


def verdict_on(examiner, candidate):
    """The full check."""
    program = examiner.exam.task.subject.program.with_source(candidate)
    return examiner.examine(program, build_candidate(examiner.exam, program))


def assert_same(original, candidate, task=None, **args):
    """The candidate passes the quick check at every test size, on the emulator, and gives up no property.

    `args` are the timed workload's scalars, and any arrays that cannot be inferred. `task` holds task keywords.
    """
    examiner = examiner_for(original, args, **(task or {}))
    exam = examiner.exam
    first_at_size = first_at_each_size(exam.of("required")).values()
    tests = tuple(replace(test, quick=test.quick or test in first_at_size) for test in exam.tests)
    built = build_candidate(exam, exam.task.subject.program.with_source(candidate))
    verdict, _ = Examiner(replace(exam, tests=tests), examiner.workers).screen(built)
    assert (verdict.status, verdict.reason, verdict.losses) == ("passed", "", {})
