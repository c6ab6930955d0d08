"""Building a version: each timed call is made once on the emulator, and each autotuner is given its best choice."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from optiml.core.probe import Mode, Sighting
from optiml.core.records import Card
from optiml.core.task import Subject
from optiml.core.workload import Workload
from optiml.device.buffers import Arguments, Stage
from optiml.languages.triton.builds import TritonBuild, import_libraries
from optiml.languages.triton.records import Config, Rehearsal, Spec
from optiml.surrogate import forecast
from optiml.toolchain.native import BuildError
from optiml.workers import resident
from optiml.workers.detect import Place
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.machine import Machine, Workers
from optiml.workers.steps import Step
from optiml.workers.worker import WorkerLost
from optiml.workers.worker_state import announce

T = TypeVar("T")
U = TypeVar("U")
_TIMED_CALLS = 7


def side_by_side(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Each waits for a worker."""
    with ThreadPoolExecutor(32) as threads:
        return list(threads.map(function, items))


def warm_up(machine: Machine) -> None:
    """Importing PyTorch takes seconds, so every worker begins at once."""
    workers, place = machine.workers, machine.workers.place
    for _ in workers.cpu.workers[1:]:
        machine.threads.submit(workers.cpu.run, import_libraries)
    for pool in (workers.device, machine.spare) if place.is_gpu and not place.is_exclusive else ():
        machine.threads.submit(pool.run, _open_gpu, place)


def rehearse(spec: Spec, workload: Workload, workers: Workers, mode: Mode = "glance") -> tuple[Rehearsal, Sighting]:
    try:
        return workers.cpu.run(_rehearse, workers.place.card, TritonBuild.of(spec), workload, mode)
    except WorkerLost as lost:
        return Rehearsal(workload.scalars, raised=lost.cause), Sighting(fault=lost.cause)


def build(spec: Spec, workloads: Sequence[Workload], workers: Workers, *, tunes: bool = True) -> TritonBuild:
    """`spec.timed` has the original's choices, for a candidate. Raises BuildError with what Python raised."""
    inherited = tuple(Rehearsal(each.scalars, chosen=each.chosen) for each in spec.timed)
    draft = replace(spec, assembles=True, timed=inherited)
    timed = [rehearsal for rehearsal, _ in side_by_side(lambda each: rehearse(draft, each, workers), workloads)]
    if raised := next((each.raised for each in timed if each.raised), ""):
        raise BuildError(raised)
    for index, workload in enumerate(workloads if tunes else ()):
        for kernel, offered in timed[index].offered.items():
            # A new configuration may suit only some workloads, and the others then keep the original's.
            kept = [each.chosen.get(kernel) for each in inherited[index : index + 1] if len(workloads) > 1]
            rivals = [each for each in offered if each not in spec.known.get(kernel, ()) or each in kept]
            if len(rivals) > 1:
                timed[index] = _fastest(
                    [pinned(draft, timed[index], kernel, each) for each in rivals], workload, workers
                )
    return TritonBuild.of(replace(spec, timed=tuple(timed), known={}))


def pinned(spec: Spec, rehearsal: Rehearsal, kernel: str, config: Config) -> Spec:
    return replace(spec, known={}, timed=(replace(rehearsal, chosen=rehearsal.chosen | {kernel: config}),))


def _fastest(specs: Sequence[Spec], workload: Workload, workers: Workers) -> Rehearsal:
    mode: Mode = "glance" if workers.place.is_gpu else "counters"
    tried = side_by_side(lambda spec: (spec, *rehearse(spec, workload, workers, mode)), specs)
    tried = [each for each in tried if not each[1].raised] or tried[:1]
    if workers.place.is_gpu:
        builds = [TritonBuild.of(replace(spec, timed=(rehearsal,))) for spec, rehearsal, _ in tried]
        try:
            with gpu_lock(workers.place, alone=True):
                times = workers.device.run(_measure, workers.place, builds, workload)
        except WorkerLost as lost:
            raise BuildError(f"one of its autotuned configurations fails: {lost.cause}") from None
    else:
        card, sightings = workers.place.card, (seen for _, _, seen in tried)
        times = [forecast(s.profile, card).milliseconds if s.profile and not s.problem else math.inf for s in sightings]
    return tried[times.index(min(times))][1]


def _rehearse(card: Card, built: TritonBuild, workload: Workload, mode: Mode) -> tuple[Rehearsal, Sighting]:
    spec = built.spec
    seen = resident.probe(Subject(spec.program, card, spec.interface.signature), built, workload, mode)
    from optiml.languages.triton.host.library import Library

    return Library.latest.rehearsed(), seen


def _open_gpu(place: Place) -> None:
    import_libraries()
    from optiml.languages.triton.host.gpu import Gpu

    Gpu(place.card, place.ordinal or 0)


def _measure(place: Place, builds: Sequence[TritonBuild], workload: Workload) -> list[float]:
    assert place.ordinal is not None
    device = resident.gpu(place.card, place.ordinal)
    stage, times = Stage(device.arrays, workload), []
    arguments = Arguments(builds[0].spec.interface.signature, workload, stage.addresses, device.stream)
    for built in builds:
        announce(Step("candidate", workload.label, 60))
        for buffer in stage.buffers.values():
            buffer.filled()
        with contextlib.closing(device.load(built)) as program:
            calls = [device.timed_call(program, arguments) for _ in range(1 + _TIMED_CALLS)]
        is_sound = not any(outcome.fault for outcome, _ in calls)
        times.append(statistics.median(milliseconds for _, milliseconds in calls[1:]) if is_sound else math.inf)
    return times
