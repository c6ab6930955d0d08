import pytest

from optiml.core.errors import InputError
from optiml.core.events import Started
from optiml.core.records import Program, Terms
from optiml.inputs.pytorch.operator import custom_op
from optiml.toolchain.cards import card_named

torch = pytest.importorskip("torch")

# It names no stream, so everything in it has to be moved to PyTorch's.
SOURCE = """
__global__ void count(const float* x, float level, int* above, int n) {
    int i = blockIdx.x * 64 + threadIdx.x;
    if (i < n && x[i] > level) atomicAdd(above + i % 2, 1);
}
void count_above(const float* x, float level, int* above, int n) {
    cudaMemset(above, 0, 2 * sizeof(int));
    count<<<(n + 63) / 64, 64>>>(x, level, above, n);
}
"""
PROGRAM = Program({"count.cu": SOURCE}, "count.cu", "count_above")
BUFFERS = {"x": "input, float32[n]", "above": "output, int32[2]"}


@pytest.fixture(scope="module")
def operator():
    terms = Terms(card_named("H100"), ({"level": 0.5, "n": 100},), BUFFERS, assume=("n % 2 == 0",))
    return custom_op(Started(PROGRAM, PROGRAM.files, terms, "predicted", ("n=100",)), PROGRAM)


def expected(x, level):
    return (x.view(-1, 2) > level).sum(0).int()


def test_it_runs_eagerly_and_in_one_compiled_graph_for_any_size(operator, device):
    def counted(x):
        above = torch.empty(2, dtype=torch.int32, device=x.device)
        operator(x * 2, 0.25, above, n=x.numel())
        return above + 1

    compiled = torch.compile(counted, fullgraph=True, dynamic=True, backend="aot_eager")
    for n in (100, 258):
        x = torch.randn(n, device=device)
        assert counted(x).tolist() == compiled(x).tolist() == (expected(x * 2, 0.25) + 1).tolist()


@pytest.mark.parametrize(
    ("x", "n", "complaint"),
    [
        (torch.zeros(100).double(), 100, "must hold float32"),
        (torch.zeros(200)[::2], 100, "must be contiguous"),
        (torch.zeros(98), 100, "has 98 elements, and needs n = 100"),
        (torch.zeros(99), 99, "only where `n % 2 == 0`"),
    ],
)
def test_a_call_that_no_test_covered_is_refused(operator, x, n, complaint):
    with pytest.raises(InputError, match=complaint):
        operator(x, 0.5, torch.zeros(2, dtype=torch.int32), n)


@pytest.mark.gpu
def test_it_runs_on_the_current_stream_so_a_graph_can_capture_it(operator):
    x, above = torch.randn(1 << 16, device="cuda"), torch.zeros(2, dtype=torch.int32, device="cuda")
    operator(x, 0.0, above, x.numel())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        operator(x, 0.0, above, x.numel())
    x.normal_(mean=1)
    graph.replay()
    assert above.tolist() == expected(x, 0.0).tolist()
