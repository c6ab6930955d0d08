"""One leg of an application's run."""

import contextlib
import fcntl
import functools
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from optiml.core.application import (
    FORMAT,
    TARGETS,
    ApplicationRun,
    KernelReport,
    Project,
    is_application,
    read_application,
    write_application,
)
from optiml.core.errors import InputError, NothingWritten, OptimlError, UnsupportedError
from optiml.core.events import MODEL, USER, Evidence, Limits
from optiml.core.files import read_record
from optiml.core.journal import has_begun, read_journal
from optiml.core.records import Program, Speedup
from optiml.core.run_files import write_run_file
from optiml.inputs.application.patches import changes_for, restored_includes
from optiml.inputs.application.workspace import open_workspace
from optiml.report.application import entrant
from optiml.report.no_gain import gist, why_no_gain
from optiml.report.outcome import Outcome
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.capture import (
    Captured,
    StoredTarget,
    capture,
    capture_again,
    digest_of,
    keywords_of,
    nothing_to_search,
)
from optiml.runner.application.confirm import Confirmation, Winner
from optiml.runner.application.judge import Judge
from optiml.runner.application.script import open_script
from optiml.runner.application.script_targets import capture_script, changes_in
from optiml.runner.application.searches import search_all, shared_workers
from optiml.runner.application.shares import Leg
from optiml.runner.stored import ARRAYS, Call, store_call
from optiml.search import fold
from optiml.search.confirmed import confirmed_speedup
from optiml.search.state import MARGIN, Search, Watch
from optiml.search.tree import Node
from optiml.workers.detect import Place
from optiml.workers.machine import place_for

CAPTURE = "capture.json"
_NOT_SURE = "its best edit passed every check, but is not surely faster"
_LEAST_PATIENCE_SECONDS = 60
_PLAIN_GAIN = 1.5  # needs no second timing
_BY_HAND = (MODEL, USER)  # the proposers whose edits may hold at the tested sizes only

Legs = Callable[[Captured], Mapping[str, Leg]]
Vet = Callable[[Baseline], None]


def run_application(
    run_dir: Path, project: Project, call: Call, legs: Legs, watch: Watch, vet: Vet | None, asked: Limits
) -> ApplicationRun:
    """`call` has the options for every target, `legs` says what each is to do, and `vet` may raise to end a new run."""
    has_model = asked.model is not None
    start, place = time.monotonic(), place_for(call.local_device, call.problem.options.gpu)
    with _held(run_dir), contextlib.ExitStack() as stack:
        pool = stack.enter_context(shared_workers(place))
        baseline = functools.cache(lambda: _baseline(project, place, asked.seconds, stack))
        judge = functools.cache(lambda: Judge(baseline(), call.problem.options))
        if is_application(run_dir):
            run, captured, calls = *_resumed(run_dir, project, call, place), dict[str, Call]()
        else:
            if vet:
                vet(baseline())
            baseline().has_model = has_model
            with judge().noise_beside():
                captured, calls = (capture if project.build else capture_script)(baseline(), call, run_dir)
            captured = replace(captured, seconds=time.monotonic() - start, has_model=has_model)
            run = _begun(run_dir, project, call, captured, place)
        going = legs(captured)
        bare = [each for each in captured.targets if each.name in going and _lacks_arrays(run_dir, each)]
        if bare and not calls:
            baseline().has_model = captured.has_model
            calls = capture_again(baseline(), call, run_dir, bare)
        searching = time.monotonic()
        searches = search_all(run_dir, captured.targets, going, calls, call.device, watch, pool)
        searches = _with_resting(searches, run_dir, captured)
        kernels, winners = _outcomes(captured, searches, is_own_size=not call.problem.args)
        finished = {name: each for name, each in searches.items() if isinstance(each, Search)}
        is_idle = any(isinstance(each, NothingWritten) for each in searches.values())
        if project.files and not (finished or is_idle):  # for one source, the cause is likely in the user's hands
            write_application(replace(run, kernels=tuple(kernels.values())), run_dir)
            raise UnsupportedError(nothing_to_search(list(kernels.values())))
        toy = [note for each in finished.values() for note in each.started.assumptions if ") is a toy: " in note]
        captured = replace(captured, notes=(*captured.notes, *toy))
        tried = hashlib.sha256(repr([each.changes for each in winners]).encode()).hexdigest()[:16]
        if not winners and not captured.loops:
            run = replace(run, gpu_times=captured.gpu_times, wall_times=(), notes=captured.notes)
            run = replace(run, kernels=tuple(kernels.values()))
        elif tried != run.tried:
            deadline = max((each.deadline for each in going.values()), default=math.inf) + captured.confirming_seconds
            confirmation = Confirmation(
                judge(), captured.given, not call.problem.args, searching + deadline, captured.loops
            )
            run = _confirmed(run, captured, kernels, winners, confirmation)
            run = _at_other_sizes(run, finished) if call.problem.args else run
        else:
            pairs = zip(run.kernels, kernels.values(), strict=True)
            run = replace(run, kernels=tuple(replace(old, reason=new.reason or old.reason) for old, new in pairs))
        seconds = run.seconds + time.monotonic() - start
        run = replace(run, tried=tried, stop_reason=_stop_reason([*finished.values()]), seconds=seconds)
        write_application(run, run_dir)
    return run


