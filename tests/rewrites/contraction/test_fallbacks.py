from tests.rewrites.contraction.samples import all_rewritten, sample
from tests.rewrites.support import offered

CUBE = {"m": 4096, "n": 4096, "k": 4096}


def test_the_kernel_that_stays_for_other_cards_is_not_rewritten_again():
    before = sample("half_products")
    after = all_rewritten(before, "warpgroups", ["transposed"], CUBE)
    kernels = [{move.kernel for move in offered(text, "tensor_cores", CUBE)} for text in (before, after)]
    assert kernels == [{"transposed", "shifted"}, {"shifted"}]
