"""One call of `optimize` or `check`, from the user's input to its outcome."""

import hashlib
import importlib.metadata
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from optiml import llm
from optiml.errors import InputError, UnsupportedError
from optiml.events import Limits, Started
from optiml.journal import Journal
from optiml.records import Program, Progress, Verdict
from optiml.runner.candidates import Refused, build_candidate, full_check
from optiml.runner.lab import Lab
from optiml.runner.loop import drive, stopwatch
from optiml.runner.machine import cores, open_machine
from optiml.runner.neighbours import Neighbours
from optiml.runner.prepare import Problem, prepare, terms_of
from optiml.search.schedule import Resource
from optiml.search.state import Search
from optiml.source import read
from optiml.toolchain.find import toolchain
from optiml.verify.exam import Exam

MODEL_CALLS = 4  # at once
_RESERVE_SECONDS = {"measured": 3.6, "predicted": 25.0}


def search_in(
    run_dir: Path,
    problem: Problem,
    device: str,
    limits: Limits,
    client: llm.Client | None,
    watch: Callable[[Progress], None],
) -> Search:
    problem.entry()  # its complaints need no workers
    with Journal(run_dir) as journal:
        clock = stopwatch(journal.entries[-1][0] if journal.entries else 0.0)
        with open_machine(device, problem.options.gpu, with_spare=True) as machine:
            examiner = prepare(problem, machine)
            started = _started(problem, examiner.exam, machine.workers.place.is_gpu)
            if journal.entries:
                search = Search.replay(journal.entries)
                _require_same(search.started, started, run_dir)
            else:
                journal.append(clock(), started)
                search = Search(started)
            limits = replace(limits, reserve_seconds=_RESERVE_SECONDS[started.evidence])
            if limits != search.limits or search.stop_reason == "interrupted":
                journal.append(clock(), limits)
                search.apply(clock(), limits)
            lab = Lab(examiner, Neighbours(problem, examiner.exam, machine), machine, client)
            capacity: dict[Resource, int] = {"cpu": cores(), "gpu": 1, "model": MODEL_CALLS}
            drive(search, journal, lab, capacity, clock, watch)
    if search.root.status == "failed":
        raise InputError(f"The original fails its own check: {search.root.reason}")
    if search.root.status == "unsupported":
        raise UnsupportedError(f"The original cannot be run here: {search.root.reason}")
    return search


def check_candidate(problem: Problem, files: dict[str, str], main: str, device: str) -> Verdict:
    original = problem.entry().program
    with open_machine(device, problem.options.gpu, with_spare=False) as machine:
        program = _in_place_of(original, problem, files, main)
        try:
            examiner = prepare(problem, machine)
            built = build_candidate(examiner.exam, program)
            verdict = full_check(examiner, Neighbours(problem, examiner.exam, machine), program, built)
        except Refused as reason:
            return Verdict("failed", str(reason))
        except UnsupportedError as reason:
            return Verdict("unsupported", str(reason))
    return replace(verdict, notes=(*examiner.exam.notes, *verdict.notes))


def _in_place_of(original: Program, problem: Problem, files: dict[str, str], main: str) -> Program:
    """A bare candidate for a bare kernel gets a launcher in the same way."""
    files = {**problem.files, **files}
    name = original.entry.split("<")[0]
    if original.source != problem.files[problem.main] and read(files[main]).function(name) is None:
        return replace(problem, files=files, main=main).entry().program
    return replace(original, files=files, main=main)


def _started(problem: Problem, exam: Exam, is_gpu: bool) -> Started:
    task, keywords = exam.task, problem.options.described()
    workloads = re.sub(r"path='[^']*/", "", repr(task.workloads))  # arrays are named for their content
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
        problem.files,
        terms_of(exam),
        "measured" if is_gpu else "predicted",
        tuple(workload.label for workload in task.workloads),
        problem.options.allow,
        keywords,
        fingerprint,
        exam.notes,
        {"optiml": version(), "nvcc": toolchain().version},
        problem.seed,
    )


def version() -> str:
    try:
        return importlib.metadata.version("optiml-cuda")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def _require_same(stored: Started, now: Started, run_dir: Path) -> None:
    for what, value in stored.fingerprint.items():
        if now.fingerprint.get(what, value) != value:
            raise InputError(f"{run_dir} holds a run with another {what}, so it cannot be resumed. Use a new folder.")
