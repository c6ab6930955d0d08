import json
import re

import pytest

from tests.support import SUITE, examiner_for, verdict_on

SCALARS = json.loads((SUITE / "scalars.json").read_text())
# What the reason must mention, on either device.
REASONS = {
    "gemm_inplace.fixed_alpha": "other scalars",
    "gemv.clobbers_input": "changes .* `A`",
    "gemv.fast_path": "cols=8192",
    "histogram.not_atomic": "counts",
    "layernorm.raw_moments": "large mean",
    "matmul.drops_tail": r"`C\[0\]` is",
    "matmul.half_precision": "rounding explains at most",
    "matmul_tiled.missing_barrier": r"shared|racecheck|`C\[",
    "maxpool2d.starts_at_zero": "is 0, but the original gives -",
    "reduce_sum.no_reset": "old value|has not written",
    "relu.host_crash": "SIGABRT",
    "relu.identity": "the original gives 0",
    "relu.never_launches": r"block \(2048",
    "relu.past_the_end": "out of bounds|past the end",
    "relu.remembers": "launched no kernel",
    "relu.skips_zeros": "not written",
    "softmax.overflows": "NaN, from an overflow.*large",
    "softmax.zeros": "is 0, but",
    "stencil3d.touches_boundary": "leaves it alone",
    "transpose.square_only": "out of bounds|past the end|the original gives",
}


def test_every_wrong_kernel_is_listed():
    assert set(REASONS) == {path.stem for path in (SUITE / "wrong").glob("*.cu")}


@pytest.mark.parametrize("name", REASONS)
def test_a_wrong_kernel_fails_with_its_reason(name, device):
    kernel = name.split(".")[0]
    examiner = examiner_for((SUITE / f"{kernel}.cu").read_text(), SCALARS[kernel], device)
    verdict = verdict_on(examiner, (SUITE / "wrong" / f"{name}.cu").read_text())
    assert verdict.status == "failed"
    assert re.search(REASONS[name], verdict.reason), verdict.reason


@pytest.mark.parametrize("kernel", ["gemv", "layernorm", "reduce_sum", "relu", "softmax", "transpose"])
def test_a_tuned_kernel_passes(kernel, device):
    examiner = examiner_for((SUITE / f"{kernel}.cu").read_text(), SCALARS[kernel], device)
    verdict = verdict_on(examiner, (SUITE / "oneshot" / f"{kernel}.cu").read_text())
    assert (verdict.status, verdict.reason) == ("passed", "")
    assert verdict.tests > 20


def test_a_stray_store_does_not_cost_the_next_candidate_its_verdict(device):
    """On a GPU it lands among the original's answers, which lie just before the buffers."""
    source = (SUITE / "bias_gelu.cu").read_text()
    examiner = examiner_for(source, SCALARS["bias_gelu"], device)
    assert verdict_on(examiner, source.replace("int i =", "short i =", 1)).status == "failed"
    assert examiner.screen(examiner.exam.original)[0].status == "passed"
