from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from optiml import rewrites
from optiml.toolchain.build import build
from optiml.toolchain.cards import card_named
from optiml.toolchain.flags import targets_in
from tests.rewrites.contraction.running import assert_falls_back_with_less_shared_memory, assert_runs_alike, integers
from tests.rewrites.contraction.samples import all_rewritten, product, sample
from tests.rewrites.support import assert_golden, offered, program_of, refusal, rewritten, terms_of, view

CUBE = {"m": 4096, "n": 4096, "k": 4096}
RAGGED = {"m": 136, "n": 72, "k": 200}  # aligned, with a tail on every side and more tiles of steps than stages


def test_a_scaled_bfloat16_product_goes_to_tensor_cores():
    before = sample("half_products")
    assert_golden("tensor_cores", before, all_rewritten(before, "tensor_cores", ["transposed"], CUBE))


def half_arguments(m, n, k):
    operands = [integers(count, ml_dtypes.bfloat16) for count in (k * m, k * n)]
    operands += [integers(count, np.float16) for count in (m * k, n * 2 * k)]
    return *operands, integers(m * n), integers(m * n, np.float16), m, n, k


def test_all_layouts_and_a_guarded_nest_keep_their_results_at_whole_and_odd_sizes():
    before = sample("half_products")
    after = all_rewritten(before, "tensor_cores", ["transposed"], CUBE)
    after = all_rewritten(after, "tensor_cores", ["shifted"], CUBE, {"blocks": 4})
    assert_runs_alike(before, after, *half_arguments(**RAGGED))
    assert_runs_alike(before, after, *half_arguments(13, 7, 67))
    assert_falls_back_with_less_shared_memory(before, after, *half_arguments(13, 7, 67))
    assert not view(after, "transposed", CUBE).may_be_timed


@pytest.mark.parametrize("arch", ["90a", "90"])
def test_warpgroups_keep_the_results_with_wgmma_and_without(arch):
    before = sample("half_batches")
    after = all_rewritten(
        before, "warpgroups", ["linear", "transposed"], CUBE | {"batches": 2}, {"tile_n": 128, "stages": 2}
    )
    after = after.replace("= 132;", "= 3;")  # so that a block takes several tiles
    m, n, k = 136, 144, 200
    arrays = [integers(count, np.float16) for count in (2 * m * k, n * k, 2 * m * n)]
    assert_runs_alike(before, after, *arrays, integers(2 * m * n), 2, m, n, k, arch=arch)
    assert ("wgmma.mma_async" in build(program_of(after), arch).ptx) == (arch == "90a")


def test_warpgroups_need_hopper_and_an_operand_without_guards():
    terms = replace(terms_of(CUBE), card=card_named("A100"))
    assert "9.0" in rewrites.refusals(program_of(sample("half_products")), terms)["warpgroups"]
    assert {move.kernel for move in offered(sample("half_products"), "warpgroups", CUBE)} == {"transposed"}


@pytest.mark.parametrize(
    ("flags", "is_offered"), [("-O3", True), ("-arch=sm_90", False), ("-gencode arch=compute_90a,code=sm_90a", True)]
)
def test_warpgroups_are_not_offered_where_the_users_flags_lack_wgmma(flags, is_offered):
    targets = tuple(targets_in(flags.split()))
    assert bool(offered(sample("half_products"), "warpgroups", CUBE, targets=targets)) == is_offered


def test_bytes_with_zero_points_are_multiplied_exactly():
    before = product(step="sum += (a[i * k + l] - 3) * ((int)b[l * n + j] - m % 7);").replace("float", "int")
    before = before.replace("const int*", "const signed char*")
    after = rewritten(before, "tensor_cores", CUBE)
    assert "static_assert((char)-1 < 0" not in after
    for m, n, k in ((72, 80, 400), (7, 9, 131)):
        a, b = (integers(count, np.int8) * 31 for count in (m * k, k * n))
        assert_runs_alike(before, after, a, b, integers(m * n, np.int32), m, n, k, rtol=0)


def test_plain_chars_are_multiplied_only_where_they_are_signed():
    plain = rewritten(product().replace("float", "int").replace("const int*", "const char*"), "tensor_cores", CUBE)
    assert "static_assert((char)-1 < 0" in plain


def test_floats_are_multiplied_in_tf32_under_fast_precision():
    after = rewritten(product(), "tensor_cores", RAGGED, precision="fast")
    m, n, k = RAGGED.values()
    assert_runs_alike(product(), after, *map(integers, (m * k, k * n, m * n)), m, n, k)


def test_floats_are_declined_at_the_default_precision():
    assert 'precision="fast"' in refusal(product(), "tensor_cores", CUBE)


def test_a_sum_of_differences_is_declined():
    distance = product(step="sum += fabsf(a[i * k + l] - b[l * n + j]);")
    assert "not one sum of products" in refusal(distance, "tensor_cores", CUBE, precision="fast")


def test_operands_that_are_never_whole_chunks_are_gathered():
    before = sample("half_products")
    after = all_rewritten(before, "tensor_cores", ["transposed"], {"m": 1001, "n": 1001, "k": 1001})
    assert_runs_alike(before, after, *half_arguments(13, 7, 67))


def test_an_older_card_is_declined():
    terms = replace(terms_of(CUBE), card=card_named("T4"))
    assert "capability 8.0" in rewrites.refusals(program_of(sample("half_products")), terms)["tensor_cores"]
