"""Choosing the tests: sizes, distributions of values, other scalars, and the calls that show each property."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.probe import Map, Probe, Sighting
from optiml.core.task import Task
from optiml.core.workload import Argument, Distribution, Pointer, Stored, Workload
from optiml.verify.exam import Test, first_at_each_size
from optiml.verify.sizes import TEST_SECONDS, Size, granted, wishes

EMULATED_SECONDS = 20.0  # the most that the original may take over all tests on the CPU
WORDS: dict[Distribution, str] = {
    "normal": "normal values",
    "integers": "small integers",
    "large": "large values",
    "shifted": "a large mean with a small spread",
    "negative": "negative values",
    "positive": "positive values",
    "tiny": "tiny values",
    "sparse": "mostly zeros",
    "wide": "a wide range of magnitudes",
    "rising": "rising values",
}
_SECOND_LOOK: dict[str, tuple[Distribution, ...]] = {
    "aligned": ("shifted", "integers", "large", "negative"),  # fast paths have their own arithmetic
    "fours": ("large",),
    "edges": ("negative",),
    "large odd": ("integers",),
    "large aligned": ("large", "shifted", "negative", "tiny", "rising", "sparse"),
}
_LEFTOVERS = (0x7B, 0xFB, 0x00)  # large and large negative in every type of number, and the least unsigned one


class Planner:
    """`probe` runs the original on the emulator."""

    def __init__(self, task: Task, probe: Probe, map: Map, *, on_gpu: bool) -> None:
        self.task, self.probe, self.map, self.on_gpu = task, probe, map, on_gpu
        self._seeds = itertools.count(1000 * task.seed + 1)

    @functools.cached_property
    def timed(self) -> list[tuple[Test, Test]]:
        pairs = []
        for workload in self.task.workloads:
            given = {
                a.name: replace(a.contents, scale=0.875) for a in workload.allocations if isinstance(a.contents, Stored)
            }
            fresh = self._filled(workload, "normal").with_contents({**given})
            pairs.append((Test(workload, "the timed values"), Test(fresh, "new values at the same addresses")))
        return pairs

    def tests(self) -> tuple[list[Test], tuple[tuple[str, str], ...]]:
        """The tests, and the races that the original has at every size."""
        sizes = self._sizes()
        workloads = [*self.task.workloads, *self.task.tests]
        # Where no generated size stands in for them, the given ones must show the original's races and overruns.
        seen = self.map(lambda workload: self.probe(workload, "trace") if sizes else self._watched(workload), workloads)
        given = [Size("given", workload, sighting) for workload, sighting in zip(workloads, seen, strict=True)]
        if bad := next((size for size in given if size.seen.strays or (size.seen.fault and not self.on_gpu)), None):
            raise InputError(f"The original itself fails on {bad.workload.label}: {bad.seen.fault}")
        own, given = given[len(self.task.workloads) :], given[: len(self.task.workloads)]
        tests = [
            Test(size.workload, f"test {index + 1} of tests=", quick=index < 2, seconds=size.seen.emulated_seconds)
            for index, size in enumerate(own)
        ]
        small = [size for size in sizes if not size.name.startswith("large")]
        if callable(self.task.options.tests):
            small = sizes = own[:1]  # only the user knows which inputs go together
        else:
            small = small or [
                size for size in given[:1] if self.on_gpu or size.seen.emulated_seconds < EMULATED_SECONDS
            ]
            tests += self._values(small[:1], sizes[1:], given)
        if small:
            tests += self._properties(small, given[0])
        tests += self._leftovers(tests, small)
        races = small[0].seen.races if small else ()
        return self._affordable(tests), tuple(
            (where, f"{text} That is with {small[0].workload.label}.") for where, text in races
        )

    def _sizes(self) -> list[Size]:
        if callable(self.task.options.tests):
            return []
        found = self.map(lambda wish: granted(self.task, wish, self.probe), wishes(self.task, on_gpu=self.on_gpu))
        distinct: dict[str, Size] = {}
        for size in filter(None, found):
            distinct.setdefault(size.workload.label, size)
        sizes = list(distinct.values())
        if self.task.origin.groups and any(size.seen.races for size in sizes) and self._is_free_of_races():
            return [size for size in sizes if not size.seen.races and not size.name.startswith("large")]
        # A race at some sizes only marks those as out of scope. Tiny sizes have none, and prove nothing.
        if any(not size.seen.races and size.name in ("odd", "aligned", "fours") for size in sizes):
            racy = {size.name for size in sizes if size.seen.races}
            sizes = [size for size in sizes if size.name.removeprefix("large ") not in racy]
        return sizes

    def _is_free_of_races(self) -> bool:
        """On a program's own call. Its scalars may be related in ways that generated ones are not."""
        seen = self.probe(self.task.workloads[0], "trace")
        seen = self.probe(self.task.workloads[0], "races") if seen.emulated_seconds < 5 else seen
        return seen.profile is None and not (seen.races or seen.problem)

    def _values(self, main: list[Size], others: list[Size], given: list[Size]) -> Iterator[Test]:
        for size in main:
            yield from (self._test(size, name, quick=name in ("normal", "integers")) for name in WORDS)
            yield from self._mixed(size)
            yield from self._other_scalars(size)
            yield from self._nulls(size)
            yield replace(self._test(size, "normal"), values="outputs that hold old values", dirty=True)
            yield replace(self._test(size, "nonfinite", "NaN and infinite inputs"), purpose="nonfinite")
            yield from self._empty(size)
        for size in others:
            yield self._test(size, "normal", quick=self.on_gpu and size.name in ("aligned", "fours", "eights", "edges"))
            for name in _SECOND_LOOK.get(size.name, ()):
                yield self._test(size, name, quick=(size.name, name) in (("aligned", "shifted"), ("fours", "large")))
        for size, (first, second) in zip(given, self.timed, strict=True):
            if self.on_gpu or size.seen.emulated_seconds < (3 * TEST_SECONDS if others else EMULATED_SECONDS / 4):
                yield from (replace(test, seconds=size.seen.emulated_seconds) for test in (first, second))
            if self.on_gpu and size.workload not in [each.workload for each in main]:
                yield from (self._test(size, name) for name in ("integers", "shifted", "large"))

    def _leftovers(self, tests: list[Test], small: list[Size]) -> list[Test]:
        """`v > best ? v : best` drops a NaN, but not the large number that may be there instead."""
        sizes = [*small[:1], *(size for size in small if size.name == "aligned")]
        labels = [size.workload.label for size in sizes] + [self.task.workloads[0].label] * self.on_gpu
        first_at_size = first_at_each_size([test for test in tests if test.purpose == "required"])
        leftovers = _LEFTOVERS[: 2 + any(each.element.has_integers for each in self.task.workloads[0].allocations)]
        chosen = [first_at_size[label] for label in dict.fromkeys(labels) if label in first_at_size]
        return [replace(test, quick=False, leftovers=byte) for test in chosen for byte in leftovers]

    def _test(self, size: Size, distribution: Distribution, words: str = "", *, quick: bool = False) -> Test:
        workload = self._filled(size.workload, distribution)
        return Test(workload, words or WORDS[distribution], quick=quick, seconds=size.seen.emulated_seconds)

    def _filled(self, workload: Workload, *distributions: Distribution) -> Workload:
        scratch = {workload.home(name) for name in self.task.options.scratch}
        names = [allocation.name for allocation in workload.allocations if allocation.name not in scratch]
        chosen = dict(zip(names, itertools.cycle(distributions)))
        return self.task.shapes.refilled(workload, chosen, next(self._seeds))

    def _mixed(self, size: Size) -> Iterator[Test]:
        """One scale in every input can hide a fault, as when a large bias drowns a wrong product."""
        mixes: list[tuple[Distribution, ...]] = [("shifted", "normal", "normal"), ("normal", "large", "tiny")]
        for mix in mixes * (len(size.workload.allocations) > 2):
            words = "buffers of mixed scales: " + ", then ".join(WORDS[name] for name in mix[:2])
            yield Test(self._filled(size.workload, *mix), words, seconds=size.seen.emulated_seconds)

    def _other_scalars(self, size: Size) -> Iterator[Test]:
        scalars = [each for each in self.task.subject.signature if each.is_number and not each.is_integer]
        workload, changes = size.workload, list[dict[str, Argument]]()
        for each in scalars:
            value = workload.scalars[each.name]
            others = [1 - value] if each.element.name == "bool" else [0.37 * value + 0.11, 0.0, 1.0, -1.25 * abs(value)]
            changes += [{each.name: other} for other in others if other != value]
        for index, change in enumerate(changes):
            changed = self._filled(workload, "normal").with_arguments(change)
            if self.task.shapes.admits(changed.scalars) and not self.probe(changed, "run").fault:
                yield Test(changed, "other scalars", quick=index == 0, dirty=True, seconds=size.seen.emulated_seconds)

    def _nulls(self, size: Size) -> list[Test]:
        workload, scratch = self._filled(size.workload, "normal"), self.task.options.scratch
        names = [name for name in self._pointers(workload) if name not in scratch]
        nulled = [workload.with_arguments({name: None}) for name in names]
        return [
            Test(each, f"`{name}` null", seconds=seen.emulated_seconds)
            for name, each, seen in zip(names, nulled, self._probed(nulled), strict=True)
            if not seen.problem and any(seen.written.values())
        ]

    def _empty(self, size: Size) -> Iterator[Test]:
        for name in sorted(self.task.shapes.sizes)[:3]:
            workload = self.task.shapes.resized(size.workload, {name: 0})
            if workload is not None:
                seen = self.probe(workload, "run")
                if not seen.fault or seen.refused:
                    yield Test(workload, "an empty input", "empty")

    def _properties(self, sizes: list[Size], timed: Size) -> list[Test]:
        odd, aligned = sizes[0], next((size for size in sizes if size.name == "aligned"), sizes[0])
        names = [
            name for name in (a.name for a in aligned.workload.allocations) if name not in aligned.workload.globals
        ]
        skews = [self._skewed(aligned, names), *(self._skewed(aligned, [name]) for name in names if len(names) > 1)]
        skews = [
            test for test, seen in zip(skews, self._probed(t.workload for t in skews), strict=True) if not seen.fault
        ]
        tests = [replace(test, quick=index == 0) for index, test in enumerate(skews)]
        if self.on_gpu and len(skews) > len(names) - (len(names) == 1) and aligned.workload != timed.workload:
            tests += [
                self._skewed(timed, names),
                *(self._skewed(timed, [name]) for name in names[: 4 * (len(names) > 1)]),
            ]
        for pair in self._pairs(odd.workload, odd.seen):
            chosen = [odd] + [aligned] * (aligned is not odd)
            trials = [self._aliased(size, pair) for size in chosen]
            seen = self._probed(test.workload for test in trials)
            if not any(
                each.fault or len(each.races) > len(size.seen.races) for each, size in zip(seen, chosen, strict=True)
            ):
                tests += [replace(trials[0], quick=True), *trials[1:]]
                tests += [self._aliased(timed, pair)] * (self.on_gpu and odd.workload != timed.workload)
        return tests

    def _skewed(self, size: Size, names: list[str]) -> Test:
        words = ", ".join(f"`{name}`" for name in names) + " offset by one element"
        workload = self._values_for_property(size).skewed(names)
        return Test(workload, words, "alignment", seconds=size.seen.emulated_seconds)

    def _pairs(self, workload: Workload, seen: Sighting) -> Iterator[tuple[str, str]]:
        """An input and an output of the same type and length."""
        extents, const = self.task.shapes.extents, {each.name for each in self.task.subject.signature if each.const}
        names = [
            n
            for n in self._pointers(workload)
            if workload.arguments[n] == Pointer(n) and n not in self.task.options.scratch
        ]
        for source, target in itertools.permutations(names, 2):
            a, b = workload.allocation(source), workload.allocation(target)
            if not seen.problem:
                is_pair = bool(seen.read[source] and not seen.written[source] and seen.written[target])
            else:
                is_pair = source in const and target not in const
            groups = self.task.origin.groups
            is_pair &= not groups or any({source, target} <= group for group in groups)
            if is_pair and (a.element, a.count, extents.get(source)) == (b.element, b.count, extents.get(target)):
                yield source, target

    def _aliased(self, size: Size, pair: tuple[str, str]) -> Test:
        source, target = pair
        workload = self._values_for_property(size)
        apart = workload.with_contents({target: workload.allocation(source).contents})
        together = workload.with_arguments({target: Pointer(source)})
        words = f"`{source}` and `{target}` as one buffer"
        return Test(
            together, words, "aliasing", dirty=True, seconds=size.seen.emulated_seconds, alias=pair, apart=apart
        )

    def _values_for_property(self, size: Size) -> Workload:
        return size.workload if callable(self.task.options.tests) else self._filled(size.workload, "normal")

    def _pointers(self, workload: Workload) -> list[str]:
        return [
            each.name for each in self.task.subject.signature if each.kind == "pointer" and workload.home(each.name)
        ]

    def _probed(self, workloads: Iterable[Workload]) -> list[Sighting]:
        return list(self.map(self._probe_closely, workloads))

    def _probe_closely(self, workload: Workload) -> Sighting:
        seen = self.probe(workload, "trace")
        return seen if seen.problem or seen.emulated_seconds > 2 else self.probe(workload, "races")

    def _watched(self, workload: Workload) -> Sighting:
        """Run whole, if the CPU is going to run it anyway or that is cheap."""
        seen = self.probe(workload, "trace")
        if seen.problem or seen.emulated_seconds > (1 if self.on_gpu else EMULATED_SECONDS / 4):
            return seen
        whole = self.probe(workload, "races")
        return seen if whole.unsupported else whole

    def _affordable(self, tests: list[Test]) -> list[Test]:
        tests = list({(test.label, test.purpose): test for test in reversed(tests)}.values())[::-1]
        if self.on_gpu:
            return tests
        kept, spent = [], 0.0
        for test in sorted(tests, key=lambda test: not test.quick):
            spent += test.seconds
            if spent <= EMULATED_SECONDS:
                kept.append(test)
            else:
                spent -= test.seconds
        return [test for test in tests if test in kept]
