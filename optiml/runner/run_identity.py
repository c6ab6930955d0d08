"""The first record of a run, and what must stay the same for it to resume."""

import hashlib
import importlib.metadata
from dataclasses import replace
from pathlib import Path

from optiml.core.errors import InputError
from optiml.core.events import Started
from optiml.core.workload import Stored, Workload
from optiml.inputs.problem import Problem
from optiml.runner.prepare import terms_of
from optiml.runner.values import timed_values
from optiml.toolchain.find import toolchain
from optiml.verify.exam import Exam


def started_for(problem: Problem, exam: Exam, is_gpu: bool) -> Started:
    task, keywords = exam.task, problem.options.described()
    workloads = repr([_identity(each, has_contents=not problem.is_target) for each in task.workloads])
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
        replace(terms_of(exam), contents=timed_values(exam), cuda=toolchain().release, setting=problem.setting),
        "measured" if is_gpu else "predicted",
        tuple(workload.label for workload in task.workloads),
        problem.options.allow,
        keywords,
        fingerprint,
        exam.notes,
        {"optiml": version(), "nvcc": toolchain().version},
        problem.seed,
        problem.encodings,
        {name: getattr(problem.options, name) for name in ("flags", "argv", "inputs") if name in keywords},
    )


def _identity(workload: Workload, *, has_contents: bool) -> list[object]:
    """The same in any folder and any release. Stored arrays are named for their content.

    That does not count for an application's, which may be captured again, and differ by the order of its atomics.
    """
    files = [Path(each.contents.path).name for each in workload.allocations if isinstance(each.contents, Stored)]
    homes = [(name, workload.home(name)) for name in sorted(workload.arguments)]
    given = [workload.arguments[name] for name, home in homes if home is None]
    sizes = [(each.name, each.nbytes, each.skew) for each in workload.allocations]
    return [given, homes, sizes, files if has_contents else []]


def version() -> str:
    try:
        return importlib.metadata.version("optiml-cuda")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def require_same(stored: Started, now: Started, run_dir: Path) -> None:
    for what, value in stored.fingerprint.items():
        if now.fingerprint.get(what, value) != value:
            raise InputError(f"{run_dir} holds a run with another {what}, so it cannot be resumed. Use a new folder.")
