"""A member of a struct in memory as a loop's accumulator."""

import pytest

from tests.rewrites.contraction.running import assert_runs_alike, integers
from tests.rewrites.support import declined, rewritten

TYPES = """
struct Pair { float x, y; __device__ void operator+=(const Pair& o) { x += o.x; y += o.y; } };
struct Body { Pair pull; float at, heat; };
union Either { float at, heat; };
"""


def program(**kernels):
    head = "(Body* bodies, int n) {\n    int i = blockIdx.x * 64 + threadIdx.x;\n    if (i >= n) return;\n"
    texts = [
        f"__global__ void {name}{head}    Body& self = bodies[i];\n    {body}\n}}\n" for name, body in kernels.items()
    ]
    launches = "".join(f"    {name}<<<(n + 63) / 64, 64>>>(bodies, n);\n" for name in kernels)
    return f'{TYPES}{"".join(texts)}extern "C" void solve(Body* bodies, int n) {{\n{launches}}}\n'


def test_members_stay_in_registers_while_the_loop_reads_others_of_any_element():
    before = program(
        own="for (int j = 0; j < n; j++) { self.heat += j; self.at -= 2; }",
        others="""self.pull = {0, 1};
        for (int j = 0; j < n; j++) {
            if (j != i) self.pull += Pair{bodies[j].at - self.at, 1};
            self.heat += bodies[j].at;
        }""",
    )
    after = rewritten(rewritten(before, "register_accumulator"), "register_accumulator")
    assert "Pair pull_acc = {0, 1};" in after and "heat_acc += bodies[j].at;" in after
    assert_runs_alike(before, after, integers(4 * 70), 70)


@pytest.mark.parametrize(
    "loop",
    [
        "for (int j = 0; j < n; j++) self.heat += bodies[j].heat;",
        "for (int j = 0; j < n; j++) { Body other = bodies[j]; self.heat += other.heat; }",
        "Either* e = (Either*)bodies; for (int j = 0; j < n; j++) e[i].heat += e[j].at;",
    ],
)
def test_a_member_that_the_loop_may_also_read_elsewhere_stays_in_memory(loop):
    (refusal,) = declined(program(work=loop), "register_accumulator")
    assert refusal.code == "dependence"
