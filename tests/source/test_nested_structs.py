"""What a launch says about the members of its struct arguments."""

from tests.rewrites.support import view

SOURCE = """
namespace mesh {
struct Shape { int nx, ny; };
struct Field { Shape shape; const float* values; };
}
using namespace mesh;
__global__ void copy(Field f, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < f.shape.nx) out[i] = f.values[i];
}
void solve(const float* values, float* out, int nx) {
    mesh::Field f{};
    f.shape.nx = nx;
    f.values = values;
    copy<<<(nx + 63) / 64, 64>>>(f, out);
}
"""


def test_members_are_known_at_depth_and_under_another_spelling_of_their_type():
    facts = view(SOURCE, scalars={"nx": 700}).facts
    assert facts.timed("f.shape.nx") == 700 and "f.shape.nx" in facts.scalars
    assert not facts.may_alias("f.values", "out")
