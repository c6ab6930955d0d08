"""Calls that may reach code which the planned tests do not: sizes, modes and indices at the code's own constants."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optiml.core.scalars import SMALL
from optiml.core.task import Task
from optiml.core.workload import Distribution, Number, Planted, Pointer, Workload
from optiml.verify.constants import Constants
from optiml.verify.crossings import Crossings
from optiml.verify.exam import Test, first_at_each_size
from optiml.verify.sizes import resized

Mode = dict[str, Number]  # values for scalars that are no sizes. `p.2` is the third number in the struct `p`

_TINY = {1: 600, 2: 24, 3: 12}  # by the number of sizes; with more, each is 8
_DENSE_MODES = 32  # a switch over values up to this becomes a table, and shows only its largest
_MOST_CONSTANTS = 12  # for one scalar
_CROWDED, _LONGEST_WINDOW = 20480, 64
PAST_A_SHORT = 66_000
_SMALL_WINDOWS = 9
_LARGEST_FACTOR, _MOST_PRODUCTS = 4096, 3
_MOST_MEMBERS, _MIDDLING, _MOST_LOPSIDED_BYTES = 16, 128, 1 << 26
_PAST_A_BLOCK = 300
_NEGATIVE_SIZES = (-1, -512)  # for the paths of odd sizes, and of whole tiles
_PAST_32_BITS, _PAST_A_FLOAT = 0x155_D555_5555, 0x155_5555
_ELEMENT_BYTES, _LEAST_BYTES = (2, 4, 8), 4096
_LADDER = [1 << bits for bits in range(1, 21)]


def in_mode(workload: Workload, mode: Mode) -> Workload:
    arguments = dict(workload.arguments)
    for key, value in mode.items():
        name, _, member = key.partition(".")
        old = arguments[name]
        arguments[name] = (*old[: int(member)], value, *old[int(member) + 1 :]) if isinstance(old, tuple) else value
    return workload.with_arguments(arguments)


@dataclass(frozen=True)
class Scouts:
    crossings: Crossings
    first: Test  # the first planned test
    known: Constants  # the original's
    edited: Constants  # the candidate's

    @functools.cached_property
    def tiny(self) -> Test:
        """A call that costs next to nothing, if sizes can change."""
        long = self.long_sizes
        short = {name: self.first.workload.scalars[name] for name in self._sizes if name not in long}
        length = max(_TINY.get(len(long), 8), 4 * max(short.values(), default=0))
        workload = resized(self._task, dict.fromkeys(long, length) | short, self.first.workload)
        return self.at(workload) if workload else self.first

    def at(self, workload: Workload) -> Test:
        return self.crossings.values(Test(workload, "", unusual=True), "normal")

    def modes(self) -> Iterator[Mode]:
        """Other values for each number or enum that is no size, and for each member of a struct."""
        arguments, sizes = self._task.workloads[0].arguments, self._task.shapes.sizes
        for each in (each for each in self._task.subject.signature if each.name not in sizes):
            given = arguments.get(each.name)
            members = {f"{each.name}.{at}": one for at, one in enumerate(given)} if isinstance(given, tuple) else {}
            members = {each.name: given} if isinstance(given, Number) else members
            dtypes = [lane.dtype for lane in each.element.lanes for _ in range(lane.width)]
            for (key, member), dtype in zip(members.items(), dtypes[:_MOST_MEMBERS], strict=False):
                yield from ({key: value} for value in self._values_for(dtype, key, member))

    def flags(self) -> Iterator[Test]:
        """A mode may also come in a short buffer of integers, which then holds each constant in turn."""
        shapes, constants = self._task.shapes, self._ranked(self.known.integers, self.edited.integers)
        free = (name for name in self.crossings.inputs(self.tiny, floats=False) if name not in shapes.limits)
        short = [name for name in free if self._task.workloads[0].allocation(name).count <= SMALL]
        for name, constant in itertools.product(short, constants):
            yield self.crossings.planted(self.tiny, Planted((constant,), "all"), [name])

    def lopsided(self) -> list[Test]:
        """Each size in turn far longer than others of a middling length, for a launcher that goes by their ratio."""
        return [test for test in self._long(_CROWDED, _MIDDLING) if test.workload.nbytes <= _MOST_LOPSIDED_BYTES]

    def negatives(self) -> Iterator[Test]:
        """Each size below zero, and all at once, since their product may then be positive. The buffers stay."""
        if self._task.origin.takes_tensors or self._task.arguments:  # no tensor has a negative shape
            return
        types = {each.name: each.element.name for each in self._task.subject.signature}
        signed = tuple(name for name in self.long_sizes if np.iinfo(types[name]).min < 0)
        groups = dict.fromkeys([*((name,) for name in signed), signed] if signed else ())
        for names, size in itertools.product(groups, _NEGATIVE_SIZES):
            workload = self.tiny.workload.with_arguments(dict.fromkeys(names, size))
            if self._task.shapes.admits(workload.scalars):
                yield replace(self.tiny, workload=workload, values="a negative size", unusual=True)

    def is_pointed(self, mode: Mode) -> bool:
        """Whether it may select something, or has a constant that only one of the programs knows."""
        changed = self.known.floats ^ self.edited.floats
        return any(isinstance(each, int) or {each, each / 2} & changed for each in mode.values())

    def with_mode(self, base: Test, mode: Mode) -> Test | None:
        workload = in_mode(base.workload, mode)
        if not self._task.shapes.admits(workload.scalars):
            return None
        # In another mode an output may be updated, not overwritten.
        return self.crossings.values(replace(base, workload=workload, dirty=True, unusual=True), "normal")

    def boundaries(self, base: Test) -> Iterator[tuple[Test, bool]]:
        """Each size at and just past each constant, and whether it is worth a test even if it shows no new code."""
        # A launcher chooses among a few windows by constants that the compiler folds beyond recognition.
        windows = [name for name in self._sizes if self._task.workloads[0].scalars[name] <= SMALL]
        yield from ((test, True) for test in self._resized(base, range(1, _SMALL_WINDOWS + 1), windows))
        for constant in self._ranked(self.known.scalars, self.edited.scalars, least=2):
            is_new = constant not in self.known.scalars
            values = [constant, constant + 1, *([2 * constant + 2] if is_new and constant > SMALL else [])]
            yield from ((test, is_new) for test in self._resized(base, values))
            yield from ((test, True) for test in self._products(base, constant) if is_new and constant > SMALL)
            if is_new and _LEAST_BYTES <= constant <= self._task.subject.card.shared_bytes_per_sm:  # it may count bytes
                yield from ((test, False) for test in self._resized(base, (constant // n for n in _ELEMENT_BYTES)))

    def with_high_bits(self, base: Test) -> Test:
        """Ordinary integers leave the last of the fields that are packed into them zero."""
        if not set(self.crossings.inputs(base, floats=False)) - self._task.shapes.limits.keys():
            return base
        words = "integers from their whole range"
        bits = self.crossings.values(base, "large", words=words).workload.allocations
        contents = {a.name: a.contents for a in bits if a.element.has_integers}
        return replace(base, workload=base.workload.with_contents(contents), values=words)

    def sentinels(self) -> Iterator[Test]:
        """Indices such as -100, which stand for none."""
        indices = [name for name in self.crossings.inputs(self.tiny, floats=False) if name in self._task.shapes.limits]
        constants = self._ranked(self.known.integers | {-1}, self.edited.integers)
        for name, constant in itertools.product(indices, constants):
            yield self.crossings.planted(self.tiny, Planted((constant,), "sparse"), [name])

    def far(self, bases: Iterable[Test]) -> Iterator[Test]:
        """A wider search, for code that is still unreached: constants may bound a product, or a count of blocks."""
        constants = self._ranked(self.known.integers, self.edited.integers | self.edited.scalars, least=2)
        bases = list(bases)
        for values in (_LADDER[::2], constants, _LADDER[1::2], [each + 1 for each in (*constants, *_LADDER[::3])]):
            for base in bases:
                yield from self._resized(base, values)

    def lengthy(self) -> list[Test]:
        return [*self._long(_CROWDED), *self._long(_CROWDED + 1)]

    def crowded(self) -> Iterator[Test]:
        """Long inputs whose order or clusters overflow a buffer that random values never fill."""
        for base in self.lengthy():
            yield self.crossings.planted(base, Planted("high", "stripes"))
            yield from (self.crossings.values(base, each) for each in ("rising", "integers", "sparse"))

    def past_a_short(self) -> list[Test]:
        """Each size in turn beyond 16 bits, if the edit has an index or a count that narrow."""
        for others in (
            (2, 5, 17) if self.edited.narrows and not self.known.narrows else ()
        ):  # a stencil needs an interior
            tests = [self.crossings.values(base, "rising") for base in self._long(PAST_A_SHORT, others)]
            if all(any(self.crossings.probe(test.workload, "glance").written.values()) for test in tests):
                return tests
        return []

    def piled_up(self, length: int) -> Iterator[Test]:
        """Long inputs whose values all go to one counter."""
        for base in self._long(length):
            kinds: list[Distribution] = [
                "highest" if a.element.has_integers else "shifted" for a in base.workload.allocations
            ]
            yield self.crossings.values(base, *kinds, words="values that are all alike")

    def outside(self, planned: Sequence[Test]) -> Iterator[Test]:
        """Calls that the original need not handle: offset, in place, or against its preconditions."""
        crossings, shapes = self.crossings, replace(self._task.shapes, conditions=(), caps=())
        bases = [self.at(self._task.workloads[0]), *first_at_each_size(planned).values()]
        pairs = list(itertools.permutations(crossings.pointers(bases[0].workload), 2))
        for base in bases[:3]:
            yield from (crossings.offset(base), *crossings.offsets_alone(base))
            yield from (replace(base, workload=base.workload.with_arguments({b: Pointer(a)})) for a, b in pairs)
        if shapes != self._task.shapes:
            free = replace(self, crossings=replace(crossings, task=replace(self._task, shapes=shapes)))
            tests = free.far([bases[0], free.tiny])
            yield from (test for test in tests if not self._task.shapes.admits(test.workload.scalars))

    @property
    def _task(self) -> Task:
        return self.crossings.task

    @functools.cached_property
    def _sizes(self) -> list[str]:
        return [each.name for each in self._task.subject.signature if each.name in self._task.shapes.sizes]

    @functools.cached_property
    def long_sizes(self) -> list[str]:
        timed = self._task.workloads[0].scalars
        return [name for name in self._sizes if timed[name] > SMALL and name not in self._task.shapes.windows]

    def _resized(self, base: Test, values: Iterable[int], names: list[str] | None = None) -> Iterator[Test]:
        for value, name in itertools.product(dict.fromkeys(values), self._sizes if names is None else names):
            workload = resized(self._task, {name: value}, base.workload)
            if workload and workload.scalars[name] == value and workload.nbytes < self._task.subject.card.memory_bytes:
                yield self.at(workload)

    def _long(self, length: int, short: int = 2) -> Iterator[Test]:
        """Each size in turn, beside short others."""
        timed = self._task.workloads[0].scalars
        for name in self.long_sizes:
            others = {other: short for other in self._sizes if other != name and timed[other] > _LONGEST_WINDOW}
            workload = resized(self._task, others | {name: length})
            if workload and workload.nbytes < self._task.subject.card.memory_bytes:
                yield self.at(workload)

    def _products(self, base: Test, constant: int) -> Iterator[Test]:
        """Two sizes whose product is the constant."""
        factor = next(each for each in range(min(math.isqrt(constant), _LARGEST_FACTOR), 0, -1) if constant % each == 0)
        for names in itertools.islice(itertools.combinations(self._sizes, 2), _MOST_PRODUCTS):
            workload = resized(self._task, dict(zip(names, (factor, constant // factor), strict=True)), base.workload)
            if workload and workload.nbytes < self._task.subject.card.memory_bytes:
                yield self.at(workload)

    def _values_for(self, dtype: str, key: str, given: Number) -> list[Number]:
        if dtype == "bool":
            return [0, 1]
        if "float" in dtype:
            floats = self._ranked(self.known.floats, self.edited.floats)
            limit = float(np.finfo(np.float16).max) if dtype.endswith("16") else 1e30
            beyond = (2 * each for each in floats if each not in self.known.floats)
            return [each for each in dict.fromkeys([0.0, 1.0, -1.0, *floats, *beyond]) if abs(each) < limit]
        constants = self._ranked(self.known.scalars, self.edited.scalars)
        dense = range(-1, max([2, *(each + 2 for each in constants if each <= _DENSE_MODES)]))
        limits = np.iinfo(dtype)
        # A radius may outgrow a block. A seed or a position, which adds no work, may outgrow the type it is kept in.
        far, tiny = [_PAST_A_BLOCK], self.tiny.workload
        usual, more = (
            self.crossings.probe(each, "glance")
            for each in (tiny, in_mode(tiny, {key: min(_PAST_A_BLOCK, limits.max)}))
        )
        if limits.bits >= 32 and more.instructions < 1.1 * usual.instructions and not more.problem:
            far += [_PAST_32_BITS, *([_PAST_A_FLOAT] if given > _LONGEST_WINDOW else [])]
        values = dict.fromkeys([*dense, *constants, *(each + 1 for each in constants), *far])
        return [each for each in values if limits.min <= each <= limits.max]

    @staticmethod
    def _ranked(known: frozenset[Number], edited: frozenset[Number], least: float = -np.inf) -> list:
        """The edit's own come first, and large ones before small, which the planned tests have met."""
        constants = (each for each in known | edited if each >= least)
        return sorted(constants, key=lambda each: (each in known and each in edited, -abs(each), each))[
            :_MOST_CONSTANTS
        ]
