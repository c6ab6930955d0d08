"""One test made concrete on a device: its inputs, what the original made of them, and the judging of other outputs."""

import functools
import math
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np

from optiml.core.errors import InputError
from optiml.core.options import Reference
from optiml.core.signature import Element
from optiml.core.workload import Allocation, Generated, Pointer, Workload
from optiml.device.arrays import Arrays, Block, Bounds, View
from optiml.device.base import Outcome
from optiml.device.buffers import Buffer, Stage
from optiml.device.tiled_buffers import folded
from optiml.device.values import nudge
from optiml.verify import tolerance
from optiml.verify.exam import Exam, Test
from optiml.verify.tolerance import Tolerance

Buffers = Mapping[str, Buffer]
Sample = Mapping[str, np.ndarray] | None  # the elements that a sampled run is to keep
_SAMPLES = 1 << 15
_NUDGES = (0, 0, 2, 8)  # runs of the original on inputs moved by a last bit, by the end of each level
_TRUNCATION_FACTOR, _TRUNCATED_SHARE = 8, 0.01
_OVERFLOWING = {"large", "shifted", "wide", "huge", "deep", "high", "largest"}


class RunOriginal(Protocol):
    def __call__(
        self, stage: Stage, workload: Workload, sample: Sample, *, wide: bool = False, leftovers: int | None = None
    ) -> Outcome: ...


