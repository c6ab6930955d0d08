import pytest

from optiml.rewrites import Declined
from tests.rewrites.support import offered, refusal, rewritten

SOURCE = """
#define ITEMS 4  // per thread; try: 8 or 2
constexpr int THREADS = 128;  // try: 128, 256
static constexpr bool STREAMING = false;  // Try: true
constexpr int WARP = 32;  // the entry: 1 of 2
__global__ void k(float* x) { x[threadIdx.x * ITEMS] = STREAMING; }
void solve(float* x) { k<<<1, THREADS>>>(x); }
"""


def test_each_listed_value_but_the_present_one_is_a_move():
    settings = [move.settings for move in offered(SOURCE, "alternatives")]
    assert settings == [{"ITEMS": 8}, {"STREAMING": "true"}, {"ITEMS": 2}, {"THREADS": 256}]


def test_only_the_value_changes():
    assert rewritten(SOURCE, "alternatives") == SOURCE.lstrip().replace("ITEMS 4", "ITEMS 8")


def test_without_a_list_it_declines():
    assert "lists other values" in refusal(SOURCE.replace("ry:", ""), "alternatives")


def test_a_value_that_other_code_uses_is_not_tried():
    assert {name for move in offered(SOURCE, "alternatives", shared=("ITEMS",)) for name in move.settings} == {
        "STREAMING",
        "THREADS",
    }


@pytest.mark.parametrize(("per_block", "is_right"), [("BLOCK", True), ("256", False)])
def test_a_block_changes_only_if_the_grid_still_covers_the_points(per_block, is_right):
    text = f"""#define BLOCK 256  // try: 128
    __global__ void k(float* x, int n) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 1; }}
    void solve(float* x, int n) {{ k<<<(n + {per_block} - 1) / {per_block}, BLOCK>>>(x, n); }}"""
    assert bool(offered(text, "constants")) == is_right
    if is_right:
        assert "#define BLOCK 128" in rewritten(text, "alternatives")
    else:
        with pytest.raises(Declined) as refused:
            rewritten(text, "alternatives")
        assert refused.value.code == "geometry"
