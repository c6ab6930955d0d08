"""Checking a candidate in each other kind of call, on every path that sizes choose."""

from collections.abc import Iterator
from dataclasses import replace

from optiml.core.records import Property, Verdict
from optiml.core.task import Subject
from optiml.core.workload import Distribution, Planted, Workload
from optiml.languages.triton import rules
from optiml.languages.triton.builds import TritonBuild, spec_of
from optiml.languages.triton.interface import Interface, Tensor, Value
from optiml.languages.triton.oracles import widened
from optiml.languages.triton.records import Spec
from optiml.languages.triton.rehearsing import rehearse, side_by_side
from optiml.languages.triton.script import read
from optiml.languages.triton.variants import Variant, branches_in, is_sound, variants_of
from optiml.verify.crossings import Crossings
from optiml.verify.exam import Exam, Test, first_at_each_size
from optiml.verify.examiner import Examiner, prober, remembering
from optiml.verify.sizes import MOST_SECONDS, smallest
from optiml.workers.machine import Workers

Branches = frozenset[tuple[str, int]]
_VALUES: tuple[Distribution, ...] = ("integers", "large", "shifted", "tiny")
_CHEAP_SECONDS = 0.5  # of the emulator. A dearer call gets only ordinary values


def examine_variants(exam: Exam, spec: Spec, workers: Workers) -> tuple[Verdict, Branches]:
    """With the candidate's branches that were tested. Other settings do less harm than other code, and get less."""
    if callable(exam.task.options.tests):  # only the user knows which inputs go together
        return Verdict("passed"), frozenset()
    variants, trees = variants_of(exam, workers), (read(spec.original).tree, read(spec.program.source).tree)
    paths, others = _sizes(exam, spec, workers) if variants else ([], [])
    is_rewritten = not rules.differs_in_settings_only(*trees, blocks=True)
    calls = [(each, size, is_rewritten) for each in variants for size in paths]
    calls += [
        (each, size, False) for each in variants if is_rewritten and each.covered - exam.covered for size in others
    ]
    results = side_by_side(lambda call: _examined(exam, spec, workers, *call), calls)
    losses, tested = dict[Property, str](), dict[str, Branches]()
    for words, (found, reached) in zip((variant.words for variant, _, _ in calls), results, strict=True):
        if found.status != "passed":
            return Verdict(found.status, f"with {words}, {found.reason}"), frozenset()
        losses |= {name: f"with {words}, {how}" for name, how in found.losses.items()}
        tested |= {words: reached.union(tested.get(words, ()))} if found.tests else {}
    notes = _notes(spec.interface, [each for each in variants if each.words in tested])
    verdict = Verdict("passed", losses=losses, notes=tuple(notes), tests=sum(found.tests for found, _ in results))
    return verdict, frozenset().union(*tested.values())


def _notes(interface: Interface, tested: list[Variant]) -> Iterator[str]:
    if tested:
        yield f"It was also tested with {'; '.join(each.words for each in tested)}."
    varied = {name for each in tested for name in each.arguments}
    constants = {name: each for name, each in interface.arguments.items() if each == Value(constant=each.constant)}
    if fixed := [f"{name}={each.spelled}" for name, each in constants.items() if name not in varied]:
        yield f"Every test has {', '.join(fixed)}: no other value was found that the original takes."


def _sizes(exam: Exam, spec: Spec, workers: Workers) -> tuple[list[Workload], list[Workload]]:
    """One for each way through the candidate, the timed way too. And the other planned ones."""
    probe = remembering(prober(workers.cpu, exam.task.subject, TritonBuild.of(spec)))

    def path(workload: Workload) -> Branches:
        return branches_in(spec, probe(workload, "glance"))

    def seconds(workload: Workload) -> float:
        return probe(workload, "glance").emulated_seconds

    def shrunk(timed: Workload) -> Workload:
        return smallest(exam.task, timed, lambda each: path(each) == path(timed), seconds)

    tests = first_at_each_size([test for test in exam.of("required") if not test.dirty]).values()
    planned = [test.workload for test in exam.of("required") if test in tests and test.seconds < _CHEAP_SECONDS]
    by_path = dict(zip(side_by_side(path, planned[::-1]), planned[::-1], strict=True))
    by_path |= {path(each): shrunk(each) for each in exam.task.workloads if path(each) not in by_path}
    paths = list(by_path.values())
    return paths, [each for each in planned if each not in paths]


def _examined(
    exam: Exam, spec: Spec, workers: Workers, variant: Variant, size: Workload, is_thorough: bool
) -> tuple[Verdict, Branches]:
    original, candidate = variant.applied(spec_of(exam.original)), variant.applied(spec)
    workload = variant.workload(exam, original.interface, size)
    (before, usual), (after, seen) = (rehearse(each, workload, workers) for each in (original, candidate))
    is_too_costly = not workers.place.is_gpu and usual.emulated_seconds > MOST_SECONDS / 2
    if not is_sound(exam, before, usual) or is_too_costly:
        return Verdict("passed"), frozenset()
    if after.raised or after.returns != before.returns:
        reason = after.raised or f"it returns `{after.returns}`, and must return `{before.returns}`"
        return Verdict("failed", f"{reason}. Test: {size.label}."), frozenset()
    fresh = (each for each in before.returned if each.shape is not None)
    outputs = tuple(Tensor(each.name, each.text, tuple(map(str, each.shape or ()))).laid_out() for each in fresh)
    interface = replace(original.interface, outputs=outputs)
    interface = interface.with_gradients() if spec.program.entry.endswith(".backward") else interface
    base = Test(variant.workload(exam, interface, size), "", seconds=usual.emulated_seconds)
    own = _exam_of(exam, replace(original, interface=interface), base, workers, is_thorough)
    verdict = Examiner(own, workers).screen(TritonBuild.of(replace(candidate, interface=interface)))[0]
    return verdict, branches_in(spec, seen)


def _exam_of(exam: Exam, spec: Spec, base: Test, workers: Workers, is_thorough: bool) -> Exam:
    """Of one size. The user's `reference` need not know of other modes."""
    original, wide, results = TritonBuild.of(spec), next(widened(spec)), {each.name for each in spec.interface.outputs}
    subject = Subject(spec.program, workers.place.card, spec.interface.signature)
    limits = {a.name: str(limit) for a in base.workload.allocations if (limit := getattr(a.contents, "limit", None))}
    shapes, options = (
        replace(exam.task.shapes, limits=limits, resizable=False),
        replace(exam.task.options, reference=None),
    )
    task = replace(exam.task, subject=subject, options=options, shapes=shapes, workloads=(base.workload,), tests=())
    crossings = Crossings(task, prober(workers.cpu, subject, original), map, exam.ordinary, frozenset(results))
    tests = [crossings.values(base, "normal")]
    if is_thorough and (workers.place.is_gpu or base.seconds < _CHEAP_SECONDS):
        tests += [crossings.values(base, each) for each in _VALUES]
        tests += [crossings.planted(base, Planted("huge", "rising")), *crossings.masked(base)]
    return replace(
        exam,
        task=task,
        original=original,
        tests=tuple(replace(each, quick=True) for each in tests),
        timed=(),
        wide=exam.wide and (TritonBuild.of(wide), wide.interface.signature),
        outputs=frozenset(results),
        overwritten=frozenset(results),
        holds=exam.holds & {"nonfinite"},
        dropped=frozenset(),
    )
