"""Crossing each path of a candidate with special values, nulls, offsets, in-place calls and modes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from optiml.core.records import Dim3
from optiml.core.workload import Distribution, Workload
from optiml.toolchain.build import Build
from optiml.verify import inspection
from optiml.verify.branches import Branches, Work
from optiml.verify.exam import Exam, Test
from optiml.verify.scouts import Mode, Scouts
from optiml.verify.sizes import TEST_SECONDS, resized
from optiml.verify.traces import GPU_SECONDS, Reach, Shapes, Traces, block_shapes

Feature = tuple[str, Work | Dim3 | int]  # a kernel with work that it does or its block's shape, or a choice's outcome

_VALUES: tuple[Distribution, ...] = ("shifted", "integers", "large", "negative", "sparse", "tiny")
_STEPS = (1, 2, 3, 4, 5, 7, 8, 16, 32, 63, 64)
_SMALL_ON_A_GPU = 1 << 22  # bytes
_LONGER = 10
_LARGEST_FLOAT = 2.0**127
_VECTOR, _TILE = 16, 64  # elements
_MOST_PATHS, _SWEPT_PATHS = 8, 2
_SWEEP_SECONDS = {False: 1.5, True: 0.05}  # for the remainders of one path, by whether there is a GPU
_PATH_SECONDS = 1.5  # of the emulator, for the crossings of one path beyond those that every path gets
_ENOUGH_ELEMENTS = 512  # for special values to fall into all their patterns


class Paths:
    def __init__(
        self, exam: Exam, built: Build, branches: Branches, traces: Traces, scouts: Scouts, *, on_gpu: bool
    ) -> None:
        self.exam, self.traces, self.scouts, self.on_gpu = exam, traces, scouts, on_gpu
        self._branches = branches
        self._found: list[tuple[Test, set[Feature]]] = []
        self._choices: set[tuple[str, int]] = set()
        self._crossed: set[Feature] = set()
        self._crossed_sources: set[object] = set()
        self._sweeps_left = 0 if callable(exam.task.options.tests) else _SWEPT_PATHS
        added = inspection.approximations(built) - inspection.approximations(exam.original)
        self._divides_roughly = any(each.startswith(("div", "rcp")) for each in added)

    def add(self, test: Test, reach: Reach, new: Reach | None = None) -> None:
        """`new` is what no earlier test reached. If the arguments choose it, it needs no code of its own."""
        self._choices |= {each for each in (new.blocks if new else ()) if each not in self._branches.blocks}
        if not test.sampled:
            self._found.append((replace(test, leftovers=None), self._features(reach)))

    def crossings(self, modes: Sequence[Mode]) -> list[Test]:
        """For the paths that were added since this was last asked."""
        spread, tiny = self.traces.crossings.map, self.scouts.tiny
        paths = list(self._distinct())
        shrunk = zip(spread(self._shrunk, paths), paths, strict=True)
        bases = [(test, modes) for test, (_, gained) in shrunk if self._is_worth_crossing(test, gained)]
        swept = spread(self._remainders, [test for test, _ in bases[: self._sweeps_left]])
        self._sweeps_left = max(0, self._sweeps_left - len(bases))
        bases += [(self.traces.costed(test), ()) for mode in modes if (test := self.scouts.with_mode(tiny, mode))]
        crossed = spread(lambda base: list(self._crossings_of(*base)), bases)
        return [test for tests in (*crossed, *swept) for test in tests]

    def _features(self, reach: Reach) -> set[Feature]:
        return {*self._branches.work(reach.blocks), *reach.shapes, *(reach.blocks & self._choices)}

    def _distinct(self) -> Iterator[tuple[Test, set[Feature]]]:
        """The fewest calls that between them have every feature, each with those that it is there for."""
        for _ in range(_MOST_PATHS):
            left = [(test, new) for test, features in self._found if (new := features - self._crossed)]
            if not left:
                return
            best, gained = max(left, key=lambda path: (_is_roomy(path[0].workload), len(path[1]), -path[0].seconds))
            self._crossed |= gained
            yield best, gained

    def _shrunk(self, path: tuple[Test, set[Feature]]) -> Test:
        test, gained = path
        if self.on_gpu and test.workload.nbytes < _SMALL_ON_A_GPU:
            return test
        wanted = gained & self._features(self.traces.reach(test.workload))

        def holds(smaller: Workload) -> bool:
            return _is_roomy(smaller) and wanted <= self._features(self.traces.reach(smaller))

        return test if self.traces.candidate(test.workload, "glance").problem else self.traces.shrunk(test, holds)

    def _is_worth_crossing(self, base: Test, gained: set[Feature]) -> bool:
        """Of a template's instances, the costly ones are left to the others unless they have code of their own."""
        sources = {work for _, work in gained & self._branches.all_work} - self._crossed_sources
        self._crossed_sources |= sources
        return bool(base.seconds <= _PATH_SECONDS or self.on_gpu or gained & self._choices or sources)

    def _crossings_of(self, base: Test, modes: Sequence[Mode]) -> Iterator[Test]:
        crossings, is_generated = self.traces.crossings, not callable(self.exam.task.options.tests)
        cost = self.traces.gpu_seconds(base.workload) / GPU_SECONDS if self.on_gpu else base.seconds / _PATH_SECONDS
        affordable = int(1 / max(cost, 1e-3))
        nulls = crossings.nulls(base)
        calls = [*nulls, *crossings.offsets(base)]
        yield from (test for test in calls if affordable > len(calls) or self._differs(test))
        yield from filter(None, (crossings.in_place(base, pair) for pair in self.exam.aliases))
        for null, pair in itertools.product(nulls, self.exam.aliases):
            if test := crossings.in_place(null, pair):
                yield replace(test, values=f"{null.values}, {test.values}")
        if is_generated:
            yield crossings.values(base, "rising")
            yield from crossings.masked(base)
            in_modes = filter(None, (self.scouts.with_mode(base, mode) for mode in modes))
            yield from (test for test in in_modes if self.traces.is_defined(test.workload))
            yield from itertools.islice(self._further_values(base), affordable)

    def _further_values(self, base: Test) -> Iterator[Test]:
        """Those that find most come first."""
        crossings, constants = self.traces.crossings, self.scouts.known | self.scouts.edited
        yield from self._past_guards(base).values()
        new, old = ({abs(value) for value in each.floats} for each in (self.scouts.edited, self.scouts.known))
        yield from crossings.past_stand_ins(base, new - old)
        yield from self._longer_and_offset(base)
        yield from (crossings.values(base, each) for each in _VALUES[:2])
        yield from crossings.specials(base, constants, to_the_limit=self._divides_roughly)
        yield from crossings.empty(base)
        yield from crossings.masked_start(base)
        # A quotient by one of the largest numbers is above the least only for a large dividend.
        floats = [name for name, value in base.workload.scalars.items() if isinstance(value, float)]
        largest = (self.scouts.with_mode(base, {name: _LARGEST_FLOAT}) for name in floats if self._divides_roughly)
        yield from (
            crossings.values(each, "large") for each in largest if each and self.traces.is_defined(each.workload)
        )
        yield from (crossings.values(base, each) for each in _VALUES[2:])

    def _past_guards(self, base: Test) -> dict[str, Test]:
        """For each size, the next larger one that the launcher's guards, such as `n % 4 == 0`, send the same way."""
        task, crossings, shapes = self.exam.task, self.traces.crossings, self._shapes_at(base)

        def admitted(name: str) -> Test | None:
            steps = _STEPS if name in self.scouts.long_sizes else _STEPS[:2]  # a window picks its own kernel
            nearby = (resized(task, {name: base.workload.scalars[name] + step}, base.workload) for step in steps)
            tests = (crossings.values(replace(base, workload=each), "normal") for each in nearby if each)
            alike = (test for test in tests if self._shapes_at(test) == shapes)
            return next((test for test in alike if self.traces.is_defined(test.workload)), None)

        names = sorted(task.shapes.sizes)
        return {name: test for name, test in zip(names, crossings.map(admitted, names), strict=True) if test}

    def _remainders(self, base: Test) -> list[Test]:
        """Sizes on the same path with every remainder by the widest vector, each in another part of a tile."""
        task, traces, sizes = self.exam.task, self.traces, base.workload.scalars
        long = self.scouts.long_sizes
        steps = {n: each.workload.scalars[n] - sizes[n] for n, each in self._past_guards(base).items() if n in long}

        def at(turn: int) -> Test | None:
            # An odd factor for each size keeps their remainders apart.
            offsets = (step * (_VECTOR + 1) * (turn * (2 * i + 1) % _VECTOR) for i, step in enumerate(steps.values()))
            moved = {name: sizes[name] + offset % _TILE for name, offset in zip(steps, offsets, strict=True)}
            workload = resized(task, moved, base.workload)
            return self.scouts.at(workload) if workload else None

        tests = traces.prefetch(filter(None, map(at, range(1, _VECTOR) if steps else ())), traces.original)
        dearer = base.seconds / max(traces.seconds(base.workload, traces.original), 1e-6)
        costed = (replace(each, seconds=dearer * traces.seconds(each.workload, traces.original)) for each in tests)
        tests = sorted((each for each in costed if traces.is_defined(each.workload)), key=lambda each: each.seconds)
        costs = (traces.gpu_seconds(each.workload) if self.on_gpu else each.seconds for each in tests)
        totals = itertools.accumulate(costs)
        return [test for test, total in zip(tests, totals, strict=True) if total <= _SWEEP_SECONDS[self.on_gpu]]

    def _longer_and_offset(self, base: Test) -> Iterator[Test]:
        """No size finds the path for offset pointers, so it too is given several blocks, the last nearly empty."""
        task, traces = self.exam.task, self.traces
        for name in sorted(task.shapes.sizes, key=base.workload.scalars.__getitem__)[-1:]:
            past_a_tile = (1 << int(_LONGER * base.workload.scalars[name]).bit_length()) + 1
            longer = resized(task, {name: past_a_tile}, base.workload)
            test = longer and traces.costed(traces.crossings.offset(replace(base, workload=longer)))
            if test and test.seconds <= TEST_SECONDS and traces.is_defined(test.workload):
                yield test

    def _shapes_at(self, test: Test) -> Shapes:
        return block_shapes(self.traces.candidate(test.workload, "glance").calls)

    def _differs(self, test: Test) -> bool:
        """A costly call with a null or an offset is run only if its trace strays, or leaves the crossed paths."""
        seen = self.traces.candidate(test.workload, "glance")
        is_null = any(each is None for each in test.workload.arguments.values())
        strays = seen.fault or seen.suspect
        return bool(is_null or strays or self._features(self.traces.reach(test.workload)) - self._crossed)


def _is_roomy(workload: Workload) -> bool:
    return max((each.count for each in workload.allocations), default=0) >= _ENOUGH_ELEMENTS
