"""Completing the user's arguments into workloads."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from optiml.core.errors import InputError
from optiml.core.formulas import broken, evaluate, names_in
from optiml.core.options import Options
from optiml.core.probe import Map, Mode, Probe, Sighting
from optiml.core.records import Card, launches
from optiml.core.scalars import SMALL, is_exponent, is_leading_dimension, plain_default, satisfying, small_default
from optiml.core.task import Origin, Shapes, Subject, Task
from optiml.core.workload import Number, Pointer, Stored, Workload
from optiml.inputs.kernel.arguments import require_fit
from optiml.inputs.kernel.entry import Entry
from optiml.inputs.kernel.extents import Findings, fit, races_on_random_indices
from optiml.inputs.kernel.observer import PATIENCE_SECONDS, ROOM_BYTES, Observer, OutOfPatience, divisions_in
from optiml.inputs.kernel.preconditions import needs_to_run, with_needs, with_preconditions
from optiml.inputs.kernel.questions import ask_if_needed, quoted, require_preconditions
from optiml.surrogate import forecast

_TYPICAL_SIZE = 1024
_MOST_ELEMENTS = 1 << 26  # in the largest buffer: several times any L2 cache
_MOST_MILLISECONDS = 50.0  # forecast for the original, which a search calls some dozens of times
_MANY_LAUNCHES = 64  # at a small size. They then grow with it, and a trace of the largest call would never end
_UNLIKE = "the program's buffers do not follow its scalars as they do at small sizes"


def infer(
    subject: Subject,
    options: Options,
    given: Sequence[Workload],
    tests: Sequence[Workload],
    ranges: Mapping[str, str],
    expressions: Sequence[str],
    probe: Probe,
    map: Map,
    entry: Entry,
    origin: Origin,
) -> Task:
    """`given` and `tests` hold what the user supplied of each workload, or what was captured from a program."""
    integers = [parameter.name for parameter in subject.signature if parameter.is_integer]
    defaults = _defaults(subject, given[0], options.assume, integers, expressions)
    first = _overlay(subject.blank_workload().with_arguments({**defaults}), given[0])
    for formula in (*options.assume, *options.extents.values()):
        evaluate(formula, first.scalars)
    _require_ranges(ranges, first)
    has_views = any(isinstance(each, Pointer) and each.offset for each in first.arguments.values())
    longest = max((first.scalars[name] for name in integers), default=0)
    windows = [
        n
        for n in integers
        if SMALL < first.scalars[n] <= longest / 4 and (small_default(n, expressions) or 99) <= SMALL
    ]
    exponents = [n for n in integers if first.scalars[n] > SMALL and is_exponent(n, expressions)]
    typical = first.with_arguments(dict.fromkeys(windows, 3) | dict.fromkeys(exponents, 7))
    is_captured = bool(origin.groups) and all(isinstance(each.contents, Stored) for each in first.allocations)
    observer = Observer(probe, map, typical, integers, options.assume, expressions, ranges, is_captured)
    found, as_it_is = _findings(observer, first)
    sized = {*options.extents, *(each.name for each in given[0].allocations)}
    if broken(found.needs, first.scalars) and not origin.groups and all(a.name in sized for a in first.allocations):
        found = as_it_is  # the caller's buffers may be padded for it
    if is_captured and (broken((*found.needs, *found.layout), first.scalars) or _shortage(first, found)):
        found = Findings(problem=_UNLIKE)
    if is_captured and found.limits and races_on_random_indices(replace(observer, deadline=math.inf), found):
        found = replace(found, limits={}, pinned=found.pinned | set(found.limits))  # the program's may all differ
    shapes = _shapes(first, given[0], found, options, resizable=not (has_views or entry.fixed_launch))
    shapes = replace(shapes, windows=frozenset((*windows, *exponents)))
    if is_captured and (origin.keeps_values or (not shapes.resizable and _needs_its_values(first, shapes, probe))):
        shapes = replace(shapes, pinned=frozenset(each.name for each in first.allocations), resizable=False)
    ask_if_needed(first, given[0], found, shapes, entry.guess)
    require_preconditions(first, found, shapes, probe, entry.guess)

    pitches = [each.partition(" >= ")[0] for each in found.layout]
    open_sizes = [
        n for n in integers if n not in given[0].arguments and (defaults[n] >= _TYPICAL_SIZE // 2 or n in pitches)
    ]
    if open_sizes:
        defaults |= _default_sizes(first, subject.card, shapes, open_sizes, probe)
    base = subject.blank_workload().with_arguments({**defaults})
    workloads = [_completed(_overlay(base, each), shapes, index) for index, each in enumerate(given)]
    base = base.with_arguments({**workloads[0].scalars})
    extra = [_completed(_overlay(base, each), shapes, 100 + index) for index, each in enumerate(tests)]
    for workload in (*workloads, *extra):
        require_fit({each.name: each.nbytes for each in workload.allocations}, subject.card, workload.label)
        if shortage := _shortage(workload, found):
            raise InputError(f"{shortage} {probe(workload, 'trace').fault}".rstrip())
    notes = _assumptions(workloads[0], given[0], shapes, found, entry.fixed_launch, origin)
    return Task(subject, options, shapes, tuple(workloads), tuple(extra), tuple(notes), origin=origin)


def larger_sizes(task: Task, probe: Probe) -> dict[str, Number]:
    """The scalars that would make the first workload fill a large GPU, if it can grow."""
    workload, shapes = task.workloads[0], task.shapes
    scalars = workload.scalars
    names = [name for name in scalars if name in shapes.sizes and scalars[name] > SMALL and name not in shapes.windows]
    generated = shapes.resized(workload, {})
    sizes = _default_sizes(generated, task.subject.card, shapes, names, probe) if generated and names else {}
    return sizes if math.prod(sizes.values()) > math.prod(scalars[name] for name in sizes) else {}


def _findings(observer: Observer, first: Workload) -> tuple[Findings, Findings]:
    """With the preconditions that the original turns out to need, and without them."""
    found = Findings(limits=dict(observer.limits), problem=f"Studying it took more than {PATIENCE_SECONDS} s.")
    try:
        samples, needs = observer.samples(), tuple[str, ...]()
        if not (samples or observer.is_captured) and (needs := needs_to_run(observer)):
            strict = replace(observer, conditions=(*observer.conditions, *needs))
            if not broken(needs, first.scalars) and (samples := strict.samples()):
                observer = strict
        found = replace(fit(observer, samples), needs=needs) if samples else replace(found, problem=_obstacle(observer))
        whole = with_preconditions(observer, samples, found, first.scalars)
        return with_needs(whole, found.needs), found
    except OutOfPatience:
        return found, found


def _obstacle(observer: Observer) -> str:
    scalars = observer.wish(0)
    seen = observer.see(scalars, "run")
    cause = seen.problem.rstrip(".") or "It touches none of its buffers"
    cause += f", with {Workload((), {**scalars}).label}." if scalars and not seen.unsupported else "."
    return (
        f"{cause} That length is all that OptiML can offer for a trial."
        if seen.strays and str(ROOM_BYTES) in cause
        else cause
    )


def _require_ranges(ranges: Mapping[str, str], first: Workload) -> None:
    for name, formula in ranges.items():
        limit, dtype = evaluate(formula, first.scalars), first.allocation(name).element.lanes[0].dtype
        if not isinstance(limit, int) or limit < 1 or (not names_in(formula) and limit > _most_values(dtype)):
            raise InputError(
                f"`{name}` cannot hold randint(0, {formula}): give a whole limit from 1 that fits {dtype}."
            )


def _most_values(dtype: str) -> float:
    return np.iinfo(dtype).max + 1 if "int" in dtype else math.inf


def _needs_its_values(workload: Workload, shapes: Shapes, probe: Probe) -> bool:
    """Whether other floating-point values lead the original astray, as positions that index a grid do."""
    return bool(
        probe(shapes.refilled(workload, {each.name: "large" for each in workload.allocations}, 0), "trace").fault
    )


def _defaults(
    subject: Subject, given: Workload, assume: tuple[str, ...], integers: list[str], expressions: Sequence[str]
) -> dict[str, Number]:
    scalars: dict[str, Number] = {}
    for position, parameter in enumerate(p for p in subject.signature if p.kind == "scalar"):
        if parameter.name in given.arguments:
            continue
        if not parameter.is_number:
            raise InputError(
                f"Give `{parameter.name}` in args: a value of type {parameter.element.name} is not guessed."
            )
        if parameter.is_integer:
            small = small_default(parameter.name, expressions)
            scalars[parameter.name] = _TYPICAL_SIZE if small is None else small
        else:
            scalars[parameter.name] = plain_default(parameter, position)
    wish = scalars | given.scalars
    met = satisfying(wish, assume, [name for name in integers if name in scalars], wish)
    if met is None:
        raise InputError(f"The arguments do not satisfy assume={broken(assume, wish)[0]!r}. Give scalars that do.")
    return met


def _overlay(base: Workload, given: Workload) -> Workload:
    own = {allocation.name: allocation for allocation in given.allocations}
    allocations = tuple(own.get(allocation.name, allocation) for allocation in base.allocations)
    return replace(base, allocations=allocations).with_arguments(given.arguments)


def _shapes(first: Workload, given: Workload, found: Findings, options: Options, *, resizable: bool) -> Shapes:
    own = {allocation.name: allocation for allocation in given.allocations}
    extents = dict(found.extents)
    if not found.pinned:
        for name in found.untouched - {first.home(name) for name in options.scratch}:
            extents[name] = "1"
        extents |= {name: str(own[name].count) for name in found.untouched if name in own}
    extents |= {name: str(first.allocation(name).count) for name in first.globals}
    extents |= {home: formula for name, formula in options.extents.items() if (home := first.home(name))}
    pinned = found.pinned
    if found.problem or pinned:  # one unknown index array hides what the others are for
        read = {a.name for a in first.allocations if a.element.has_integers and a.name not in found.written}
        pinned |= read - set(found.limits if found.problem else ())
    known = all(allocation.name in extents for allocation in first.allocations)
    # A buffer of unknown purpose keeps the user's length, which is safe only for sizes up to theirs.
    kept = [name for name in found.untouched if name in own and name not in (*options.extents, *first.globals)]
    caps = tuple(f"{name} <= {value}" for name, value in given.scalars.items() if kept and isinstance(value, int))
    conditions = (*options.assume, *found.layout, *found.needs)
    resizable = resizable and known and not pinned and not found.problem
    return Shapes(extents, found.limits, pinned, conditions, caps=caps, resizable=resizable)


def _default_sizes(first: Workload, card: Card, shapes: Shapes, names: list[str], probe: Probe) -> dict[str, Number]:
    """Sizes that fill a large GPU, grown evenly until memory or work says stop."""
    bounds = dict(each.split(" >= ")[:2] for each in shapes.conditions if " >= " in each)
    rows = {
        name: row
        for name, row in bounds.items()
        if is_leading_dimension(name) or first.scalars.get(name, math.inf) <= SMALL
    }
    growing = [name for name in names if name not in rows]
    ladder: list[dict[str, Number]] = []
    wish = first.scalars | dict.fromkeys(growing, 16)
    divisors = {part for _, part in divisions_in(shapes.conditions)}  # counts of groups or heads, which stay few
    growing = [name for name in growing if name not in divisors] or growing
    while growing:
        for name in list(growing):
            larger = wish | {name: wish[name] * 2}
            larger |= {leading: larger[row] for leading, row in rows.items() if leading in names and row in larger}
            met = satisfying(larger, shapes.conditions, names, first.scalars)
            counts = [evaluate(extent, met) or 0 for extent in shapes.extents.values()] if met else []
            # A size that no buffer follows may be a count of repeats, and grows no further than a typical one.
            most = _MOST_ELEMENTS if name in shapes.sizes else _TYPICAL_SIZE
            if met is None or max(counts, default=0) > _MOST_ELEMENTS or larger[name] > most:
                growing.remove(name)
            else:
                wish = larger
                ladder.append(met)

    def seen_at(scalars: dict[str, Number], mode: Mode) -> Sighting:
        return probe(_completed(first.with_arguments({**scalars}), shapes, 0), mode)

    def is_too_dear(scalars: dict[str, Number]) -> bool:
        seen = seen_at(scalars, "trace")
        return bool(seen.fault or (seen.profile and forecast(seen.profile, card).milliseconds > _MOST_MILLISECONDS))

    if not ladder:
        return {}
    if len(launches(seen_at(ladder[len(ladder) // 4], "glance").calls)) > _MANY_LAUNCHES:
        affordable = len(list(itertools.takewhile(lambda scalars: not is_too_dear(scalars), ladder)))
    else:
        affordable = bisect.bisect(ladder[:-1], False, key=is_too_dear) if is_too_dear(ladder[-1]) else len(ladder)
    return {name: ladder[max(affordable - 1, 0)][name] for name in names}


def _completed(workload: Workload, shapes: Shapes, seed: int) -> Workload:
    scalars = workload.scalars
    if unmet := broken(shapes.conditions, scalars):
        raise InputError(f"The workload {workload.label} does not satisfy `{unmet[0]}`.")
    allocations = []
    for allocation in workload.allocations:
        name = allocation.name
        if not isinstance(allocation.contents, Stored):
            count = evaluate(shapes.extents[name], scalars) if name in shapes.extents else None
            if count is None or name in shapes.pinned:
                raise InputError(f"Give `{name}` in every workload: it cannot be inferred.")
            if count < 0:
                raise InputError(f"With {workload.label}, `{name}` would have {count} elements. Check the sizes.")
            allocation = replace(allocation, count=count, contents=shapes.generated(name, scalars, "normal", seed))
        allocations.append(allocation)
    return replace(workload, allocations=tuple(allocations))


def _shortage(workload: Workload, found: Findings) -> str:
    for each in workload.allocations:
        needed = evaluate(found.reach.get(each.name, "0"), workload.scalars) or 0
        if isinstance(each.contents, Stored) and each.count < needed:
            return (
                f"`{each.name}` has {each.count} elements, but with {workload.label} the original touches "
                f"{found.reach[each.name]} = {needed}. Give a longer array, or smaller sizes."
            )
    return ""


def _assumptions(
    workload: Workload, given: Workload, shapes: Shapes, found: Findings, fixed_launch: bool, origin: Origin
) -> list[str]:
    notes = []
    if chosen := {name: value for name, value in workload.scalars.items() if name not in given.arguments}:
        notes.append(f"Chose {Workload((), {**chosen}).label}. Pass args to set your own.")
    inferred = [a for a in workload.allocations if not isinstance(a.contents, Stored)]
    if inferred:
        lengths = ", ".join(f"{a.name}[{shapes.extents[a.name]}]" for a in inferred)
        notes.append(f"Inferred {lengths}, filled with random values. Pass arrays in args, or extents=, to override.")
    for name, limit in shapes.limits.items():
        notes.append(f"`{name}` is taken to {'start at zero' if limit == '1' else f'hold indices in [0, {limit})'}.")
    if needed := [*found.layout, *found.needs]:
        cause = ", or it faults or skips part of a buffer" if found.needs else ""
        notes.append(f"The original needs {' and '.join(needed)}{cause}. The result is tested, and holds, only there.")
    if not shapes.resizable:
        cause = (
            _UNLIKE
            if found.problem == _UNLIKE
            else f"the emulator could not run the original at small sizes ({found.problem.rstrip('.')})"
            if found.problem
            else f"{quoted(sorted(shapes.pinned))} cannot be generated"
            if shapes.pinned
            else "the grid is a fixed number"
            if fixed_launch
            else "the buffers' lengths at other sizes are unknown"
        )
        advice = "Check the result before you run it at others" if origin.groups else "Add others with tests="
        notes.append(f"Only the given sizes were tested, because {cause}. {advice}.")
    if origin.groups and shapes.pinned:
        notes.append(f"{quoted(sorted(shapes.pinned))} held the program's own values in every test.")
    return notes
