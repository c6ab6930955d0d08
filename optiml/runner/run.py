"""One sitting of a search, from the user's input to its outcome."""

import hashlib
import importlib.metadata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from optiml import forms, llm
from optiml.errors import InputError, UnsupportedError
from optiml.events import ASK, Abandoned, Drafted, Event, Limits, Recalled, Started, Steered
from optiml.journal import Journal
from optiml.runner import experience
from optiml.runner.lab import Lab
from optiml.runner.loop import Watch, drive, stopwatch
from optiml.runner.machine import cores, open_machine
from optiml.runner.neighbours import Neighbours
from optiml.runner.prepare import prepare, terms_of
from optiml.runner.problem import Problem
from optiml.runner.stored import Call, store_call
from optiml.runner.values import timed_values
from optiml.search.schedule import Resource
from optiml.search.state import Search
from optiml.task.workload import Stored, Workload
from optiml.toolchain.find import toolchain
from optiml.verify.exam import Exam

_RESERVE_SECONDS = {"measured": 4.5, "predicted": 25.0}


def search_in(run_dir: Path, call: Call, limits: Limits, steering: Sequence[Steered | Drafted], watch: Watch) -> Search:
    """One sitting of the run in this folder, which it begins if there is none."""
    client = None if limits.model in (None, ASK) else llm.Client(str(limits.model), call.price)
    with Journal(run_dir) as journal:
        clock = stopwatch(journal.entries[-1][0] if journal.entries else 0.0)
        with open_machine(call.device, call.problem.options.gpu, with_spare=True) as machine:
            problem = forms.reduce(call.problem, machine)
            examiner = prepare(problem, machine)
            started = _started(problem, examiner.exam, machine.workers.place.is_gpu)
            if journal.entries:
                search = Search.replay(journal.entries)
                _require_same(search.started, started, run_dir)
            else:
                journal.append(clock(), started)
                search = Search(started)
            store_call(call, run_dir)
            limits = replace(limits, reserve_seconds=_RESERVE_SECONDS[started.evidence])
            for event in list(_opening(search, call, limits, steering)):
                journal.append(clock(), event)
                search.apply(clock(), event)
            lab = Lab(examiner, Neighbours(problem, examiner.exam, machine), machine, client, learn=call.learn)
            capacity: dict[Resource, int] = {"cpu": cores(), "gpu": 1, "model": limits.prompts + 1}
            drive(search, journal, lab, capacity, clock, watch)
    if call.learn:
        experience.remember(search)
    if search.root.status == "failed":
        raise InputError(f"The original fails its own check: {search.root.reason}")
    if search.root.status == "unsupported":
        raise UnsupportedError(f"The original cannot be run here: {search.root.reason}")
    return search


def _opening(search: Search, call: Call, limits: Limits, steering: Sequence[Steered | Drafted]) -> Iterator[Event]:
    """What a sitting begins with. A finished run that is asked for nothing new stays as it is."""
    if call.learn and not search.asked and (lessons := experience.recall(search.started.terms.card)):
        yield Recalled(lessons)
    if not search.is_asking or limits.model is None:  # a call that was cut off may have been billed
        yield from (Abandoned(request.id) for request in search.open_prompts)
    if steering or limits != search.limits or search.stop_reason in ("interrupted", "waiting"):
        yield limits
    yield from steering


def _started(problem: Problem, exam: Exam, is_gpu: bool) -> Started:
    task, keywords = exam.task, problem.options.described()
    workloads = repr(list(map(_identity, task.workloads)))
    fingerprint = {
        "source": task.subject.program.digest,
        "workload": hashlib.sha256(workloads.encode()).hexdigest()[:16],
        "card": task.subject.card.name,
        "device": "a GPU" if is_gpu else "the CPU",
        "set of keywords": repr(keywords),
        "seed": str(problem.seed),
    }
    return Started(
        task.subject.program,
        problem.given,
        replace(terms_of(exam), contents=timed_values(exam)),
        "measured" if is_gpu else "predicted",
        tuple(workload.label for workload in task.workloads),
        problem.options.allow,
        keywords,
        fingerprint,
        exam.notes,
        {"optiml": version(), "nvcc": toolchain().version},
        problem.seed,
    )


def _identity(workload: Workload) -> list[object]:
    """The same in any folder and any release. Stored arrays are named for their content."""
    files = [Path(each.contents.path).name for each in workload.allocations if isinstance(each.contents, Stored)]
    homes = [(name, workload.home(name)) for name in sorted(workload.arguments)]
    given = [workload.arguments[name] for name, home in homes if home is None]
    return [given, homes, [(each.name, each.nbytes, each.skew) for each in workload.allocations], files]


def version() -> str:
    try:
        return importlib.metadata.version("optiml-cuda")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def _require_same(stored: Started, now: Started, run_dir: Path) -> None:
    for what, value in stored.fingerprint.items():
        if now.fingerprint.get(what, value) != value:
            raise InputError(f"{run_dir} holds a run with another {what}, so it cannot be resumed. Use a new folder.")