def _baseline(project: Project, place: Place, seconds: float | None, stack: contextlib.ExitStack) -> Baseline:
    """A command that outlasts the user's `seconds` by far is taken to hang."""
    if project.build:
        workspace = stack.enter_context(open_workspace(project, place))
        if seconds is not None:
            workspace.patience_seconds = max(2 * seconds, _LEAST_PATIENCE_SECONDS)
        return Baseline(workspace)
    return stack.enter_context(open_script(project, place))


def _lacks_arrays(run_dir: Path, target: StoredTarget) -> bool:
    return not (target.sibling_of or not target.patch or (run_dir / TARGETS / target.name / ARRAYS).is_dir())


def _with_resting(
    searches: Mapping[str, Search | OptimlError], run_dir: Path, captured: Captured
) -> dict[str, Search | OptimlError]:
    """A search that had no part in this leg stands as it was."""
    folders = {each.name: run_dir / TARGETS / each.name for each in captured.targets}
    return {
        name: searches.get(name) or fold.replay(read_journal(folder))
        for name, folder in folders.items()
        if name in searches or has_begun(folder)
    }


@contextlib.contextmanager
def _held(run_dir: Path) -> Iterator[None]:
    """By one process at a time. Bad input leaves no folder behind."""
    if has_begun(run_dir):
        raise InputError(f"{run_dir} holds the run of one source, so it cannot be resumed. Use a new folder.")
    is_new = not run_dir.exists()
    try:
        run_dir.mkdir(0o700, parents=True, exist_ok=True)
        folder = os.open(run_dir, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"Cannot write a run to {run_dir}: {error.strerror}.") from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    except BlockingIOError:
        raise InputError(
            f"Another process is writing the run in {run_dir}. Wait for it, or use another folder."
        ) from None
    finally:
        os.close(folder)
        if is_new and not any(run_dir.iterdir()):
            run_dir.rmdir()


def _begun(run_dir: Path, project: Project, call: Call, captured: Captured, place: Place) -> ApplicationRun:
    run = ApplicationRun(project, _evidence(place), place.card.name, tuple(captured.kernels.values()), captured.given)
    originals = {name: text for name, text in call.problem.given.items() if text != captured.given[name]}
    run = replace(run, originals=originals, notes=captured.notes)
    store_call(call, run_dir)
    write_run_file(run_dir, run_dir / CAPTURE, msgspec.json.encode(captured))
    write_application(run, run_dir)
    return run


def _resumed(run_dir: Path, project: Project, call: Call, place: Place) -> tuple[ApplicationRun, Captured]:
    run, captured = read_application(run_dir), read_record(run_dir / CAPTURE, Captured, FORMAT, "Use a new folder.")
    sameness = {
        "source" if project.files else "folder or command": run.project == project,
        "card": (run.card, run.evidence) == (place.card.name, _evidence(place)),
        "set of keywords": captured.keywords == keywords_of(call),
    }
    if other := next((what for what, is_same in sameness.items() if not is_same), None):
        raise InputError(f"{run_dir} holds a run with another {other}, so it cannot be resumed. Use a new folder.")
    if changed := next((path for path, digest in captured.digests.items() if digest_of(Path(path)) != digest), None):
        raise InputError(
            f"{run_dir} holds a run with another file: {changed} has changed, or is missing. "
            "To resume it, put the project back as it was, at the same path. Or use a new folder."
        )
    return run, captured


def _evidence(place: Place) -> Evidence:
    return "measured" if place.is_gpu else "predicted"


def _outcomes(
    captured: Captured, searches: Mapping[str, Search | OptimlError], *, is_own_size: bool
) -> tuple[dict[str, KernelReport], list[Winner]]:
    """Each kernel with the reason why it has no winner, and the winners."""
    kernels, winners = dict(captured.kernels), []
    for target in captured.targets:
        search = searches.get(target.name)
        if search is None:
            reason = "the budget went to the heavier kernels"
        elif isinstance(search, OptimlError):
            reason = f"it could not be searched. {gist(str(search))}"
        elif (node := _to_try(target, search) if is_own_size else search.winner) is None:
            reason = _NOT_SURE if search.runner_up else why_no_gain(search).text
        elif _changes_other_files(search.started.program, node.edit.program):
            reason = "its winner changes code that the rest of the program uses"
        else:
            reason = ""
            winners.append(_winner(target, search, node, captured))
        kernels |= {each: replace(kernels[each], reason=reason.rstrip(".")) for each in target.kernels}
    return kernels, winners


