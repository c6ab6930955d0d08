"""Sizes that are too large to run whole, up to 2^33 elements. The emulator follows them on lazy memory, on any device.

Launchers run in full, and a few blocks of each launch are traced: that shows refused launches, stray addresses and
data left untouched. Where it is cheap, those blocks also run and their outputs are compared.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from optiml.core.formulas import evaluate
from optiml.core.probe import Probe, Sighting
from optiml.core.records import Call, launches
from optiml.core.scalars import SMALL, is_leading_dimension
from optiml.core.task import Task
from optiml.core.workload import Number, Workload
from optiml.verify.checker import failure
from optiml.verify.exam import Test
from optiml.verify.scouts import PAST_A_SHORT, Mode, in_mode
from optiml.verify.sizes import MOST_SECONDS, resized
from optiml.verify.traces import Shapes, Traces, block_shapes

Direction = tuple[dict[str, Number], list[str]]  # scalars to start from, and those of them that grow

# Elements in the largest buffer: past 65535 rows; just under 2^31; so near it that a grid's stride overflows, though
# rounding up to a tile does not; and so far past 2^31 and 2^32 that an index which wraps round leaves nearly half of
# the buffer untouched.
_RUNGS = (2**23, 2**31 - 2**25, 2**31 - 2**16, int(1.9 * 2**31), int(1.9 * 2**32))
_FLOOR, _BISECTIONS = 2**17, 3
_REACHED = 0.6  # of a buffer. Four traced blocks of a right kernel get at least 0.7 of the way
_LONG = 1 << 12  # elements. A shorter buffer may wait for a last block, or a sum that a trace does not give
_MOST_LAUNCHES = 64  # more than these grow with the size, and the launcher's own loop may overflow further up
_MOST_WORK = 1e17  # instructions: about an hour of the largest GPU, for one call
_BEYOND_GRIDS, _LONE = 1 << 24, 2**30 - 2**25
_SHORT, _WRAP = 64, 2**32
_SAMPLED_SECONDS, _TIMED_SECONDS = 0.3, 0.6  # the most that comparing a few blocks may cost
_CLOSE, _FAR, _AGREEMENTS = 1e-3, 0.05, 2
_MOST_SUSPICIONS, _DOUBT_SECONDS = 2, 1.0


@dataclass(frozen=True)
class LargeSizes:
    """Where the original is defined."""

    traces: Traces

    @functools.cached_property
    def ladders(self) -> list[list[Workload]]:
        """For each way of growing, the sizes that the original handles, in rising order."""
        ladders = [ladder for ladder in self.traces.crossings.map(self._climbed, _directions(self._task)) if ladder]
        lone = self.traces.crossings.map(lambda direction: self._alone(direction, ladders), _directions(self._task))
        return ladders + [[workload] for workload in lone if workload]

    def _alone(self, direction: Direction, ladders: list[list[Workload]]) -> Workload | None:
        """Beside tiny sizes, one gets further: to where a count of threads overflows, or at least past 16 bits."""
        start, growing = direction
        furthest, usual = max((ladder[-1].scalars[growing[0]] for ladder in ladders), default=0), list[Workload]()
        if furthest < PAST_A_SHORT:  # a workspace grows with its square, and with the count of heads too
            start = dict.fromkeys(self._task.shapes.sizes - self._task.shapes.windows, 2)
        for length in (PAST_A_SHORT, _LONE) if len(growing) == 1 else ():
            lone = resized(self._task, dict.fromkeys(start, 2) | {growing[0]: length})
            fits = lone and lone.nbytes < self._task.subject.card.memory_bytes
            if not (lone and fits and self._is_handled(workload := self._test(lone).workload, usual)):
                break
            usual.append(workload)
            if self._has_many_launches(workload):
                break
        return usual[-1] if usual and usual[-1].scalars[growing[0]] > furthest else None

    @property
    def workloads(self) -> list[Workload]:
        """Without the lowest rung where there is a higher one."""
        return [workload for ladder in self.ladders for workload in ladder[1:] or ladder]

    def findings(self, modes: Sequence[Mode], *, offsets: bool) -> tuple[str, list[Test]]:
        """How the candidate fails there, or else the tests that would show it."""
        traces, tests = self.traces, list[Test]()
        tops = traces.prefetch((self._test(ladder[-1]) for ladder in self.ladders), traces.candidate)
        # A loop that cannot be skipped through takes all the time of each trace, and tells no more in the others.
        ladders = [each for each in self.ladders if not traces.candidate(each[-1], "glance").cut_short]
        varied = traces.crossings.map(functools.partial(self._variants, modes=modes, offsets=offsets), ladders)
        variants = [test for some in varied for test in some]
        lower = [self._test(workload) for ladder in ladders for workload in ladder[1:-1]]
        calls = traces.prefetch([*lower, *tops, *variants], traces.candidate)
        for test in (each for each in calls if each.purpose == "required"):
            seen = traces.candidate(test.workload, "glance")
            if fault := (traces.candidate(test.workload, "sampled") if seen.suspect else seen).fault:
                return failure(test.workload.label, fault), []
        if found := next(filter(None, traces.crossings.map(self._wrong_response, ladders)), ""):
            return found, []
        for test in [each for each in calls if self._suspicion(each.workload)][:_MOST_SUSPICIONS]:
            small = traces.shrunk(test, lambda workload: bool(self._suspicion(workload)))
            if small.seconds > MOST_SECONDS:
                return failure(test.label, self._suspicion(test.workload)), []
            tests.append(replace(small, purpose=test.purpose, values=test.values))  # a trace only suggests
        # Right code does this too, if another block writes the end. So it only calls for a test, if that is cheap.
        for test in [each for each in tops if self._ends_early(each.workload)][:1]:
            small = traces.shrunk(test, self._ends_early)
            tests += [small] if small.seconds <= _DOUBT_SECONDS else []
        known = [traces.reach(test.workload) for test in tops]
        tops += [test for test in variants if test.purpose == "required" and traces.reach(test.workload) not in known]
        return "", [*tests, *filter(None, (self.sampled(test, _SAMPLED_SECONDS) for test in tops))]

    def sampled(self, test: Test, most_seconds: float = _TIMED_SECONDS) -> Test | None:
        """The same call on a few blocks, unless even those cost too much."""
        seconds = self.traces.sampled_seconds(test.workload)
        test = replace(test, values="its first, middle and last blocks", sampled=True, seconds=seconds)
        return test if seconds <= most_seconds else None

    @property
    def _task(self) -> Task:
        return self.traces.crossings.task

    def _test(self, workload: Workload) -> Test:
        return self.traces.crossings.values(Test(workload, "", unusual=True), "normal")

    def _variants(self, ladder: list[Workload], modes: Sequence[Mode], *, offsets: bool) -> list[Test]:
        """The highest rung on the other paths: with odd sizes, with offset pointers, and in each mode."""
        top, shapes = ladder[-1], self._task.shapes
        sizes = {name: size - 1 for name, size in top.scalars.items() if name in shapes.sizes and size > SMALL}
        changed = [resized(self._task, sizes, top), *(in_mode(top, mode) for mode in modes)]
        tests = [self._test(each) for each in changed if each and shapes.admits(each.scalars)]
        tests += [self.traces.crossings.offset(self._test(top))] if offsets else []
        return [test for test in tests if self._is_handled(test.workload, ladder)]

    def _is_handled(self, workload: Workload, ladder: list[Workload]) -> bool:
        """By the original, which must get as far into its buffers as on the ladder's first rung."""
        seen = self.traces.original(workload, "glance")
        if not self.traces.is_defined(workload) or not any(seen.written.values()) or seen.instructions > _MOST_WORK:
            return False
        return not ladder or not _untouched(workload, seen, self._usual_shares(ladder[0]))

    def _climbed(self, direction: Direction) -> list[Workload]:
        ladder: list[Workload] = []

        def reaches(elements: float) -> bool:
            grown = _grown(self._task, *direction, elements)
            if grown and self._is_handled(workload := self._test(grown).workload, ladder):
                ladder.append(workload)
                return True
            return False

        for below, elements in itertools.pairwise((_FLOOR, *_RUNGS)):
            if not reaches(elements):
                # A grid's limit or a workspace stops it short of 2^31, and the candidate must get as far.
                low, high, is_short = float(below), float(elements), elements <= _RUNGS[1]
                for _ in range(_BISECTIONS if is_short else 0):
                    middle = math.sqrt(low * high)
                    low, high = (middle, high) if reaches(middle) else (low, middle)
                return ladder[:1] + ladder[1:][-1:] if is_short else ladder
            if self._has_many_launches(ladder[-1]):
                break
        return ladder

    def _has_many_launches(self, workload: Workload) -> bool:
        return len(launches(self.traces.original(workload, "glance").calls)) > _MOST_LAUNCHES

    def _suspicion(self, workload: Workload) -> str:
        seen = self.traces.candidate(workload, "glance")
        if seen.profile is None or not self.traces.is_defined(workload):
            return ""
        if seen.suspect and not seen.profile.total("steered_by_data"):  # or the trace's own garbage may be to blame
            return "it leaves its buffers, or a loop cannot end; look for an index or a counter that overflows"
        moved = {call.number for call in seen.calls if isinstance(call, Call) and call.kind == "copy"}
        wrapped = {each.nbytes % _WRAP for each in workload.allocations if each.nbytes > _WRAP}
        if any(nbytes in moved or 2 * nbytes in moved for nbytes in wrapped):  # a copy counts twice
            return "it sets or copies only a part of a buffer; look for a count of bytes that overflows"
        return _untouched(workload, seen, self._usual_shares(workload)) if seen.profile.complete else ""

    def _wrong_response(self, ladder: list[Workload]) -> str:
        """What a trace leaves out of a sum of zeros changes nothing, so it can give a reduction's result at any size.

        That it does so for these two programs is trusted only once they have agreed on the lower rungs.
        """
        agreed: list[tuple[Shapes, dict[str, bool]]] = []
        if all(map(_is_close, self._responses(ladder[-1])[1].values())):
            return ""
        for workload in ladder:
            shapes, responses = self._responses(workload)
            for name, (usual, own) in responses.items():
                is_trusted = len(agreed) >= _AGREEMENTS and all(each == shapes and ok.get(name) for each, ok in agreed)
                if is_trusted and not math.isclose(usual, own, rel_tol=_FAR):
                    found = (
                        f"`{name}[0]` is {own:.9g}, but the original gives {usual:.9g}; look for a count that overflows"
                    )
                    return failure(f"{workload.label}, a one and then zeros", found)
            agreed.append((shapes, {name: _is_close(pair) for name, pair in responses.items()}))
        return ""

    def _responses(self, workload: Workload) -> tuple[Shapes, dict[str, tuple[float, float]]]:
        """The candidate's launches on an impulse, and the first number that each program leaves in each output."""
        names = [each.name for each in workload.allocations]
        workload = self._task.shapes.refilled(workload, dict.fromkeys(names, "impulse"), 0)
        usual, own = (probe(workload, "glance") for probe in (self.traces.original, self.traces.candidate))
        if any(seen.problem or seen.suspect or seen.cut_short for seen in (usual, own)):
            return frozenset(), {}
        outputs = usual.firsts.keys() & own.firsts.keys() - {workload.home(n) for n in self._task.options.scratch}
        pairs = {name: (usual.firsts[name], own.firsts[name]) for name in outputs}
        return block_shapes(own.calls), {
            name: pair for name, pair in pairs.items() if pair[0] and math.isfinite(pair[0])
        }

    def _ends_early(self, workload: Workload) -> bool:
        seen, usual = (probe(workload, "glance") for probe in (self.traces.candidate, self.traces.original))
        is_followed = seen.profile is not None and seen.profile.complete
        return is_followed and any(seen.written[name] < end for name, end in usual.written.items())

    def _usual_shares(self, workload: Workload) -> dict[tuple[str, str], float]:
        scratch = {workload.home(name) for name in self._task.options.scratch}
        shares = _shares(workload, self.traces.original(workload, "glance"))
        return {key: share for key, share in shares.items() if key[0] not in scratch}


