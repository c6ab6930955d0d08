"""Whether a draft is fit to stand as the original. Runs inside a worker.

An original is taken to be right, and a test on which it fails is left out. A model's first kernel gets no such trust.
"""

from dataclasses import replace

import numpy as np

from optiml.core.options import Reference
from optiml.verify.case import Case
from optiml.verify.checker import checker_at, failure, host_access
from optiml.verify.exam import Exam
from optiml.workers.detect import Place

# Unstable arithmetic explains an error of this share of the largest true value, and does not excuse it. Where tiny
# inputs make that value tiny too, the first test's counts, or no kernel in single precision could pass.
_GROSS = 0.02


def unfitness(place: Place, exam: Exam) -> str:
    """The first test on which the exam's original faults or departs from the reference, or nothing."""
    checker, reference = checker_at(place), exam.task.options.reference
    # The bounds must come from the draft's rounding alone, not from its distance to the reference.
    alone = replace(exam, task=replace(exam.task, options=replace(exam.task.options, reference=None)))
    ordinary: dict[str, float] = {}
    for test in exam.of("required"):
        case = checker.case(alone, test)
        fault = case.out_of_scope or host_access(case.outcome)
        if reference and not fault:
            fault = _departure(case, reference, ordinary)
        if fault:
            return failure(test.label, fault)
    return ""


def _departure(case: Case, reference: Reference, ordinary: dict[str, float]) -> str:
    for name, truth in case.reference_answers(reference).items():
        if name not in case.original:
            if not np.array_equal(case.initial[name].to_numpy().astype(np.float64), truth, equal_nan=True):
                return f"it does not write `{name}`"
            continue
        got = case.original[name].to_numpy()
        if got.size != truth.size:
            return f"it treats `{name}` as {got.size} values, and the reference gives {truth.size}"
        with np.errstate(all="ignore"):
            expected = truth.astype(got.dtype)
            known = np.isfinite(expected.astype(np.float64))
            error = np.where(known, np.nan_to_num(np.abs(got.astype(np.float64) - truth), nan=np.inf, posinf=np.inf), 0)
        buffer = case.original[name].clone()
        case.arrays.write(buffer.address, np.where(known, expected, got))
        largest = float(np.abs(truth[known]).max(initial=1e-30))
        scale = max(largest, ordinary.setdefault(name, largest))
        is_gross = np.isinf(error).any() or np.mean(error > _GROSS * scale) > 0.01
        if is_gross or case.difference({**case.original, name: buffer}):
            worst = int(error.argmax())
            return f"`{name}[{worst}]` is {float(got[worst]):.9g}, but the reference gives {truth[worst]:.9g}"
    return ""
