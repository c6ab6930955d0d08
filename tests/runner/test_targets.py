"""A winner is timed for sm_90a, but the user's own build may be for less."""

from types import SimpleNamespace

import pytest

from optiml.inputs.reduce import reduce
from optiml.report.outcome import proviso
from optiml.runner.candidates import Refused, build_candidate, equivalence
from optiml.runner.other_entries import Neighbours
from optiml.runner.prepare import prepare, terms_of
from tests.support import problem_of, shared_machine

KERNEL = "__global__ void fill(float* y, int n) { if (threadIdx.x < n) y[threadIdx.x] = 1; }\n"
PLAIN = KERNEL + 'extern "C" void solve(float* y, int n) { fill<<<1, 128>>>(y, n); }\n'
EXTENSION = f"""#include <torch/extension.h>
{KERNEL}
void forward(torch::Tensor y) {{ fill<<<1, 128>>>(y.data_ptr<float>(), y.numel()); }}
"""


def with_wgmma(examiner):
    program = examiner.exam.task.subject.program
    return program.with_source(program.source.replace("{ if", '{ asm volatile("wgmma.fence.sync.aligned;"); if'))


def test_an_extension_gets_no_instructions_that_pytorch_does_not_build_for():
    examiner = prepare(reduce(problem_of(EXTENSION, {"y_numel": 100}), shared_machine()), shared_machine())
    assert terms_of(examiner.exam).arch == "90"
    with pytest.raises(Refused, match="sm_90a"):
        build_candidate(examiner.exam, with_wgmma(examiner))


def test_the_headline_of_a_plain_file_gives_the_flag_that_its_winner_needs():
    problem = problem_of(PLAIN, {"n": 100})
    examiner = prepare(problem, shared_machine())
    assert terms_of(examiner.exam).arch == "90a"
    program = with_wgmma(examiner)
    built = build_candidate(examiner.exam, program)
    verdict = equivalence(examiner, Neighbours(problem, examiner.exam, shared_machine()), program, built)
    assert proviso(SimpleNamespace(verdict=verdict)) == " if built with -gencode=arch=compute_90a,code=sm_90a"
