from pathlib import Path

from optiml.inputs.kernel.repairs import without_removed_calls


def test_a_warp_intrinsic_without_a_mask_keeps_to_the_active_lanes():
    source = Path(__file__).with_name("cases").joinpath("divergent_shuffle.cu").read_text()
    files, _ = without_removed_calls({"k.cu": source})
    assert "m=__ballot_sync(__activemask(), 1);\n    v-=__shfl_sync(__activemask(), v,__ffs(m)-1);" in files["k.cu"]
