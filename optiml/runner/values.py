"""What the timed inputs hold, in a few words. The speed of a sort, a histogram or a selection depends on it."""

import numpy as np

from optiml.core.signature import numpy_dtype
from optiml.core.workload import Allocation, Generated
from optiml.verify.exam import Exam

_SAMPLE = 1 << 16


def timed_values(exam: Exam) -> dict[str, str]:
    unread = {*exam.overwritten, *exam.task.options.scratch}
    inputs = (each for each in exam.timed[0][0].workload.allocations if each.name not in unread)
    return {each.name: words for each in inputs if (words := _described(each))}


def _described(allocation: Allocation) -> str:
    contents, element = allocation.contents, allocation.element
    if not element.lanes or not element.is_uniform or not allocation.count:
        return ""
    if isinstance(contents, Generated):
        if contents.limit is not None:
            return f"evenly spread indices below {contents.limit}"
        if element.has_integers:
            return "evenly spread integers"
        return "standard normal values" if contents.distribution == "normal" else "positive values near 1"
    values = np.load(contents.path, mmap_mode="r").view(numpy_dtype(element.lanes[0].dtype))
    with np.errstate(all="ignore"):
        sample = values[:: max(1, len(values) // _SAMPLE)].astype(np.float64)
        if not (sample := sample[np.isfinite(sample)]).size:
            return ""
        spelling = "{:.0f}" if element.has_integers else "{:.2g}"
        low, first, median, third, high = map(spelling.format, np.quantile(sample, [0, 0.25, 0.5, 0.75, 1]))
    return f"values from about {low} to {high}, with quartiles {first}, {median} and {third}"
