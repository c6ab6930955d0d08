import pytest

from optiml.core.records import Call, Launch
from optiml.verify.ordering import capture_obstacle, disorder
from tests.support import examiner_for, verdict_on

TWICE = """__global__ void twice(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
void run(const float* x, float* y, int n, cudaStream_t stream) {
    if (n <= 0) return;
    twice<<<(n + 255) / 256, 256, 0, stream>>>(x, y, n);
}
"""
THROUGH_A_WORKSPACE = """float* workspace;
    cudaMallocAsync(&workspace, n * sizeof(float), stream);
    twice<<<(n + 255) / 256, 256, 0, stream>>>(x, workspace, n);
    cudaMemcpyAsync(y, workspace, n * sizeof(float), cudaMemcpyDeviceToDevice, stream);
    cudaFreeAsync(workspace, stream);"""
OWN, SIDE, EVENT = 100, 200, 7


def launch(stream):
    return Launch("k", stream, 0, 0, (1, 1, 1), (1, 1, 1))


def call(kind, stream=0, number=0):
    return Call(kind, "cudaCall", stream, EVENT, number)


BLOCKING, FREE = call("stream", SIDE), call("stream", SIDE, 1)
FORK, JOIN = (call("record", OWN), call("wait", SIDE)), (call("record", SIDE), call("wait", OWN))


@pytest.mark.parametrize(
    ("calls", "stream", "complaint"),
    [
        ((launch(OWN), launch(OWN)), OWN, ""),
        ((FREE, *FORK, launch(SIDE), *JOIN), OWN, ""),
        ((FREE, *FORK, launch(SIDE), call("sync_stream", SIDE)), OWN, ""),
        ((BLOCKING, launch(SIDE)), 0, ""),
        ((call("copy", 0), launch(OWN)), OWN, "without waiting"),
        ((FREE, launch(SIDE), *JOIN), OWN, "without waiting"),
        ((FREE, launch(SIDE), call("sync_device")), 0, "without waiting"),
        ((FREE, *FORK, *JOIN, launch(SIDE)), OWN, "left running"),
    ],
)
def test_all_work_lies_between_the_callers_earlier_and_later_work(calls, stream, complaint):
    found = disorder(calls, stream)
    assert complaint in found
    assert bool(found) == bool(complaint)


def test_a_workspace_keeps_capture_if_it_comes_and_goes_on_the_stream_of_the_work():
    def obstacle(taken, freed, name="cudaMallocAsync"):
        release = [] if freed is None else [call("release", freed)]
        return capture_obstacle((Call("allocate", name, taken, 0, 0), launch(OWN), *release))

    assert obstacle(OWN, OWN) == ""
    assert all([obstacle(OWN, None), obstacle(0, OWN), obstacle(OWN, 0), obstacle(OWN, OWN, "cudaMalloc")])


def test_a_candidate_with_a_workspace_loses_nothing(device):
    candidate = TWICE.replace("twice<<<(n + 255) / 256, 256, 0, stream>>>(x, y, n);", THROUGH_A_WORKSPACE)
    examiner = examiner_for(TWICE, {"n": 1 << 20}, device)
    verdict = verdict_on(examiner, candidate)
    assert ("capture" in examiner.exam.holds, verdict.status, verdict.losses) == (True, "passed", {})
