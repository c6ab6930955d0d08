"""What the original's calls at small sizes show of its buffers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from optiml.core.formulas import evaluate
from optiml.core.scalars import is_leading_dimension
from optiml.core.workload import Generated
from optiml.inputs.kernel.index_arrays import index_arrays
from optiml.inputs.kernel.observer import Observer, Sample, is_exact

_PITCHED = re.compile(r"\((?P<rows>.+) - 1\) \* (?P<pitch>\w+) \+ (?P<width>\w+)")
_NOT_ZERO = "7"  # a limit that fills an array with values that pass a filter


@dataclass(frozen=True)
class Findings:
    extents: dict[str, str] = field(default_factory=dict)  # a buffer that is absent fits no formula
    limits: dict[str, str] = field(default_factory=dict)
    pinned: frozenset[str] = frozenset()
    unbounded: frozenset[str] = frozenset()  # the pinned arrays that a range would do for
    untouched: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    reach: dict[str, str] = field(default_factory=dict)  # those extents whose last element is really touched
    unpadded: dict[str, str] = field(default_factory=dict)  # the extents, less the padding after a last row
    layout: tuple[str, ...] = ()  # a leading dimension is at least its row's length
    needs: tuple[str, ...] = ()  # preconditions without which the original overruns a buffer or skips part of one
    problem: str = ""  # why nothing could be learned


def fit(observer: Observer, samples: Sequence[Sample]) -> Findings:
    formulas = observer.formulas(samples)
    indices = index_arrays(observer, samples, formulas)
    if indices.data:  # zeros hid what lies behind their tests
        filled = replace(observer, limits={**observer.limits, **dict.fromkeys(indices.data, _NOT_ZERO)})
        found = fit(filled, filled.samples() or samples)
        return replace(found, limits={name: each for name, each in found.limits.items() if name not in indices.data})
    if indices.limits != observer.limits:
        observer = replace(observer, limits=indices.limits)
        samples = observer.samples() or samples
        formulas = observer.formulas(samples)
    buffers = samples[0].seen.read
    untouched = frozenset(name for name in buffers if not any(each.seen.extents[name] for each in samples))
    written = frozenset(name for name in buffers if any(each.seen.written[name] for each in samples))
    extents = {name: formula for name, formula in formulas.items() if name not in indices.dependent}
    reach = {n: f for n, f in extents.items() if is_exact(f, n, samples) and not (observer.limits or indices.pinned)}
    shapes = {name: shape for name, formula in extents.items() if (shape := _PITCHED.fullmatch(formula))}
    layout = {
        _wide_enough(shape): None for name, shape in shapes.items() if _is_pitch(observer, shape, name in written)
    }
    padded = {
        name: f"{shape['rows']} * {shape['pitch']}" for name, shape in shapes.items() if _wide_enough(shape) in layout
    }
    pinned, unbounded = frozenset(indices.pinned), frozenset(indices.unbounded)
    return Findings(extents | padded, indices.limits, pinned, unbounded, untouched, written, reach, extents, (*layout,))


def _is_pitch(observer: Observer, shape: re.Match[str], is_written: bool) -> bool:
    """Rows that are written cannot overlap, so their distance is a leading dimension whatever it is called."""
    if is_leading_dimension(shape["pitch"]):
        return True
    overlapping = observer.wish(0) | {shape["pitch"]: 1}
    return is_written and shape["width"] in observer.sizes and bool(observer.see(overlapping, "races").races)


def _wide_enough(shape: re.Match[str]) -> str:
    return f"{shape['pitch']} >= {shape['width']}"


def races_on_random_indices(observer: Observer, found: Findings) -> bool:
    scalars = observer.wish(0)
    indices = {name: Generated("normal", limit=evaluate(limit, scalars)) for name, limit in found.limits.items()}
    return bool(observer.see(scalars, "races", indices).races)