def _changes_other_files(original: Program, winner: Program) -> bool:
    return any(winner.files.get(name) != text for name, text in original.files.items() if name != original.main)


def _to_try(target: StoredTarget, search: Search) -> Node | None:
    node = entrant(search)
    if target.sibling_of:  # no run of the program will time it
        return search.winner or (node if (search.speedup(node) or 1) > _PLAIN_GAIN else None)
    return node if node is not search.root or _gain_of_copying(target, search) > MARGIN else None


def _gain_of_copying(target: StoredTarget, search: Search) -> float:
    """The search's original has the functions of other files inlined, which the program's kernel has to call."""
    is_inlined = target.patch and target.patch.code.foreign and search.root.milliseconds
    return target.samples[0].ms / search.root.milliseconds[0] if is_inlined else 1.0


def _winner(target: StoredTarget, search: Search, node: Node, captured: Captured) -> Winner:
    is_by_hand = any(each.move and each.move.rewrite in _BY_HAND for each in node.lineage())
    program, terms = node.edit.program, search.started.terms
    changes = (
        changes_for(target.patch, program.source, terms, captured.given, is_by_hand=is_by_hand)
        if target.patch
        else changes_in(program, captured.given)
    )
    speedup, low, high = confirmed_speedup(node.confirmation)
    expected = (speedup if node.confirmation else search.speedup(node) or 1) * _gain_of_copying(target, search)
    slower = [each for each in (node.confirmation.speedups if node.confirmation else ()) if each.high < 1]
    caveat = f"gains over the run, but is slower at {slower[0].workload} ({slower[0].speedup:.2f}x)" if slower else ""
    caveat = "is launched by no `run` command, so it was checked and timed only alone" if target.sibling_of else caveat
    return Winner(target, tuple(changes), expected, (low / speedup, high / speedup), caveat)


def _confirmed(
    run: ApplicationRun,
    captured: Captured,
    kernels: dict[str, KernelReport],
    winners: list[Winner],
    confirmation: Confirmation,
) -> ApplicationRun:
    trial, includes = confirmation.best(winners), restored_includes(captured.given)
    changes = {name: (*each.changes, *includes) for each in trial.winners for name in each.target.kernels}
    reports = tuple(
        replace(
            report,
            patched_ms=trial.times.get(signature),
            reason="" if signature in changes else confirmation.reasons.get(report.target, report.reason),
            changes=changes.get(signature, ()),
        )
        for signature, report in kernels.items()
    )
    notes = [
        f"`{kernels[next(iter(each.target.kernels))].name}` {each.caveat}." for each in trial.winners if each.caveat
    ]
    on_gpu = confirmation.gpu_times(trial) if trial.runs else captured.gpu_times
    wall = confirmation.wall_times(trial) if trial.runs else ()
    run = replace(run, kernels=reports, gpu_times=on_gpu, wall_times=wall, loops=trial.loops, runner_up=trial.runner_up)
    return replace(run, notes=(*captured.notes, *trial.notes, *notes))


def _at_other_sizes(run: ApplicationRun, searches: Mapping[str, Search]) -> ApplicationRun:
    """With `args`, the times are those of the searches, each as often as the program launches its kernel."""
    kernels, times = list({each.target: each for each in run.kernels if each.target in searches}.values()), []
    for parts in zip(*(Outcome(searches[each.target], None).workloads for each in kernels), strict=False):
        weighed = [(k.launches * part.original_ms, part, k.changes) for k, part in zip(kernels, parts, strict=True)]
        before = sum(ms for ms, _, _ in weighed)
        after, slowest, fastest = (
            sum(ms / getattr(part, figure) if changes else ms for ms, part, changes in weighed)
            for figure in ("speedup", "low", "high")
        )
        times.append(Speedup(parts[0].workload, before, after, before / after, before / slowest, before / fastest))
    note = "The speedup is that of the searched kernels at the sizes in args=. The table is at the program's own."
    return replace(run, gpu_times=tuple(times) or run.gpu_times, notes=(*run.notes, note))


def _stop_reason(searches: list[Search]) -> str:
    """That of the heaviest, unless some search has more to do than it was allowed."""
    reasons = [search.stop_reason if search.is_finished else "unfinished" for search in searches]
    cut_short = [each for each in ("unfinished", "interrupted", "waiting") if each in reasons]
    return [*cut_short, *(each for each in reasons if each != "exhausted"), "exhausted"][0]