def _is_close(pair: tuple[float, float]) -> bool:
    return math.isclose(*pair, rel_tol=_CLOSE)


def overlong_grid(task: Task, original: Probe, candidate: Probe) -> str:
    """The quick part: `gridDim.y` and `.z` end at 65535, so moving a size there is the commonest fault of this kind."""
    for start, growing in _directions(task):
        workload = resized(task, start | dict.fromkeys(growing, _BEYOND_GRIDS)) if len(growing) == 1 else None
        if workload and workload.nbytes < task.subject.card.memory_bytes:
            seen = candidate(workload, "glance")
            if seen.refused and not ((usual := original(workload, "glance")).problem or usual.suspect):
                return failure(workload.label, f"{seen.fault} The original handles this size")
    return ""


def _directions(task: Task) -> Iterator[Direction]:
    """All sizes together, and each with the others short."""
    timed = task.workloads[0].scalars
    sizes = [name for name in timed if name in task.shapes.sizes and name not in task.shapes.windows]
    long = [name for name in sizes if timed[name] > SMALL and not is_leading_dimension(name)]
    if task.shapes.resizable and long:
        yield {name: timed[name] for name in long}, long
    short = _SHORT if len(long) <= 3 else _SHORT // 4
    for name in sizes if task.shapes.resizable and sizes != long[:1] else ():
        yield {other: min(timed[other], short) for other in long} | {name: short}, [name]


