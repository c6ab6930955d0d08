import numpy as np

from tests.rewrites.contraction.running import assert_runs_alike, integers
from tests.rewrites.contraction.samples import product, sample
from tests.rewrites.support import assert_golden, offered, refusal, rewritten

SIZES = {"images": 2, "channels": 72, "height": 12, "width": 10}


def test_a_permuted_layout_goes_through_a_tile():
    before = sample("layouts")
    assert_golden("tiled_transpose", before, rewritten(before, "tiled_transpose", SIZES))


def test_a_shared_array_that_is_read_by_column_is_padded():
    before = sample("layouts")
    assert_golden("pad_shared", before, rewritten(before, "pad_shared", SIZES))


def test_tiling_and_padding_keep_the_results():
    before = sample("layouts")
    after = rewritten(rewritten(before, "tiled_transpose", SIZES), "pad_shared", SIZES)
    count = 2 * 72 * 12 * 10
    arrays = integers(count), integers(72), integers(count, np.float16), integers(12 * 10)
    assert_runs_alike(before, after, *arrays, *SIZES.values())


def test_few_channels_get_a_long_thin_tile():
    best = offered(sample("layouts"), "tiled_transpose", {"images": 64, "channels": 3, "height": 224, "width": 224})[0]
    assert (best.settings["tile_m"], best.settings["tile_n"]) == (1024, 4)


def test_loads_that_follow_the_stores_are_declined():
    assert "no unconditional load" in refusal(product(start="b[i * n + j]"), "tiled_transpose")


def test_a_transpose_that_is_in_place_is_declined():
    assert "may overlap" in refusal(product(start="b[j * m + i]"), "tiled_transpose", aliases=(("b", "c"), ("c", "b")))


def test_an_array_without_conflicts_is_not_padded():
    assert "no bank conflicts" in refusal(sample("layouts").replace("[32][32]", "[32][33]"), "pad_shared")


def test_an_array_whose_address_is_taken_is_not_padded():
    flat = sample("layouts").replace(
        "tile[threadIdx.y][threadIdx.x] =", "(&tile[0][0])[threadIdx.y * 32 + threadIdx.x] ="
    )
    assert "may rely on the layout" in refusal(flat, "pad_shared")
