"""A script's targets: each is a Python function with the kernels that it launches, and is searched as any other is."""

import contextlib
import difflib
import fnmatch
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from optiml.core.application import TARGETS, Change, KernelReport
from optiml.core.errors import InputError, UnsupportedError
from optiml.core.options import Args, listed
from optiml.core.records import Program
from optiml.inputs.application.samples import MOST_SAMPLES
from optiml.inputs.problem import Problem, read_problem
from optiml.languages.triton.arguments import read_calls
from optiml.languages.triton.watch.records import Entry
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.capture import (
    NOT_ENDED,
    Captured,
    StoredTarget,
    captured_from,
    memory_share,
    notes_on,
    nothing_to_search,
)
from optiml.runner.application.choice import LEAST_SHARE
from optiml.runner.application.script import ScriptBaseline
from optiml.runner.application.targets import MOST_TARGETS
from optiml.runner.stored import ARRAYS, Call, store_call
from optiml.source.kernel.fresh_names import claim
from optiml.source.saved_text import saved_like
from optiml.toolchain.names import demangled

_KEYWORDS = {"gpu", "precision", "allow", "cache"}  # the others name the arguments of one function
_WITH_RESULTS = 3  # times the bytes of its arguments
_WORTH_TIMING = 0.1  # of the heaviest kind of call
_NO_ENTRY = "no function of its own file that takes only tensors and plain values launches it"
_FORECAST = "Without a GPU only Triton's kernels are forecast, and the speedup is of their time alone."


def capture_script(baseline: Baseline, call: Call, run_dir: Path) -> tuple[Captured, dict[str, Call]]:
    assert isinstance(baseline, ScriptBaseline)
    workspace, keywords = (
        baseline.workspace,
        [*call.problem.options.described(), *(["args"] if call.problem.args else [])],
    )
    if other := next((each for each in keywords if each not in _KEYWORDS), ""):
        raise InputError(f"{other}= is not for a script, whose functions get their arguments from its run.")
    reports, taken, targets, calls = _reports(baseline), set[str](), list[StoredTarget](), dict[str, Call]()
    for key, kernels in _by_entry(baseline).items():
        name, reason = "", _reason_to_leave(kernels, baseline, len(targets))
        if not reason:
            entries = [(folder, each.entries[key]) for folder, each in baseline.watched if key in each.entries]
            name, reason = claim(entries[0][1].name, taken, ()), NOT_ENDED
            problem = _problem(entries, workspace.project.folder, call.problem, run_dir / TARGETS / name)
            nbytes = max(each.nbytes for _, entry in entries for each in entry.calls.values())
            targets.append(StoredTarget(name, kernels, None, (), memory_share(_WITH_RESULTS * nbytes, workspace.place)))
            calls[name] = replace(call, problem=problem)
            store_call(calls[name], run_dir / TARGETS / name)
        reports |= {each: replace(reports[each], target=name, reason=reason) for each in kernels}
    if not targets:
        raise UnsupportedError(nothing_to_search(list(reports.values())))
    notes = (*notes_on(baseline, call), *(() if workspace.place.is_gpu else (_FORECAST,)))
    files = {each.problem.main for each in calls.values()}
    return captured_from(baseline, call, notes, reports, targets, files, set()), calls


def changes_in(winner: Program, given: dict[str, str]) -> Iterator[Change]:
    """By lines, so that the winners of several functions in one file lie apart."""
    text = given[winner.main]
    old, new = (each.splitlines(keepends=True) for each in (text, saved_like(text, winner.source)))
    starts = [0, *itertools.accumulate(map(len, old))]
    for kind, first, last, start, end in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            yield Change(winner.main, starts[first], starts[last], "".join(new[start:end]))


def _reports(baseline: ScriptBaseline) -> dict[str, KernelReport]:
    """By signature, as if no function launched any."""
    known, reports = baseline.workspace.known, {}
    for pattern in baseline.workspace.project.kernels:
        if not fnmatch.filter(known, pattern):
            raise InputError(f"kernels={pattern!r} matches none of the kernels that ran: {listed(list(known))}.")
    names, signatures = (demangled(baseline.totals, with_parameters=each) for each in (False, True))
    for symbol, total in baseline.totals.items():
        report = KernelReport(names[symbol], total.launches, total.ms, reason="it is no Triton kernel of the folder")
        if (kernel := known.get(symbol)) and kernel.file:
            report = replace(report, file=kernel.file, line=kernel.line, reason=_NO_ENTRY)
        reports[signatures[symbol]] = report
    return reports


def _by_entry(baseline: ScriptBaseline) -> dict[str, dict[str, float]]:
    """The milliseconds of each one's kernels, the heaviest first. A kernel goes to the entry with the most data."""
    weights, found = Counter[str](), defaultdict[str, dict[str, float]](dict)
    for entry in (each for _, watched in baseline.watched for each in watched.entries.values()):
        weights[entry.key] += sum(each.weight for each in entry.calls.values())
    for name, kernel in baseline.workspace.known.items():
        if kernel.entries and name in baseline.totals:
            found[max(sorted(kernel.entries), key=weights.__getitem__)][name] = baseline.totals[name].ms
    return dict(sorted(found.items(), key=lambda each: -sum(each[1].values())))


def _reason_to_leave(kernels: dict[str, float], baseline: ScriptBaseline, heavier: int) -> str:
    if patterns := baseline.workspace.project.kernels:
        if not any(fnmatch.filter(kernels, each) for each in patterns):
            return "kernels= does not name it"
    elif heavier and sum(kernels.values()) < LEAST_SHARE * sum(each.ms for each in baseline.totals.values()):
        return "it takes too little of the time"
    return f"it is not among the {MOST_TARGETS} heaviest; name it in kernels=" if heavier == MOST_TARGETS else ""


def _problem(entries: list[tuple[Path, Entry]], folder: str, given: Problem, run_dir: Path) -> Problem:
    """The heaviest calls are timed, as far as they differ in sizes and numbers only."""
    kinds = sorted(((run, each) for run, entry in entries for each in entry.calls.values()), key=lambda e: -e[1].weight)
    workloads, entry = list[Args](), entries[0][1]
    for run, calls in kinds:
        args = {name: _loaded(each, run) for name, each in calls.args.items()}
        with contextlib.suppress(InputError):
            if not workloads or (
                calls.weight >= _WORTH_TIMING * kinds[0][1].weight and read_calls([*workloads, args], {})
            ):
                workloads.append(args)
    name = f"{entry.name}.backward" if any(each.has_backward for _, each in entries) else entry.name
    own = read_problem(Path(folder, entry.file), workloads[:MOST_SAMPLES], {}, given.seed, run_dir / ARRAYS)
    files, options = {entry.file: own.files[own.main]}, replace(given.options, entry=name)
    return Problem(files, entry.file, own.args, options, own.seed, own.arrays_dir, root=Path(folder))


def _loaded(value: Any, run: Path) -> Any:
    if isinstance(value, list):
        return [_loaded(each, run) for each in value]
    return np.load(run / value["file"]) if isinstance(value, dict) else value
