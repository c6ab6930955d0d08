import contextlib

import pytest

from optiml.runner.candidates import build_candidate
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.sanitizer import Sanitizer, SanitizerUnavailable, exclusion_option
from tests.support import examiner_for
from tests.toolchain.test_toolkits import script

SOURCE = """__global__ void twice(const float* x, float* y, int n) {
    __shared__ volatile float last[1];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
    // more
}
void run(const float* x, float* y, int n) { twice<<<(n + 63) / 64, 64>>>(x, y, n); }
"""
UNSEEN_IN_THE_OUTPUT = {
    "memcheck": "if (i < n && x[i + 1] == 12345.f) y[i] = 0;",
    "racecheck": "last[0] = i; if (i < n && last[0] < 0) y[i] = 0;",
}


@pytest.mark.parametrize("option", ["--kernel-name-exclude", "--kernel-regex-exclude"])
def test_an_option_is_spelled_as_the_sanitizers_help_has_it(tmp_path, option):
    script(tmp_path / "compute-sanitizer", f"echo '  {option} arg'")
    assert exclusion_option(tmp_path / "compute-sanitizer") == option


@pytest.mark.gpu
@pytest.mark.parametrize("tool", UNSEEN_IN_THE_OUTPUT)
def test_a_process_that_was_started_ahead_finds_what_a_new_one_does(tool):
    examiner = examiner_for(SOURCE, {"n": 1 << 20}, "cuda")
    exam, place = examiner.exam, examiner.workers.place
    subject, workloads = exam.task.subject, [exam.of("required")[0].workload]
    faulty = build_candidate(exam, subject.program.with_source(SOURCE.replace("// more", UNSEEN_IN_THE_OUTPUT[tool])))
    with gpu_lock(place, alone=False), contextlib.closing(Sanitizer(place)) as sanitizer:
        sanitizer.start_ahead()
        try:
            found = [sanitizer.find(tool, subject, built, workloads) for built in (faulty, faulty, exam.original)]
        except SanitizerUnavailable as error:
            pytest.skip(str(error))
    assert [each.partition(":")[0] for each in found] == [tool, tool, ""]
