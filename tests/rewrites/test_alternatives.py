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
