"""Answering a search's requests with this machine's compiler, emulator and GPU."""

import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from optiml import profiling
from optiml.core import events
from optiml.core.events import Answer, Finalist, Request
from optiml.core.records import Profile, Program, Terms, Verdict, launches
from optiml.languages import language_of
from optiml.runner import rewrite_proposer
from optiml.runner.candidates import Refused, build_candidate, full_check
from optiml.runner.confirm import confirm
from optiml.runner.forecaster import Forecaster
from optiml.runner.lookout import Lookout
from optiml.runner.other_entries import Neighbours
from optiml.search.skip_policy import is_skipping
from optiml.search.state import Search
from optiml.search.tree import Node
from optiml.surrogate.data import Origin
from optiml.toolchain.build import Build
from optiml.verify.examiner import Examiner
from optiml.verify.timing import StoppingRule
from optiml.workers import disturbance
from optiml.workers.exclusive import sole_process
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.machine import Machine
from optiml.workers.replay import replay_command
from optiml.workers.worker import WorkerLost, child_environment

SCREENING = StoppingRule(fewest=3, most=11, milliseconds=15)
ONCE = StoppingRule(fewest=0, most=0, milliseconds=0)
_HOPELESS = 2.0  # times the best so far
_INSTRUMENTED_MS = 3.0  # above this, ncu's pass that counts instructions takes seconds

Job = Callable[[], Answer]


