"""Letting the two programs choose the tests. Traces scout, and what they find is shrunk until it can be run."""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from optiml.core.probe import Sighting
from optiml.core.records import Program, Verdict, launches
from optiml.core.workload import Workload
from optiml.emulator.ptx import Site
from optiml.toolchain.build import Build
from optiml.verify.branches import changed
from optiml.verify.checker import Report, failure
from optiml.verify.code import Code
from optiml.verify.exam import Exam, Test, first_at_each_size
from optiml.verify.paths import Paths
from optiml.verify.scouts import PAST_A_SHORT, Mode, Scouts
from optiml.verify.sizes import MOST_SECONDS, TEST_SECONDS, resized
from optiml.verify.traces import GPU_SECONDS, Blocks, Reach, Shapes, Traces, block_shapes, grid_shapes

_MOST_MODES, _MOST_PAIRS = 8, 24
_PLAIN_MODES_SECONDS = 4.0  # for values that run no other code, and that the edit gives no cause to doubt
_NEW_MODE_SECONDS, _SECOND_TRIP_SECONDS = 3.0, 10.0
_BOUNDARY_SECONDS = 0.6  # for all sizes at the edit's new constants that show no new code
_RARE_BOUNDARY = 1 << 16  # a constant from here on is seldom a tile's, so it is worth a costly test
_CROWDED_SECONDS, _LAST_RESORT_SECONDS = 1.0, 150.0
_COPIES = 16  # of a test's buffers that must fit on the card
_PAST_A_BYTE = 260
_MOST_SCOUTS, _BATCH = 192, 16