def _grown(task: Task, start: dict[str, Number], growing: list[str], elements: float) -> Workload | None:
    """The workload whose largest buffer has nearly so many elements, if its scalars' types and the card allow it."""
    timed = task.workloads[0].scalars

    def scaled(factor: float) -> dict[str, Number]:
        grown = {name: max(1, int(start[name] * factor)) for name in growing}
        return start | {name: size // 256 * 256 if size > 4096 else size for name, size in grown.items()}

    def longest(sizes: dict[str, Number]) -> int:
        workload = resized(task, sizes) if task.shapes.conditions else None
        scalars = workload.scalars if workload else timed | sizes
        return int(max(evaluate(extent, scalars) or 0 for extent in task.shapes.extents.values()))

    low, high = -12.0, 36.0  # the factor's logarithm
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if longest(scaled(2**middle)) <= elements else (low, middle)
    workload = resized(task, scaled(2**low))
    if workload is None or not elements / 2 < max(each.count for each in workload.allocations) <= elements:
        return None
    # What goes wrong on the top rungs begins at half their size, so that is what must fit.
    return workload if workload.nbytes < 2 * task.subject.card.memory_bytes else None


def _shares(workload: Workload, seen: Sighting) -> dict[tuple[str, str], float]:
    """How far into each buffer the trace got, by the buffer and what it did there."""
    ends = {"touches": seen.extents, "writes": seen.written}
    return {(a.name, verb): ends[verb][a.name] / max(a.count, 1) for a in workload.allocations for verb in ends}


def _untouched(workload: Workload, seen: Sighting, usual: dict[tuple[str, str], float]) -> str:
    shares = _shares(workload, seen)
    for (name, verb), share in usual.items():
        count = workload.allocation(name).count
        if count >= _LONG and share > _REACHED > shares[name, verb] / share:
            return (
                f"it {verb} only the first {round(shares[name, verb] * count)} of the {count} elements of `{name}`; "
                "look for an index or a size that overflows, or a grid that is capped"
            )
    return ""