class Evaluator:
    def __init__(self, examiner: Examiner, neighbours: Neighbours, machine: Machine, *, learn: bool = True) -> None:
        self.examiner, self.neighbours, self.machine = examiner, neighbours, machine
        self.subject = examiner.exam.task.subject
        self.forecaster = Forecaster(examiner.exam.task, machine.workers.cpu, learn=learn)
        self._gpu = threading.Lock()  # the confirmation replaces the worker, so it waits for whoever is using that
        self._lookout = Lookout(self._is_quiet)
        self._folders: dict[str, Path] = {}
        # What the first quick build must get ready is then there for the first candidates.
        machine.threads.submit(build_candidate, examiner.exam, self.subject.program, machine.workers, quick=True)

    def job(self, search: Search, request: Request) -> Job:
        """The work that answers a request. It may run on another thread, so all it needs of the search is read now."""
        node, terms, cpu = search.nodes[request.node], search.started.terms, self.machine.workers.cpu
        program = node.edit.program
        match request.kind:
            case "survey":
                return functools.partial(self._survey, request.id, program, terms)
            case "propose" if request.move is not None:
                return functools.partial(cpu.run, rewrite_proposer.propose, request, program, terms)
            case "build":
                return functools.partial(self._build, request.id, program, will_be_timed=not is_skipping(search))
            case "trace":
                return functools.partial(self._trace, request.id, program)
            case "measure":
                origin: Origin = "original" if node.parent is None else "model" if node.by_model else "rewrite"
                return functools.partial(self._measure, request.id, program, origin, search.best.milliseconds)
            case "examine":
                return functools.partial(self._examine, request.id, program)
            case "profile":
                return functools.partial(self._profile, request.id, program, node.trace, node.measured_ms or 0, terms)
        return functools.partial(self._confirm, request.id, search.root, [search.nodes[i] for i in request.finalists])

    def _built(self, program: Program) -> Build:
        """The quick way. Only the folder is kept, since a Build holds on to its PTX."""
        exam = self.examiner.exam
        if program.digest not in self._folders:
            quick = program != self.subject.program
            self._folders[program.digest] = build_candidate(exam, program, self.machine.workers, quick=quick).folder
        return replace(exam.original, folder=self._folders[program.digest])

    def _as_shipped(self, program: Program) -> Build | Verdict:
        """As the user would build it, or why that fails."""
        try:
            return build_candidate(self.examiner.exam, program, self.machine.workers)
        except Refused as reason:
            return Verdict("failed", str(reason))

    def _survey(self, id: int, program: Program, terms: Terms) -> events.Surveyed:
        built = self._built(program) if language_of(program).MOVES_NEED_BUILD else None
        return self.machine.workers.cpu.run(rewrite_proposer.survey, id, program, terms, built)

    def _build(self, id: int, program: Program, *, will_be_timed: bool) -> events.Built:
        try:
            built = self._built(program)
        except Refused as reason:
            return events.Built(id, str(reason))
        if will_be_timed and self.machine.workers.place.is_gpu:
            language_of(program).make_ready(self.examiner, built)
        return events.Built(id, identity=built.identity, resources=built.resources)

    def _trace(self, id: int, program: Program) -> events.Traced:
        found = self.forecaster.foresee(program, self._built(program))
        first = found.observations[0]
        if found.problem or first.profile is None:
            return events.Traced(id, error=found.problem)
        card, forecast = self.subject.card, found.forecasts[0]
        diagnosis = profiling.diagnose(first.profile, card, buffer_bytes=first.buffer_bytes, forecast=forecast)
        return events.Traced(id, first.profile, diagnosis, found.forecasts)

    def _measure(self, id: int, program: Program, origin: Origin, best_ms: Sequence[float]) -> events.Measured:
        built = self._built(program)
        if not self.machine.workers.place.is_gpu:
            return events.Measured(id, *self.examiner.screen(built))
        with self._gpu:
            start = time.perf_counter()
            verdict, milliseconds = self.examiner.screen(built, self._screening_rules(best_ms))
            seconds = time.perf_counter() - start
            if milliseconds and self.forecaster.learn:
                self._lookout.timed(functools.partial(self._teach, program, origin, milliseconds))
        return events.Measured(id, verdict, milliseconds, seconds, is_disturbed=self._lookout.has_seen_disturbance)

    def _teach(self, program: Program, origin: Origin, milliseconds: Sequence[float]) -> None:
        self.machine.threads.submit(self.forecaster.remember, program, origin, milliseconds)

    def _is_quiet(self) -> bool:
        workers = self.machine.workers
        try:
            with gpu_lock(workers.place, alone=True):
                return workers.device.run(disturbance.is_quiet, workers.place)
        except WorkerLost:  # to what a candidate left behind
            return False

    def _examine(self, id: int, program: Program) -> events.Examined:
        if isinstance(built := self._as_shipped(program), Verdict):
            return events.Examined(id, built)
        with self._gpu:
            start = time.perf_counter()
            verdict = full_check(self.examiner, self.neighbours, program, built)
            return events.Examined(id, verdict, (time.perf_counter() - start) * self.machine.workers.place.is_gpu)

    def _screening_rules(self, best_ms: Sequence[float]) -> list[StoppingRule]:
        rules = [replace(SCREENING, hopeless_ms=_HOPELESS * each) for each in best_ms]
        return rules or [SCREENING] * len(self.examiner.exam.timed)

    def _profile(self, id: int, program: Program, trace: Profile | None, ms: float, terms: Terms) -> events.Profiled:
        built, workload = self._built(program), self.examiner.exam.timed[0][0].workload
        ordinal = self.machine.workers.place.ordinal or 0
        with self._gpu, replay_command(ordinal, [(self.subject, built, workload)]) as command:
            start = time.perf_counter()
            calls = self.examiner.time([built], [ONCE] * len(self.examiner.exam.timed))[0].calls
            try:
                with gpu_lock(self.machine.workers.place, alone=True), sole_process(self.machine.workers.place):
                    profile = profiling.profile(
                        command,
                        environment=child_environment(),
                        launches=[(each.name, each.grid, each.block) for each in launches(calls)],
                        seconds=20 + ms / 10,
                        instrument=ms < _INSTRUMENTED_MS,
                    )
            except (profiling.ProfilerUnavailable, profiling.ProfileFailed) as error:
                fatal = isinstance(error, profiling.ProfilerUnavailable)
                return events.Profiled(id, error=str(error), fatal=fatal, gpu_seconds=time.perf_counter() - start)
            seconds = time.perf_counter() - start
        diagnosis = profiling.diagnose(_completed(profile, trace), terms.card, buffer_bytes=workload.nbytes)
        return events.Profiled(id, profile, diagnosis, gpu_seconds=seconds)

    def _confirm(self, id: int, root: Node, nodes: Sequence[Node]) -> events.Confirmed:
        coming = {node.id: self.machine.threads.submit(self._as_shipped, node.edit.program) for node in nodes}
        with self._gpu:
            start, is_gpu = time.perf_counter(), self.machine.workers.place.is_gpu
            self._lookout.look()
            self.machine.use_fresh_process()
            finalists, note = self._confirmed_as_shipped(root, nodes, coming)
            return events.Confirmed(id, finalists, (time.perf_counter() - start) * is_gpu, note)

    def _confirmed_as_shipped(
        self, root: Node, nodes: Sequence[Node], coming: Mapping[int, Future[Build | Verdict]]
    ) -> tuple[tuple[Finalist, ...], str]:
        """The quick builds are confirmed while the user's are `coming`. Should those differ, they are confirmed too."""
        quick = {node.id: self._built(node.edit.program) for node in nodes}
        finalists, note = confirm(self.examiner, self.neighbours, root, nodes, quick)
        shipped = {id: each.result() for id, each in coming.items()}
        if failed := [Finalist(id, verdict=each) for id, each in shipped.items() if isinstance(each, Verdict)]:
            return tuple(failed), note  # the others wait for the next round
        plain = {id: each for id, each in shipped.items() if isinstance(each, Build)}
        if all(each == quick[id] or each.identity == quick[id].identity for id, each in plain.items()):
            return finalists, note
        return confirm(self.examiner, self.neighbours, root, nodes, plain)


def _completed(profile: Profile, trace: Profile | None) -> Profile:
    """ncu's counters, and the trace's for those that ncu did not collect."""
    traced = {(kernel.name, kernel.grid, kernel.block): kernel.counters for kernel in (trace.kernels if trace else ())}
    kernels = (replace(k, counters=traced.get((k.name, k.grid, k.block), {}) | k.counters) for k in profile.kernels)
    return replace(profile, kernels=tuple(kernels))
