"""The tests that every candidate gets: sizes, distributions of values, and one call for each property.

The full check adds others, which the candidate's own code chooses.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.probe import Map, Probe, Sighting
from optiml.core.scalars import SMALL
from optiml.core.task import Task
from optiml.core.workload import Argument, Distribution, Pointer, Stored, Workload
from optiml.device.values import holds_offsets
from optiml.verify.crossings import WORDS, Crossings
from optiml.verify.exam import Test, first_at_each_size
from optiml.verify.sizes import TEST_SECONDS, Size, granted, wishes

EMULATED_SECONDS = 20.0  # the most that the original may take over all tests on the CPU
_REGROUPED_SECONDS = 2.0
_QUICK: tuple[Distribution, ...] = ("normal", "integers")
_SECOND_LOOK: dict[str, tuple[Distribution, ...]] = {
    "aligned": ("shifted",),  # fast paths have their own arithmetic
    "fours": ("large",),
    "large odd": ("integers",),
    "large aligned": ("large", "shifted", "rising", "sparse"),
}
LEFTOVERS = (0x7B, 0xFB, 0x00)  # large and large negative in every type of number, and the least unsigned one


class Planner:
    """`probe` runs the original on the emulator."""

    def __init__(self, task: Task, probe: Probe, map: Map, *, on_gpu: bool) -> None:
        self.task, self.probe, self.map, self.on_gpu = task, probe, map, on_gpu
        self.seen: list[Sighting] = []  # the original at each size, once the tests are planned
        self._crossings = Crossings(task, probe, map)

    @functools.cached_property
    def timed(self) -> list[tuple[Test, Test]]:
        pairs = []
        for workload in self.task.workloads:
            given = {
                a.name: replace(a.contents, scale=0.875) for a in workload.allocations if isinstance(a.contents, Stored)
            }
            first = Test(workload, "the timed values")
            fresh = self._crossings.values(first, "normal", words="new values at the same addresses")
            pairs.append((first, replace(fresh, workload=fresh.workload.with_contents({**given}))))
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
        self.seen = [size.seen for size in (*sizes, *given)]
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
            tests += self._regrouped([*small[:1], *given[:1]])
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
        wished = wishes(self.task, on_gpu=self.on_gpu, values=list(self._values_among_integers()))
        found = self.map(lambda wish: granted(self.task, wish, self.probe), wished)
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

    def _values_among_integers(self) -> Iterator[str]:
        """The large ones that decide neither the buffers' lengths nor the amount of work."""
        workload, shapes = self.task.workloads[0], self.task.shapes
        for name in (each.name for each in self.task.subject.signature if each.is_integer and shapes.resizable):
            if name not in shapes.sizes and workload.scalars[name] > SMALL:
                given, small = (self.probe(w, "glance") for w in (workload, workload.with_arguments({name: SMALL + 1})))
                is_alike = given.extents == small.extents and given.instructions < 1.5 * small.instructions
                if is_alike and not (given.problem or small.problem):
                    yield name

    def _is_free_of_races(self) -> bool:
        """On a program's own call. Its scalars may be related in ways that generated ones are not."""
        seen = self.probe(self.task.workloads[0], "trace")
        seen = self.probe(self.task.workloads[0], "races") if seen.emulated_seconds < 5 else seen
        return seen.profile is None and not (seen.races or seen.problem)

    def _values(self, main: list[Size], others: list[Size], given: list[Size]) -> Iterator[Test]:
        for size in main:
            smaller = next((each for each in others if each.name == "evens"), size)
            yield from (self._test(size, name, quick=True) for name in _QUICK)
            yield from (self._test(smaller, name) for name in WORDS if name not in _QUICK)
            yield from self._mixed(smaller)
            yield from self._other_scalars(size)
            yield replace(self._test(size, "normal"), values="outputs that hold old values", dirty=True)
        for size in others:
            yield self._test(size, "normal", quick=self.on_gpu and size.name in ("aligned", "fours", "eights", "edges"))
            for name in _SECOND_LOOK.get(size.name, ()):
                yield self._test(size, name, quick=(size.name, name) in (("aligned", "shifted"), ("fours", "large")))
        for size, (first, second) in zip(given, self.timed, strict=True):
            if self.on_gpu or size.seen.emulated_seconds < (3 * TEST_SECONDS if others else EMULATED_SECONDS / 4):
                yield from (replace(test, seconds=size.seen.emulated_seconds) for test in (first, second))
            if self.on_gpu and size.workload not in [each.workload for each in main]:
                yield from (self._test(size, name) for name in ("integers", "shifted", "large"))

    def _regrouped(self, sizes: list[Size]) -> Iterator[Test]:
        """The user's own rows may all be short, and none empty."""
        for size in sizes:
            offsets = (a for a in size.workload.allocations if a.name in self.task.shapes.pinned and holds_offsets(a))
            contents = {a.name: replace(a.contents, regrouped=True) for a in offsets if isinstance(a.contents, Stored)}
            workload = size.workload.with_contents({**contents})
            if contents and self.probe(workload, "glance").emulated_seconds < _REGROUPED_SECONDS:
                seen = self.probe(workload, "races")
                if not (seen.problem or seen.races):
                    words = f"empty rows and long ones in `{'`, `'.join(contents)}`"
                    yield Test(workload, words, seconds=seen.emulated_seconds, unusual=True)

    def _leftovers(self, tests: list[Test], small: list[Size]) -> list[Test]:
        """`v > best ? v : best` drops a NaN, but not the large number that may be there instead."""
        sizes = [*small[:1], *(size for size in small if size.name == "aligned")]
        labels = [size.workload.label for size in sizes] + ([self.task.workloads[0].label] if self.on_gpu else [])
        first_at_size = first_at_each_size([test for test in tests if test.purpose == "required"])
        leftovers = LEFTOVERS[: 2 + any(each.element.has_integers for each in self.task.workloads[0].allocations)]
        chosen = [first_at_size[label] for label in dict.fromkeys(labels) if label in first_at_size]
        return [replace(test, quick=False, leftovers=byte) for test in chosen for byte in leftovers]

    def _test(self, size: Size, *distributions: Distribution, words: str = "", quick: bool = False) -> Test:
        return replace(self._crossings.values(_plain(size), *distributions, words=words), quick=quick)

    def _mixed(self, size: Size) -> Iterator[Test]:
        """One scale in every input can hide a fault, as when a large bias drowns a wrong product."""
        mixes: list[tuple[Distribution, ...]] = [("shifted", "normal", "normal"), ("normal", "large", "tiny")]
        for mix in mixes if len(size.workload.allocations) > 2 else ():
            words = "buffers of mixed scales: " + ", then ".join(WORDS[name] for name in mix[:2])
            yield self._test(size, *mix, words=words)

    def _other_scalars(self, size: Size) -> Iterator[Test]:
        scalars = [each for each in self.task.subject.signature if each.is_number and not each.is_integer]
        test, changes = self._test(size, "normal", words="other scalars"), list[dict[str, Argument]]()
        for each in scalars:
            value = size.workload.scalars[each.name]
            others = [1 - value] if each.element.name == "bool" else [0.37 * value + 0.11, 0.0, 1.0, -1.25 * abs(value)]
            changes += [{each.name: other} for other in others if other != value]

        def is_accepted(changed: Workload) -> bool:
            return self.task.shapes.admits(changed.scalars) and not self.probe(changed, "run").fault

        workloads = list(map(test.workload.with_arguments, changes))
        for changed in itertools.compress(workloads, self.map(is_accepted, workloads)):
            yield replace(test, workload=changed, quick=changed is workloads[0], dirty=True)

    def _properties(self, sizes: list[Size], timed: Size) -> list[Test]:
        odd, aligned = sizes[0], next((size for size in sizes if size.name == "aligned"), sizes[0])
        crossings, at_timed_size = self._crossings, self.on_gpu and odd.workload != timed.workload
        tests = [] if callable(self.task.options.tests) else crossings.masked(_plain(aligned))
        long = self.map(crossings.masked_start, [_plain(size) for size in sizes if size.name.startswith("long")])
        offsets = [crossings.offset(_plain(aligned)), *crossings.offsets_alone(_plain(aligned))]
        tests += itertools.islice((each for each in offsets if not self._probe_closely(each.workload).fault), 1)
        tests = [replace(test, quick=True) for test in tests]
        tests += itertools.chain.from_iterable(long)
        tests += [crossings.offset(_plain(timed))] if at_timed_size and replace(offsets[0], quick=True) in tests else []
        pairs = list(self._pairs(odd.workload, odd.seen))
        for pair, trials in zip(pairs, self.map(functools.partial(self._in_place, [odd, aligned]), pairs), strict=True):
            large = crossings.in_place(_plain(timed), pair) if trials and at_timed_size else None
            tests += [*(replace(test, quick=test is trials[0]) for test in trials), *filter(None, [large])]
        return tests

    def _pairs(self, workload: Workload, seen: Sighting) -> Iterator[tuple[str, str]]:
        """An input and an output."""
        const, groups = {each.name for each in self.task.subject.signature if each.const}, self.task.origin.groups
        names = [name for name in self._crossings.pointers(workload) if workload.arguments[name] == Pointer(name)]
        for source, target in itertools.permutations(names, 2):
            if not seen.problem:
                is_pair = bool(seen.read[source] and not seen.written[source] and seen.written[target])
            else:
                is_pair = source in const and target not in const
            if is_pair and (not groups or any({source, target} <= group for group in groups)):
                yield source, target

    def _in_place(self, sizes: list[Size], pair: tuple[str, str]) -> list[Test]:
        """At these sizes, unless the original then faults or races at one."""
        tests = []
        for size in sizes[: 1 + (sizes[0] is not sizes[1])]:
            test = self._crossings.in_place(_plain(size), pair)
            seen = test and self._probe_closely(test.workload)
            if not test or not seen or seen.fault or len(seen.races) > len(size.seen.races):
                return []
            tests.append(test)
        return tests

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


def _plain(size: Size) -> Test:
    return Test(size.workload, WORDS["normal"], seconds=size.seen.emulated_seconds)
