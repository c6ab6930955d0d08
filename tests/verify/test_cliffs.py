from dataclasses import replace

import pytest

import optiml
from optiml.core.records import Verdict
from optiml.runner.prepare import prepare
from optiml.verify.cliffs import with_cliffs
from optiml.verify.examiner import Examiner
from optiml.verify.timing import Times
from optiml.workers.machine import open_machine
from tests.llm.server import serve
from tests.support import problem_of

SOURCE = """__global__ void k(const float* x, float* y, int n) {
    for (int i = blockIdx.x; i < n; i += gridDim.x) if (threadIdx.x == 0) y[i] = 2 * x[i];
}
void run(const float* x, float* y, int n) { k<<<4096, 32>>>(x, y, n); }
"""
FAST_AT_MULTIPLES = SOURCE.replace(
    "void run(const float* x, float* y, int n) { k",
    """__global__ void whole(const float* x, float* y) { int i = blockIdx.x * 256 + threadIdx.x; y[i] = 2 * x[i]; }
void run(const float* x, float* y, int n) { if (n > 0 && n % 256 == 0) whole<<<n / 256, 256>>>(x, y); else k""",
)


def test_a_fall_is_noted_and_a_lasting_loss_to_the_original_fails(monkeypatch):
    """Only a GPU has a clock, so the times are given."""
    with open_machine("cpu", None, with_spare=False) as machine:
        examiner = prepare(problem_of(SOURCE, {"n": 4096}), machine)
    examiner.exam = replace(examiner.exam, timed_seconds=0.01)

    def verdict(at_odd_size, on_a_second_look=None):
        def time(self, builds, rules):
            is_odd = self.exam.timed[0][0].workload.scalars["n"] == 4095
            own = 1.0 if not is_odd else at_odd_size if rules[0].fewest == 1 else on_a_second_look or at_odd_size
            original = 0.5 if "rising" in self.exam.timed[0][0].label else 10.0  # which leaves it nothing to do
            return [Times([[own if built == "candidate" else original]]) for built in builds]

        monkeypatch.setattr(Examiner, "time", time)
        return with_cliffs(Verdict("passed"), examiner, "candidate")

    assert verdict(1.4).cliffs == [] and "5 other inputs" in verdict(1.4).notes[0]
    assert verdict(10.5).status == "passed" and "n=4095" in verdict(10.5).cliffs[0]
    assert verdict(12).status == "failed" and "slower than the original on n=4095" in verdict(12).reason
    assert verdict(12, on_a_second_look=10).status == "passed"


@pytest.mark.gpu
def test_a_winner_that_is_fast_only_at_round_sizes_is_reported():
    with serve([f"```cuda\n{FAST_AT_MULTIPLES}```"]):
        result = optiml.optimize(SOURCE, {"n": 1 << 22}, model="m", rewrites=False, candidates=1, device="cuda")
    (note,) = (note for note in result.assumptions if note.startswith("Cliff"))
    assert result.speedup > 3
    assert "n=4194303" in note
