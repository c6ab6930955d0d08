import pytest

from tests.rewrites.reduction.running import assert_agree, blank, kernel, normal
from tests.rewrites.support import assert_golden, offered, refusal, rewritten

SIZES = {"rows": 4096, "cols": 1024, "n": 1 << 24}
SHAPES = ((1, 1), (3, 256), (5, 333))


def test_trees_become_shuffles():
    source = kernel("block_per_row")
    new = rewritten(source, "shuffle_trees", SIZES)
    assert_golden("shuffle_trees", source, new)
    assert_agree(source, new, *([normal(r * c), blank(r * c), r, c] for r, c in SHAPES))


def test_a_block_for_each_row_gains_packs_and_keeps_the_row_in_registers():
    source = kernel("block_per_row")
    new = rewritten(source, "lanes_per_row", SIZES, {"lanes": 32, "packs": 2})
    assert new.count("load_pack(x_values") == 1
    assert_agree(source, new, *([normal(r * c), blank(r * c), r, c] for r, c in SHAPES))


def test_gathering_by_the_first_thread_or_by_shared_atomics_counts_as_a_tree():
    source = kernel("serial_gather")
    new = rewritten(source, "lanes_per_row", SIZES)
    assert "partial[" not in new
    assert_agree(source, new, *([normal(r * c), r, c] for r, c in SHAPES))


def test_both_stages_of_a_reduction_are_rewritten():
    source = kernel("two_stages")
    new = rewritten(rewritten(source, "lanes_per_row", SIZES), "lanes_per_row", SIZES)
    assert "group_max<ROW_LANES" in new
    assert "group_sum<ROW_LANES" in new
    assert_agree(source, new, *([normal(n), blank(-(-n // 64)), blank(1), n] for n in (1, 256, 1000)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("s < 128; s <<= 1", "s < 64; s <<= 1"),  # half of the leaves
        ("part[at + s]", "part[at + 1]"),  # some leaves twice
        ("part[0] / n", "part[0] + part[64]"),
    ],
)
def test_what_is_not_a_whole_reduction_stays(old, new):
    assert "more than a whole reduction" in refusal(kernel("tree_atomic").replace(old, new), "shuffle_trees", SIZES)


def test_a_first_value_that_every_thread_counts_is_not_counted_once():
    source = kernel("block_per_row").replace("buffer[tid] = 0.0f", "buffer[tid] = 1.0f")
    assert "every thread counts" in refusal(source, "lanes_per_row", SIZES)
    assert offered(source, "shuffle_trees", SIZES)