class Case:
    """Most outputs match the original's closely, so the oracle and the noise are computed only when one does not.

    Each level can only widen the bounds around the truth. The verdict is therefore that of the last level,
    whichever candidates came before.
    """

    def __init__(self, arrays: Arrays, exam: Exam, test: Test, run_original: RunOriginal) -> None:
        self.arrays, self.exam, self.test, self.run_original = arrays, exam, test, run_original
        self.workload = workload = _staged(test, test.workload)
        self._scratch = {workload.home(name) for name in exam.task.options.scratch}
        self._poisoned = frozenset() if test.dirty else exam.overwritten
        poison = {name: Generated("poison") for name in self._poisoned}
        self.initial = {
            each.name: Buffer(arrays, each).filled() for each in workload.with_contents({**poison}).allocations
        }
        stage = self.fresh_stage()
        start = time.perf_counter()
        self.outcome = outcome = run_original(stage, test.workload, None)
        self.seconds = time.perf_counter() - start
        # An empty grid is how many launchers meet an empty input. What they did before and after it counts.
        self.meets_empty_grid = outcome.refused and 0 in (workload.scalars.get(name) for name in exam.task.shapes.sizes)
        self.out_of_scope = outcome.unsupported or self.fault_of(outcome) or self.trespass(stage)
        self.original: dict[str, Buffer] = {}
        if not self.out_of_scope:
            changed = (n for n, buffer in stage.buffers.items() if n in exam.outputs or self._changes(buffer, n))
            self.original = {name: stage.buffers[name] for name in changed if name not in self._scratch}
        self._truth: Buffers = self.original
        self._noise: dict[tuple[str, int], Block] = {}
        self._tolerances: dict[tuple[str, int], tuple[Tolerance, Block]] = {}
        self._level = 0
        self._reference = None if test.unusual or test.sampled else exam.task.options.reference
        if self._reference and self.original:
            self.refine()
        if test.unusual and not self.out_of_scope:
            self.out_of_scope = self._beyond_compare()

    @functools.cached_property
    def nbytes(self) -> int:
        return self.workload.nbytes + 4 * sum(buffer.allocation.nbytes for buffer in self.original.values())

    def fresh_stage(self) -> Stage:
        stage = Stage(self.arrays, self.workload)
        stage.restore(self.initial)
        return stage

    def fault_of(self, outcome: Outcome) -> str:
        return "" if outcome.refused and self.meets_empty_grid else outcome.fault

    def written(self, buffers: Buffers) -> int:
        return sum(self._changes(buffers[name], name) for name in self.original)

    def new_nans(self) -> int:
        lanes = (
            pair for n, out in self.original.items() for pair in zip(out.lanes, self.initial[n].lanes, strict=True)
        )
        return sum(self.arrays.count_new_nans(after, before).count for after, before in lanes if after.is_float)

    def trespass(self, stage: Stage) -> str:
        for name, buffer in stage.buffers.items():
            sides = zip(("before the start", "past the end"), buffer.guards(), self.initial[name].guards(), strict=True)
            for side, now, then in sides:
                if self.arrays.count_different(now, then).count:
                    return f"it writes {side} of `{name}` ({buffer.allocation.count} elements); check the bounds"
        return ""

    def complaint(self, stage: Stage) -> str:
        """What is wrong with the buffers after a call, if anything."""
        if trespass := self.trespass(stage):
            return trespass
        for name, buffer in stage.buffers.items():
            if name not in self.original and name not in self._scratch and (count := self._changes(buffer, name)):
                return f"it changes {count} values of `{name}`, which the original leaves alone (see scratch=)"
        return self.difference(stage.buffers)

    def difference(self, outputs: Buffers, *, roughly: bool = False) -> str:
        """`roughly` leaves out the last level, which has most of the cost."""
        last = len(_NUDGES) - 1 - roughly
        while (found := self._first_difference(outputs)) and self._level < last and self.refine():
            pass
        return found

    def refine(self) -> bool:
        """Learn more of the original's rounding. False if there is no more to learn."""
        if self._level + 1 == len(_NUDGES) or self.exam.task.options.precision == "exact":
            return False
        if self._level == 0:
            self._truth = {**self.original, **(self._from_reference() or self._from_wide())}
            self._add_noise(self._truth, jumps=True)
        for seed in range(_NUDGES[self._level], _NUDGES[self._level + 1]):
            stage = self.fresh_stage()
            workload = self.test.workload if self._is_exact() else self._nudge(stage, seed)
            # With zeros in uninitialised memory, a NaN that the original only found there shows as unstable.
            if not self.fault_of(self.run_original(stage, workload, self.outcome.sample, leftovers=0)):
                self._add_noise(stage.buffers, jumps=not self._has_small_integers())
        self._level += 1
        self._tolerances.clear()
        return True

    def inaccuracy(self) -> tuple[float, str]:
        """The original's largest error, as a share of the largest true value, and the output that has it."""
        if self._level == 0:
            self.refine()
        errors = [(0.0, "")]
        for name, buffer in self.original.items():
            for lanes in zip(buffer.lanes, self._truth[name].lanes, strict=True):
                got, truth = (self.arrays.sample(lane, _SAMPLES) for lane in lanes)
                known = np.isfinite(got) & np.isfinite(truth)
                if lanes[0].is_float and known.any() and truth[known].any():
                    errors.append((float(np.abs(got[known] - truth[known]).max() / np.abs(truth[known]).max()), name))
        return max(errors)

    # Judging

    def _changes(self, buffer: Buffer, name: str) -> int:
        lanes = zip(buffer.lanes, self.initial[name].lanes, strict=True)
        return sum(self.arrays.count_different(now, then).count for now, then in lanes)

    def _beyond_compare(self) -> str:
        """Why the functions in compare= cannot judge this input: they refuse the original's own output."""
        try:
            return self._first_difference(self.original)
        except InputError as error:
            return str(error)

    def _first_difference(self, outputs: Buffers) -> str:
        options, workload = self.exam.task.options, self.test.workload
        custom = {workload.home(name): comparison for name, comparison in options.compare.items()}
        for name, original in self.original.items():
            comparison = custom.get(name)
            if callable(comparison):
                if not _call_user("compare", comparison, original.to_numpy(), outputs[name].to_numpy()):
                    return f"`{name}` is refused by its function in compare="
                continue
            for index in range(len(original.lanes)):
                if found := self._lane_difference(name, index, outputs[name].lanes[index], comparison):
                    return found
        return ""

    def _lane_difference(self, name: str, index: int, actual: View, own: float | tuple[float, float] | None) -> str:
        original, initial, truth = (each[name].lanes[index] for each in (self.original, self.initial, self._truth))
        if not self.arrays.count_different(actual, original).count:  # which spares deriving a tolerance
            return ""
        noise = self._noise_view(name, index) if (name, index) in self._noise else View()
        if (name, index) not in self._tolerances:
            chosen = tolerance.fixed(*own) if isinstance(own, tuple) else self._derived(original, truth, noise)
            self._tolerances[name, index] = chosen, self.arrays.upload(chosen.by_binade)
        allowed, table = self._tolerances[name, index]
        truth = original if own else truth
        exact = self.exam.task.options.precision == "exact" and not own
        partial = self.test.sampled or self.meets_empty_grid, self.test.sampled
        flags = exact, name in self._poisoned, self._may_overflow(), *partial
        bounds = Bounds(table.address, allowed.relative, allowed.noise_factor, *flags)
        wrong = self.arrays.count_wrong(actual, original, initial, truth, noise, bounds)
        if not wrong.count or (
            not own and self._are_truncations(wrong.count, (actual, original, initial, truth, noise), bounds)
        ):
            return ""
        got, was, before, true = (
            self.arrays.raw_item(view, wrong.first) for view in (actual, original, initial, truth)
        )
        place = _place(name, self.original[name].allocation, index, wrong.first, self.outcome.sample.get(name))
        share = f"{wrong.count} of {actual.count} values are wrong"
        if got.tobytes() == before.tobytes():
            return f"{place} is not written, or depends on its old value; the original gives {_text(was)} ({share})"
        if was.tobytes() == before.tobytes() and name in self._poisoned:
            return f"{place} is set to {_text(got)}, but the original leaves it alone ({share})"
        if name in self._poisoned and actual.is_float and np.isnan(float(got[0])):
            return (
                f"{place} is NaN, from an overflow or from reading what it has not written; "
                f"the original gives {_text(was)} ({share})"
            )
        spread = float(self.arrays.raw_item(noise, wrong.first)[0]) if noise.base else 0.0
        margin = 0.0 if exact else allowed.at(float(true[0]), spread)
        within = f", and rounding explains at most {margin:.2g}" if margin > 0 and np.isfinite(margin) else ""
        return f"{place} is {_text(got)}, but the original gives {_text(was)}{within} ({share})"

    def _are_truncations(self, count: int, lanes: tuple[View, View, View, View, View], bounds: Bounds) -> bool:
        """Integers made from floats are off by one here and there. A candidate's may be, about as often."""
        _, original, _, truth, _ = lanes
        if original.is_float or self.test.unusual or truth.dtype != original.dtype:
            return False
        own = self.arrays.count_different(original, truth).count
        if not count <= _TRUNCATION_FACTOR * own <= _TRUNCATED_SHARE * original.count:
            return False
        ones = self.arrays.upload(np.ones(tolerance.BINADES))
        bounds.by_binade = ones.address
        return not self.arrays.count_wrong(*lanes, bounds).count

    def _derived(self, original: View, truth: View, noise: View) -> Tolerance:
        values = self.arrays.sample(truth, _SAMPLES)
        spread = self.arrays.sample(noise, _SAMPLES) if noise.base else np.zeros_like(values)
        return tolerance.derived(original.dtype, self.exam.task.options.precision, values, spread)

    # The truth, and the original's noise

    def _noise_view(self, name: str, index: int) -> View:
        lane = self.original[name].lanes[index]
        dtype = "float64" if lane.size == 8 else "float32"
        if (name, index) not in self._noise:
            self._noise[name, index] = self.arrays.block(lane.count * np.dtype(dtype).itemsize, 0)
        return self._noise[name, index].view(dtype)

    def _add_noise(self, others: Buffers, *, jumps: bool) -> None:
        for name, buffer in self.original.items():
            for index, (lane, other) in enumerate(zip(buffer.lanes, others[name].lanes, strict=True)):
                self.arrays.raise_noise(self._noise_view(name, index), lane, other, jumps=jumps)

    def _may_overflow(self) -> bool:
        kinds = {each.distribution for each in self.test.generated}
        planted = [each.planted for each in self.test.generated if each.planted]
        is_sparse = any(each.spread == "sparse" for each in planted)  # as the code's largest constants are
        return is_sparse or not _OVERFLOWING.isdisjoint([*kinds, *(each.values for each in planted)])

    def _has_small_integers(self) -> bool:
        """These meet thresholds and whole quotients exactly. A result that jumps when they move is still certain."""
        return any(each.distribution == "integers" for each in self.test.generated)

    def _is_exact(self) -> bool:
        """On small integers a sum has no rounding at all, and so no lost term can hide in it."""
        if not self._has_small_integers():
            return False
        values = (self.arrays.sample(lane, 256) for buffer in self.original.values() for lane in buffer.lanes)
        return all(
            np.array_equal(each, np.round(each), equal_nan=True) and not (np.abs(each) > 1 << 22).any()
            for each in values
        )

    def _nudge(self, stage: Stage, seed: int) -> Workload:
        """Doubles have no wider truth, so their scalars move too, unless they may be a mode or a threshold."""
        last_bit = functools.partial(tolerance.last_bit, precision=self.exam.task.options.precision)
        for name, buffer in stage.buffers.items():
            nudge(self.arrays, buffer.address, self.initial[name].allocation, last_bit, seed)
        workload, chance = self.test.workload, random.Random(seed)
        doubles = (p.name for p in self.exam.task.subject.signature if p.is_number and p.element.name == "float64")
        scalars = {name: value for name in doubles if (value := workload.scalars[name]) % 1}
        if any(each.planted and isinstance(each.planted.values, tuple) for each in self.test.generated):
            return workload
        return workload.with_arguments({n: math.nextafter(v, chance.choice((0, 2 * v))) for n, v in scalars.items()})

    def _from_wide(self) -> Buffers:
        if self.exam.wide is None:
            return {}
        workload, elements = self.test.workload, {each.name: each.element for each in self.exam.wide[1]}
        if any(isinstance(each, Pointer) and each.offset for each in workload.arguments.values()):
            return {}
        allocations = tuple(replace(a, element=_counterpart(a, elements[a.name]), skew=0) for a in workload.allocations)
        rounded = {p.name: float(np.float32(workload.scalars[p.name])) for p in self.exam.task.subject.signature
                   if p.is_number and p.element.name == "float32"}  # fmt: skip
        wide = replace(workload, allocations=allocations, arguments={**workload.arguments, **rounded})
        stage = Stage(self.arrays, _staged(self.test, wide))
        for name, buffer in stage.buffers.items():
            if buffer.allocation.element == self.initial[name].allocation.element:
                self.arrays.copy(buffer.address, self.initial[name].address, buffer.allocation.nbytes)
            else:
                for to, source in zip(buffer.lanes, self.initial[name].lanes, strict=True):
                    self.arrays.convert(to, source)
        outcome = self.run_original(stage, wide, self.outcome.sample, wide=True)
        return (
            {}
            if self.fault_of(outcome) or outcome.unsupported
            else {name: stage.buffers[name] for name in self.original}
        )

    def reference_answers(self, reference: Reference) -> dict[str, np.ndarray]:
        """What a Python oracle makes of this case's inputs: flat float64 arrays, by allocation."""
        workload = self.test.workload
        values: dict[str, object] = dict(workload.arguments)
        for name, argument in workload.arguments.items():
            if isinstance(argument, Pointer):
                array = self.initial[argument.allocation].to_numpy()
                array = array[argument.offset // array.itemsize :]
                values[name] = array.astype(np.float64) if "float" in array.dtype.name else array
        answers = _call_user("reference", reference, **values)
        if not isinstance(answers, Mapping) or not all(workload.home(name) for name in answers):
            raise InputError("reference= must return a dict from the names of output parameters to arrays.")
        flat = {}
        for name, answer in answers.items():
            home = workload.home(name) or name
            if self.initial[home].allocation.element.is_uniform:
                flat[home] = np.asarray(answer.cpu() if hasattr(answer, "cpu") else answer, np.float64).ravel()
                count = self.initial[home].lanes[0].count
                if flat[home].size != count:
                    raise InputError(
                        f"reference= gave {flat[home].size} values for `{name}`, which has {count} at {workload.label}."
                    )
        return flat

    def _from_reference(self) -> Buffers:
        answers, truth = self.reference_answers(self._reference) if self._reference else {}, {}
        for home, flat in answers.items():
            if home in self.original:
                truth[home] = Buffer(
                    self.arrays, Allocation(home, Element.of("float64"), flat.size, Generated("poison"))
                )
                self.arrays.write(truth[home].address, flat)
        return truth


def _staged(test: Test, workload: Workload) -> Workload:
    return folded(workload) if test.sampled else workload


def _counterpart(allocation: Allocation, wide: Element) -> Element:
    return wide if wide.name != "void" else allocation.element


def _call_user(keyword: str, function: Callable[..., object], *args: object, **kwargs: object) -> object:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        hint = "It gets each buffer as a flat numpy array, at many sizes"
        raise InputError(f"The function in {keyword}= raised {type(error).__name__}: {error}. {hint}.") from error


def _place(name: str, staged: Allocation, lane: int, index: int, sample: np.ndarray | None) -> str:
    element, width = staged.element, staged.element.lanes[lane].width
    at = index // width if sample is None else int(sample[sample % staged.count == index // width][0])
    if element.is_uniform and width == 1:
        return f"`{name}[{at}]`"
    offset = element.lanes[lane].offset + index % width * element.lanes[lane].itemsize
    return f"the number at byte {offset} of `{name}[{at}]`"


def _text(value: np.ndarray) -> str:
    return f"{float(value[0]):.9g}" if "float" in value.dtype.name and value.itemsize < 8 else str(value[0])
