"""Studying the original before any candidate is judged, and testing the checker itself. Runs inside a worker."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from optiml.core.errors import InputError, NothingWritten, UnsupportedError
from optiml.core.records import Property
from optiml.core.workload import Generated, Workload
from optiml.device.arrays import View, views
from optiml.device.buffers import Buffer
from optiml.verify import inspection, ordering
from optiml.verify.case import Case
from optiml.verify.checker import Checker, checker_at
from optiml.verify.exam import Exam, Test
from optiml.workers.detect import Place

_SAMPLE = 1 << 16
_SAME_FUNCTION = 0.02  # the most by which an oracle may differ from the original on a small, ordinary test
_INACCURATE, _UNDERFLOW = 1e-4, 1e-36
_DECOYED_TESTS = 4


def calibrate(place: Place, exam: Exam) -> Exam:
    checker = checker_at(place)
    exam = _with_defined_values(checker, exam)
    exam = _with_roles(checker, exam)
    first = _first_case(checker, exam)
    exam = _with_trusted_oracle(exam, first)
    _test_the_checker(checker, exam)
    exam = _with_properties(checker, exam)
    for timed, _ in exam.timed if checker.device.is_gpu else ():  # any other test may be left out, but not these
        case = checker.case(exam, timed)
        if case.out_of_scope:
            raise InputError(f"The original itself fails on {timed.label}: {case.out_of_scope}. Fix it, or check args.")
        exam = replace(exam, timed_seconds=exam.timed_seconds or case.seconds)
    return replace(exam, notes=(*exam.notes, *_oddities(first), *_accuracy_notes(checker, exam)))


def _first_case(checker: Checker, exam: Exam) -> Case:
    problems = []
    for test in exam.of("required"):
        case = checker.case(exam, test)
        if not case.out_of_scope and case.written(case.original):
            return case
        problems.append((case.outcome.unsupported, case.out_of_scope, test.label))
    advice = "give the program a smaller size" if exam.task.origin.groups else "add a small one with tests="
    too_large = f"its workload is too large to emulate, and none smaller can be made from it. Use a GPU, or {advice}"
    unsupported, problem, label = problems[0] if problems else (too_large, "", "")
    if unsupported:
        raise UnsupportedError(f"The original cannot be run here: {unsupported.rstrip('.')}.")
    if problem:
        raise InputError(f"The original itself fails on {label}: {problem.rstrip('.')}. Fix it, or check args.")
    raise NothingWritten(f"The original writes to none of its buffers on {label}, so there is nothing to compare.")


def _with_defined_values(checker: Checker, exam: Exam) -> Exam:
    """A kernel that takes logarithms or roots of its inputs is given positive ones wherever ordinary ones are meant."""

    def positive(workload: Workload) -> Workload:
        floats = (a for a in workload.allocations if not a.element.has_integers)
        normal = {
            a.name: a.contents
            for a in floats
            if isinstance(a.contents, Generated) and a.contents.distribution == "normal"
        }
        return workload.with_contents({name: replace(old, distribution="positive") for name, old in normal.items()})

    def changed(test: Test) -> Test:
        return replace(test, workload=positive(test.workload), apart=test.apart and positive(test.apart))

    case = _first_case(checker, exam)
    if not case.new_nans() or checker.case(exam, changed(case.test)).new_nans() >= case.new_nans():
        return exam
    note = "Generated inputs are positive, because the original gives NaN on negative ones."
    timed = tuple((changed(first), changed(second)) for first, second in exam.timed)
    tests = tuple(map(changed, exam.tests))
    return replace(exam, tests=tests, timed=timed, ordinary="positive", notes=(*exam.notes, note))


def _first_elements(buffer: Buffer) -> list[View]:
    """A small test on an application's buffer writes only its start, which a sample of the whole would miss."""
    element = buffer.allocation.element
    count = min(buffer.allocation.count, _SAMPLE // max(lane.width for lane in element.lanes))
    return views(buffer.address, element, count)


def _has_new_element(before: Buffer, after: Buffer) -> bool:
    """Whether some element is seen to change in all of its members. A struct's other members may be inputs."""

    def changes(old: View, new: View) -> np.ndarray:
        return np.asarray(before.arrays.sample(old, _SAMPLE) != before.arrays.sample(new, _SAMPLE))

    widths = [lane.width for lane in before.allocation.element.lanes]
    if widths == [1] and changes(before.lanes[0], after.lanes[0]).any():
        return True
    lanes = zip(widths, _first_elements(before), _first_elements(after), strict=True)
    return bool(np.hstack([changes(old, new).reshape(-1, width) for width, old, new in lanes]).all(axis=1).any())


def _with_roles(checker: Checker, exam: Exam) -> Exam:
    """An output is overwritten, not updated, if poison in it changes nothing that the original writes."""
    plain, arrays = _first_case(checker, exam), checker.device.arrays
    outputs, overwritten = frozenset(plain.original), set()
    for name in outputs - set(plain.test.workload.globals):
        poisoned = checker.case(replace(exam, outputs=outputs, overwritten=frozenset([name])), plain.test)

        def agrees(output: str, poisoned: Case = poisoned) -> bool:
            buffers = plain.initial[output], plain.original[output], poisoned.original[output]
            for lanes in zip(*([*buffer.lanes, *_first_elements(buffer)] for buffer in buffers), strict=True):
                before, after, other = (arrays.sample(lane, _SAMPLE) for lane in lanes)
                written = (before != after) & np.isfinite(after)
                margin = 0.01 * np.abs(after[written]).max(initial=0) * lanes[0].is_float
                if not (np.abs(other[written] - after[written]) <= margin).all():
                    return False
            return True

        is_whole = _has_new_element(plain.initial[name], plain.original[name])
        if is_whole and not poisoned.out_of_scope and all(map(agrees, outputs)):
            overwritten.add(name)
    scratch = exam.task.options.scratch
    roles = {"Inputs": [a.name for a in plain.test.workload.allocations if a.name not in (*outputs, *scratch)]}
    roles |= {
        "outputs": sorted(overwritten),
        "updated in place": sorted(outputs - overwritten),
        "scratch": list(scratch),
    }
    note = "; ".join(f"{role}: {', '.join(names)}" for role, names in roles.items() if names)
    return replace(
        exam, outputs=outputs, overwritten=frozenset(overwritten), notes=(*exam.notes, f"{note[0].upper()}{note[1:]}.")
    )


def _with_trusted_oracle(exam: Exam, case: Case) -> Exam:
    options = exam.task.options
    if options.precision == "exact":
        return exam
    error, name = case.inaccuracy()
    if options.reference is not None:
        if error > _SAME_FUNCTION:
            raise InputError(f"reference= and the original differ in `{name}` by {error:.0%} on {case.test.label}.")
        return exam
    if exam.wide is not None and error <= _SAME_FUNCTION:
        return exam
    has_floats = any(lane.dtype == "float32" for each in exam.task.subject.signature for lane in each.element.lanes)
    note = (
        "The original could not be widened to double, "
        "so tolerances follow its spread under last-bit changes of its inputs."
    )
    return replace(exam, wide=None, notes=(*exam.notes, note) if has_floats else exam.notes)


def _test_the_checker(checker: Checker, exam: Exam) -> None:
    """Zeros, a constant and the answer to other inputs must each be refused on one of the first few tests."""
    arrays, tests = checker.device.arrays, exam.of("required")

    def other_answer(case: Case, name: str) -> Case | None:
        layout = [(a.name, a.count) for a in case.test.workload.allocations]
        twins = (t for t in tests if t != case.test and layout == [(a.name, a.count) for a in t.workload.allocations])
        return next((twin for test in twins if name in (twin := checker.case(exam, test)).original), None)

    def is_refused(case: Case, value: float | None) -> bool | None:
        """None if the decoy happens to be the right answer."""
        decoys = {name: buffer.clone() for name, buffer in case.original.items()}
        for name, decoy in decoys.items():
            twin = other_answer(case, name) if value is None else None
            if twin is not None:
                arrays.copy(decoy.address, twin.original[name].address, decoy.allocation.nbytes)
            for lane in decoy.lanes if value is not None else ():
                arrays.fill(lane, "integers", value or 0, 0, 0)
        lanes = (pair for n, out in case.original.items() for pair in zip(out.lanes, decoys[n].lanes, strict=True))
        is_wrong = any(arrays.count_different(a, b).count for a, b in lanes)
        return bool(case.difference(decoys, roughly=True)) if is_wrong else None

    for words, value in (("all zeros", 0.0), ("a constant", 1.37), ("the answer to other inputs", None)):
        cases = (case for test in tests if not (case := checker.case(exam, test)).out_of_scope)
        answers = []
        for case in itertools.islice(itertools.filterfalse(_underflows, cases), _DECOYED_TESTS):
            answers.append(is_refused(case, value))
            if answers[-1]:
                break
        if False in answers and True not in answers:
            if (first := _first_case(checker, exam)).new_nans():
                raise UnsupportedError(
                    f"The original gives NaN on {first.test.label}, which leaves nothing to compare. "
                    "It may read a value that it has not set, or need other inputs in args."
                )
            raise UnsupportedError(
                "The checker cannot tell right from wrong for this kernel: "
                f"{words} passes as its output. Either compare= "
                "is too loose, or the original's output varies from run to run and needs a function in compare=."
            )


def _underflows(case: Case) -> bool:
    """As a long product does. Other tests must then tell right from wrong."""
    lanes = (lane for buffer in case.original.values() for lane in buffer.lanes)
    largest = np.max([np.abs(case.arrays.sample(lane, 1 << 12)).max(initial=0) for lane in lanes], initial=0)
    return bool(largest < _UNDERFLOW)


def _with_properties(checker: Checker, exam: Exam) -> Exam:
    case = _first_case(checker, exam)
    stream = checker.arguments(exam, case.test, checker.stage(case)).stream
    quick = [test for test in exam.tests if test.quick]
    failing = {test.alias for test in quick if test.alias and not _works_in_place(checker, exam, test)}
    exam = replace(exam, tests=tuple(test for test in exam.tests if test.alias not in failing or not test.alias))
    holds: dict[Property, bool] = {
        "alignment": any(not checker.case(exam, test).out_of_scope for test in exam.of("alignment", quick=True)),
        "aliasing": bool(exam.aliases),
        "determinism": not inspection.has_float_atomics(exam.original)
        and not checker.variation(exam, exam.original, [case.test]),
        "capture": not ordering.capture_obstacle(case.outcome.calls),
        "nonfinite": True,
    }
    if exam.task.options.precision == "exact" and not holds["determinism"]:
        raise InputError("precision='exact' asks for the original's bits, but they vary from run to run. Use 'same'.")
    return replace(
        exam,
        holds=frozenset(name for name, held in holds.items() if held),
        is_ordered=not ordering.disorder(case.outcome.calls, stream),
        uses_stream=bool(stream) and ordering.uses_stream(case.outcome.calls, stream),
    )


def _works_in_place(checker: Checker, exam: Exam, test: Test) -> bool:
    assert test.alias is not None and test.apart is not None
    source, target = test.alias
    together, apart = checker.case(exam, test), checker.case(exam, replace(test, workload=test.apart))
    if together.out_of_scope or apart.out_of_scope or source not in together.original:
        return False
    outputs = {**together.original, target: together.original[source]}
    return set(apart.original) <= set(outputs) and not apart.difference(outputs)


def _oddities(case: Case) -> Iterator[str]:
    if count := case.new_nans():
        yield f"The original writes {count} NaNs on {case.test.label}."
    if name := case.outcome.host_touched:
        yield f"The original's host code reads or writes `{name}`. On a GPU that crashes, unless the memory is managed."


def _accuracy_notes(checker: Checker, exam: Exam) -> list[str]:
    if exam.task.options.precision == "exact" or (exam.wide is None and exam.task.options.reference is None):
        return []
    tests = [pair[0] for pair in exam.timed[:1] if checker.device.is_gpu and not exam.is_slow]
    tests += [test for test in exam.of("required", quick=True) if "large mean" in test.values][:1]
    for case in (case for test in tests if not (case := checker.case(exam, test)).out_of_scope):
        error, name = case.inaccuracy()
        is_single = name and case.original[name].lanes[0].dtype == "float32"
        if error > (_INACCURATE if is_single else 0.01):
            return [
                f"The original is itself inaccurate: `{name}` is off by {error:.2g} of its largest value on "
                f"{case.test.label}. Candidates may be as far off."
            ]
    return []
