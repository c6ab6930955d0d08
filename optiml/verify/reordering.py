"""Whether the order of the original's own reduction decides what it makes of NaN or infinities. Runs inside a worker.

`if (v > best)` from `best = x[0]` gives NaN only if the NaN comes first. A candidate that reduces in another order
cannot be held to that.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from optiml.core.workload import Generated, Planted, Special
from optiml.verify.case import Case
from optiml.verify.exam import Test

_KINDS: tuple[Special, ...] = ("nan", "-inf", "+inf")
_CLOSE, _CLOSE_IN_16_BITS = 2e-4, 0.02  # of the largest result: rounding stays far below this


def depends_on_order(test: Test, case_of: Callable[[Test], Case]) -> bool:
    """Reversing every input reverses every axis. If that only moves ordinary results about, it must these too."""

    names = [a.name for a in test.workload.allocations if isinstance(a.contents, Generated) and a.contents.planted]

    def with_planted(planted: Planted | None) -> Case:
        return case_of(replace(test, workload=test.workload.with_planted(planted, names)))

    planted = {each.planted.values for each in test.generated if each.planted}
    symmetric = _kept_by_reversal(with_planted(None))
    kinds = (kind for kind in _KINDS if planted & {kind, "nonfinite"})
    cases = (with_planted(Planted(kind, "rising")) for kind in kinds)
    return bool(symmetric) and any(symmetric - _kept_by_reversal(case) for case in cases if not case.out_of_scope)


def _kept_by_reversal(case: Case) -> set[tuple[str, int]]:
    """The lanes of the outputs that hold the same values, in any order, when the inputs are reversed."""
    arrays, stage, kept = case.arrays, case.fresh_stage(), set()
    for buffer in stage.buffers.values():
        elements = arrays.read(buffer.address, buffer.allocation.nbytes).reshape(-1, buffer.allocation.element.size)
        arrays.write(buffer.address, elements[::-1])
    case.run_original(stage, case.workload, None)
    for name, buffer in case.original.items():
        for index, lanes in enumerate(zip(buffer.lanes, stage.buffers[name].lanes, strict=True)):
            forward, backward = (np.sort(arrays.sample(lane, lane.count)) for lane in lanes)
            if lanes[0].is_float:
                close = _CLOSE if lanes[0].size > 2 else _CLOSE_IN_16_BITS
                margin = close * np.abs(forward[np.isfinite(forward)]).max(initial=0)
                is_kept = np.allclose(forward, backward, rtol=close, atol=margin, equal_nan=True)
            else:  # a position, such as that of a maximum, is mirrored
                is_kept = np.array_equal(forward, backward) or np.unique(forward + backward[::-1]).size == 1
            if is_kept:
                kept.add((name, index))
    return kept