class Coverage:
    def __init__(self, exam: Exam, built: Build, traces: Traces, old: Code, new: Code, *, on_gpu: bool) -> None:
        self.exam, self.traces, self.old, self.new, self.on_gpu = exam, traces, old, new, on_gpu
        self.scouts = Scouts(traces.crossings, exam.of("required")[0], old.constants, new.constants)
        self.reached = Reach(original=exam.covered)
        self.needed: list[Test] = []  # those that stand for a timed size
        self.costly: list[Test] = []  # worth running where the outputs of a few blocks cannot be compared
        self.repeating: list[Workload] = []  # those beyond the timed ones at which a loop first makes a second trip
        self.notes: list[str] = []
        self._paths = Paths(exam, built, new.branches, traces, self.scouts, on_gpu=on_gpu)
        self._tests: list[Test] = []
        self._modes: list[Mode] = []
        self._too_costly: list[Test] = []  # to run whole
        self._only_traced: Blocks = frozenset()  # what nothing but those has reached
        self._grids: Shapes = frozenset()

    def note(self, report: Report, tests: Iterable[Test] = ()) -> None:
        """What the report's tests reached. Each size among `tests` is also a path that may be crossed."""
        shapes = frozenset().union(*map(block_shapes, report.calls.values()))
        blocks = frozenset().union(*report.covered.values())
        self.reached |= Reach(blocks, frozenset(report.original_covered), shapes)
        self._only_traced -= blocks
        self._grids = self._grids.union(*map(grid_shapes, report.calls.values()))
        for test in first_at_each_size([test for test in tests if test.label in report.calls]).values():
            blocks = report.covered.get(test.label, frozenset())
            self._paths.add(test, Reach(blocks, shapes=block_shapes(report.calls[test.label])))

    def explore(self, tested: Collection[str]) -> Verdict | None:
        """Find the paths at the timed sizes and near constants, or say why that cannot be. `tested` are labels."""
        for timed in (timed for timed, _ in self.exam.timed if timed.label not in tested and not self.on_gpu):
            if verdict := self._cover_timed(timed):
                return verdict
        if not callable(self.exam.task.options.tests):  # or only the user knows which inputs go together
            self._try_modes()
            self._try_boundaries()
            self._follow([*self.scouts.sentinels(), *self.scouts.lopsided()])
            flags = map(self.traces.costed, self.traces.prefetch(self.scouts.flags()))
            self._tests += [test for test in flags if self.traces.is_defined(test.workload) and self._can_run(test)]
            self._try_narrow_counters()
            self._try_negative_sizes()
        if self.new.constants.narrows_grid and not self.old.constants.narrows:
            workloads = (test.workload for test in (*self.exam.tests, *self.scouts.past_a_short()))
            if all(each.count < PAST_A_SHORT for workload in workloads for each in workload.allocations):
                return Verdict("unsupported", "it keeps a thread's index in 16 bits, and no test can be made larger")
        return None

    def try_second_trips(self, tested: Iterable[Test], large: Iterable[Workload]) -> None:
        """A wrong stride shows only once its loop repeats, which may take longer inputs than any branch does."""
        traces, crossings = self.traces, self.traces.crossings

        def repeated(workload: Workload) -> Blocks:
            return traces.candidate(workload, "glance").repeated

        def repeats(loops: Blocks, workload: Workload) -> bool:
            return loops <= repeated(workload)

        whole = first_at_each_size([test for test in (*tested, *self._tests) if not test.sampled]).values()
        known = frozenset().union(*crossings.map(repeated, [test.workload for test in whole]))
        timed = [each.scalars for each in self.exam.task.workloads]
        for base in map(self.scouts.at, (*self.exam.task.workloads, *large)):
            if (new := repeated(base.workload) - known) and traces.is_defined(base.workload):
                self.repeating += [base.workload] if base.workload.scalars not in timed else []
                small = traces.shrunk(base, functools.partial(repeats, new))
                if self._can_run(small):
                    known |= new
                    self._tests += [crossings.values(small, "integers")]  # on which no lost term hides in rounding
                    if small.seconds <= _SECOND_TRIP_SECONDS:
                        self._tests += [crossings.values(small, "large"), *crossings.masked_start(small)]

    def search(self, large: Iterable[Workload]) -> None:
        """Look further afield, for as long as a branch of either program is unreached."""
        self._follow(self.scouts.lengthy())
        self._try_values()
        traces, bases = self.traces, [self.scouts.at(self.exam.task.workloads[0]), self.scouts.tiny]
        scouts = itertools.islice(itertools.chain(map(self.scouts.at, large), self.scouts.far(bases)), _MOST_SCOUTS)
        while (missing := self.missing()) and (batch := list(itertools.islice(scouts, _BATCH))):
            for probe, blocks in ((traces.candidate, missing.blocks), (traces.original, missing.original)):
                for test in traces.prefetch(batch, probe) if blocks else ():
                    if blocks & probe(test.workload, "glance").covered and traces.is_defined(test.workload):
                        found, left = traces.reach(test.workload), self.missing()
                        self._add_path(test, Reach(found.blocks & left.blocks, found.original & left.original))

    def _try_values(self) -> None:
        """A trace's values mean little, so the candidate is run whole."""
        traces, scouts = self.traces, self.scouts.crowded()

        def covered_by(test: Test) -> Blocks:
            is_cheap = traces.candidate(test.workload, "glance").emulated_seconds <= _CROWDED_SECONDS
            is_fit = is_cheap and traces.seconds(test.workload) <= MOST_SECONDS
            return traces.candidate(test.workload, "run").covered if is_fit else frozenset()

        while self.missing().blocks and (batch := list(itertools.islice(scouts, _BATCH))):
            for test, covered in zip(batch, traces.crossings.map(covered_by, batch), strict=True):
                if covered & self.missing().blocks and not traces.original(test.workload, "glance").problem:
                    self._add(traces.costed(test))
                    self.reached |= Reach(covered)

    def missing(self) -> Reach:
        """The blocks of the kernels that were never launched, and of the branches that never ran."""
        original = self.old.branches.missing(self.reached.original)
        return Reach(self.new.branches.missing(self.reached.blocks), original)

    def untested(self, program: Program) -> list[Site]:
        """The lines that the edit added or changed, and that ran in no call whose results were compared."""
        old, new, tested = self.old.branches, self.new.branches, self.reached.blocks - self._only_traced
        # The original's own unreached code may have been printed anew, or moved.
        inherited = old.operations(old.unreached(self.reached.original))
        sites = {place.site for place in new.unreached(tested) if not new.operations([place]) <= inherited}
        for function in {function for function, _ in self._only_traced} - {function for function, _ in tested}:
            sites |= new.sites.get(function, set())  # nothing checks even its indices
        return changed(sites, self.exam.task.subject.program, program)

    def last_resorts(self, passed: Collection[str]) -> list[Test]:
        """Rather than refuse the candidate, run whole at many times the usual cost what a few blocks did not settle."""
        traces, tests = self.traces, []
        for test in [each for each in self._too_costly if each.label not in passed]:
            profile, nbytes = traces.candidate(test.workload, "glance").profile, test.workload.nbytes
            is_followed = profile is not None and profile.complete  # or garbage decided what the trace did
            seconds = traces.seconds(test.workload, *([] if is_followed else [traces.original]))
            fits_the_gpu = self.on_gpu and _COPIES * nbytes < self.exam.task.subject.card.memory_bytes
            if seconds <= _LAST_RESORT_SECONDS or (fits_the_gpu and traces.gpu_seconds(test.workload) <= GPU_SECONDS):
                # Integers from their whole range, since crowded keys often take a slow path.
                tests.append(traces.crossings.values(replace(test, sampled=False, seconds=seconds), "large"))
                self.needed = [tests[-1] if each == test else each for each in self.needed]
                self._too_costly.remove(test)
        return tests

    def remarks(self, passed: Collection[str]) -> Iterator[str]:
        yield from self.notes
        for test in self._too_costly:
            how = "only a few blocks were run" if test.label in passed else "only a trace was made"
            yield f"Of the code that runs from {test.workload.label} on, {how}."

    @property
    def modes(self) -> list[Mode]:
        """Those that run other code."""
        return self._modes[:_MOST_MODES]

    def take_tests(self) -> list[Test]:
        """The tests of what was found since this was last asked, crossings included."""
        found, self._tests = self._tests, []
        return [*found, *self._paths.crossings(self.modes)]

    def _cover_timed(self, timed: Test) -> Verdict | None:
        workload = timed.workload
        seen = self.traces.candidate(workload, "trace")
        if seen.fault:
            return Verdict("failed", failure(workload.label, seen.fault))
        if seen.unsupported or seen.cut_short or seen.profile is None:
            cause = seen.unsupported or "it needs results that a few blocks do not give, or takes too long"
            return Verdict("unsupported", f"the code that runs at {workload.label} cannot be followed: {cause}")
        goal = Reach(seen.covered, shapes=block_shapes(seen.calls)) - self.reached
        # No branch need show that a grid has stopped growing with the problem, and that each block now does more.
        capped = self._capped(workload) if seen.profile.complete else frozenset()
        if not seen.profile.complete:
            self.notes.append(
                f"At {workload.label}, its launches depend on each other's results, so its path there was followed on "
                "incomplete data. Check it on a GPU as well."
            )
        small = self._shrunk(timed, goal, capped) if capped else None
        if small and small.seconds > MOST_SECONDS and seen.instructions > 1.5 * self._at_half(workload).instructions:
            small = None  # the loop's code is tested, its work keeps pace, and the large sizes follow its addresses
        small = small or (self._shrunk(timed, goal) if goal else None)
        tests = [(small, goal)] if small else []
        if small and small.seconds > MOST_SECONDS:  # one kernel may need one size long, and the next another
            apart = [(self._shrunk(timed, each), each) for each in goal.by_kernel()]
            tests = apart if apart and all(test.seconds <= MOST_SECONDS for test, _ in apart) else tests
        for test, new in tests:
            self.needed.append(self._add(test))
            self._paths.add(self.needed[-1], self.traces.reach(test.workload), new)
        return None

    def _try_modes(self) -> None:
        """A value that only changes what the launcher passes on shows in no trace, so each is tested."""
        traces, tiny = self.traces, self.scouts.tiny
        known, most_seconds = {traces.reach(tiny.workload)}, 2 * max(TEST_SECONDS, traces.seconds(tiny.workload))

        spent = 0.0

        def try_each(modes: Iterable[Mode]) -> None:
            nonlocal spent
            trials = [(mode, test) for mode in modes if (test := self.scouts.with_mode(tiny, mode))]
            traces.prefetch(test for _, test in trials)
            for mode, test in trials:
                reach = traces.reach(test.workload)
                is_meant = reach not in known or self._is_meant(mode, test)
                seconds = traces.seconds(test.workload)
                is_worth_more = reach not in known and seconds <= _NEW_MODE_SECONDS
                if reach in known and not self.on_gpu and not self.scouts.is_pointed(mode):
                    spent += seconds
                    is_meant &= spent <= _PLAIN_MODES_SECONDS
                if is_meant and traces.is_defined(test.workload) and (seconds <= most_seconds or is_worth_more):
                    self._add(traces.costed(test))
                    self._modes += [] if reach in known else [mode]
                    known.add(reach)

        try_each(self.scouts.modes())
        pairs = (a | b for a, b in itertools.combinations(self._modes, 2) if a.keys() != b.keys())
        try_each(list(itertools.islice(pairs, _MOST_PAIRS)))

    def _is_meant(self, mode: Mode, test: Test) -> bool:
        """The original may take a count of -1, or a divisor of 0, only by accident. An offset of -1 changes no work."""
        seen, usual = (self.traces.original(each.workload, "glance") for each in (test, self.scouts.tiny))
        is_offset = (seen.instructions, seen.extents) == (usual.instructions, usual.extents)
        return all(each > 0 or isinstance(each, float) or (each < 0 and is_offset) for each in mode.values())

    def _try_boundaries(self) -> None:
        boundaries = list(self.scouts.boundaries(self.scouts.tiny))
        timed = [self.scouts.at(each) for each in self.exam.task.workloads if self.on_gpu]  # to cross it in small
        self._follow([*(test for test, _ in boundaries), *timed])
        defined = (test for test, is_new in boundaries if is_new and self.traces.is_defined(test.workload))
        pairs = ((self.scouts.with_high_bits(test), test) for test in defined)
        new = (bits if self.traces.is_defined(bits.workload) else plain for bits, plain in pairs)
        tests = sorted(map(self.traces.costed, new), key=lambda test: test.seconds)
        spent = itertools.accumulate(test.seconds for test in tests)
        self._tests += [test for test, total in zip(tests, spent, strict=True) if total <= _BOUNDARY_SECONDS]
        rare = (test for test in tests if max(test.workload.scalars.values()) > _RARE_BOUNDARY)
        self.costly = [test for test in rare if test.seconds <= MOST_SECONDS][-1:]

    def _try_narrow_counters(self) -> None:
        """In a grid that has stopped growing, a thread's count may outgrow a byte, and a block's 16 bits."""
        timed, tests = self.exam.task.workloads[0], self.scouts.past_a_short()
        counts = [a for a in timed.allocations if a.name in self.exam.outputs and a.element.has_integers]
        if any(each.nbytes < timed.nbytes / _PAST_A_BYTE for each in counts):
            grids = grid_shapes(self.traces.candidate(timed, "glance").calls) & grid_shapes(self._at_half(timed).calls)
            fixed = [
                each
                for each in launches(self.traces.candidate(timed, "glance").calls)
                if (each.name, each.grid) in grids
            ]
            lengths = [math.prod(each.grid) * max(PAST_A_SHORT, _PAST_A_BYTE * math.prod(each.block)) for each in fixed]
            tests += self.scouts.piled_up(max(lengths)) if lengths else ()
        for test in map(self.traces.costed, self.traces.prefetch(tests)):
            if self.traces.is_defined(test.workload) and self._can_run(test):
                self._tests.append(test)

    def _try_negative_sizes(self) -> None:
        """Where the original's kernels then do nothing. Only a candidate whose trace does something needs the test."""
        traces = self.traces

        def is_idle(seen: Sighting) -> bool:
            works = launches(seen.calls) and any(seen.extents.values())
            return not (works or seen.problem or seen.suspect or seen.cut_short)

        tests = traces.prefetch(self.scouts.negatives(), traces.original)
        idle = (test for test in tests if is_idle(traces.original(test.workload, "glance")))
        for test in traces.prefetch(idle, traces.candidate):
            seen, usual = (probe(test.workload, "glance") for probe in (traces.candidate, traces.original))
            if not is_idle(seen) or seen.written != usual.written:
                self._tests.append(test)

    def _can_run(self, test: Test) -> bool:
        fits_the_gpu = self.on_gpu and test.workload.nbytes <= max(each.nbytes for each in self.exam.task.workloads)
        return test.seconds <= MOST_SECONDS or fits_the_gpu

    def _follow(self, scouts: Iterable[Test]) -> None:
        for test in self.traces.prefetch(scouts):
            if not self.traces.is_defined(test.workload):
                continue
            if self.traces.candidate(test.workload, "glance").fault:
                self._add(self.traces.costed(test))
            else:
                self._add_path(test, self.traces.reach(test.workload) - self.reached)

    def _add_path(self, test: Test, goal: Reach) -> None:
        if goal:
            small = self._shrunk(test, goal)
            self._paths.add(self._add(small), self.traces.reach(small.workload))

    def _add(self, test: Test) -> Test:
        reach = self.traces.reach(test.workload)
        new, self.reached = reach.blocks - self.reached.blocks, self.reached | reach
        if self._can_run(test):
            self._only_traced -= reach.blocks
        else:
            test = replace(test, sampled=True, seconds=MOST_SECONDS)
            self._only_traced |= new
            self._too_costly.append(test)
            if self.traces.sampled_seconds(test.workload) > 2 * MOST_SECONDS:
                return test
        self._tests.append(test)
        return test

    def _shrunk(self, test: Test, goal: Reach, capped: Shapes = frozenset()) -> Test:
        def reaches(smaller: Workload) -> bool:
            return not goal - self.traces.reach(smaller) and (not capped or capped <= self._capped(smaller))

        return self.traces.shrunk(test, reaches)

    def _capped(self, workload: Workload) -> Shapes:
        """The grids that are the same at half the size, though they were not in every test."""
        grids = grid_shapes(self.traces.candidate(workload, "glance").calls) & grid_shapes(
            self._at_half(workload).calls
        )
        return frozenset(each for each in grids if {other for other in self._grids if other[0] == each[0]} != {each})

    def _at_half(self, workload: Workload) -> Sighting:
        task = self.exam.task
        halves = {name: size // 2 for name, size in workload.scalars.items() if name in task.shapes.sizes and size > 16}
        half = resized(task, halves, workload) if halves else None
        return Sighting() if half is None or half.scalars == workload.scalars else self.traces.candidate(half, "glance")
