"""One source, which is searched as a launcher, or run as a small application if it is a whole program."""

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optiml.api.application import begin_application
from optiml.api.folder import Folder
from optiml.api.result import Result
from optiml.core.application import is_application, read_application
from optiml.core.errors import InputError, OptimlError
from optiml.core.events import Limits, Started, Steered
from optiml.core.journal import FILE, has_begun, read_journal
from optiml.inputs.application.program import Whole, as_project, whole_program
from optiml.inputs.application.project import DRIVER
from optiml.inputs.application.staging import apart_from_copies
from optiml.inputs.infer_task import infer_task
from optiml.inputs.reduce import reduce
from optiml.runner.application.baseline import Baseline
from optiml.runner.stored import Call, load_call
from optiml.search import fold
from optiml.search.state import Search
from optiml.workers.machine import open_machine

_EARLIER = "earlier"


class _PassedOver(Exception):
    """Why main() does not suit."""


def optimize_source(folder: Folder, call: Call, limits: Limits) -> Result:
    """A main() that only tries a launcher out, or cannot be run, is passed over if the launcher can stand alone."""
    if _holds_slices(folder.path):
        return _go_on_from_slices(folder, call, limits)
    if not is_application(folder.path):
        call = replace(call, problem=apart_from_copies(call.problem)[0])
    whole = None if has_begun(folder.path) else whole_program(call.problem)
    if whole is None:
        return folder.search(call, limits)
    if whole.launcher and is_application(folder.path):  # the choice was made when the run began
        whole = Whole(whole.launcher if DRIVER in read_application(folder.path).project.files else "main")
    try:
        return _as_application(folder, call, whole, limits)
    except _PassedOver as reason:
        cause = str(reason)
    except OptimlError as error:
        if not whole.launcher or is_application(folder.path) or not _stands_alone(call):
            raise
        cause = f"which could not be used ({str(error).splitlines()[0].rstrip('.')})"
    note = f"`{whole.launcher}` is optimized apart from main(), {cause}. Pass entry='main' to use main() all the same."
    call = replace(call, problem=replace(call.problem, notes=(*call.problem.notes, note)))
    if whole.takes_host_memory:
        return _as_application(folder, call, Whole(whole.launcher), limits)
    return folder.search(call, limits)


def stored_search(run_dir: Path) -> Search:
    if not (entries := read_journal(run_dir)):
        raise InputError(f"The run in {run_dir} ended before its search began, so it has no result. Start it again.")
    return fold.replay(entries)


def resume_stored(folder: Folder, limits: Limits, steering: Sequence[Steered]) -> Result:
    """One more leg of the call that the folder holds."""
    call = load_call(folder.path)
    if _holds_slices(folder.path):
        return _go_on_from_slices(folder, call, limits)
    return folder.search(call, limits, steering)


def _go_on_from_slices(folder: Folder, call: Call, limits: Limits) -> Result:
    """Version 0.1.0 searched slices of a whole program. That run moves to a folder of its own, and a new one begins."""
    started = read_journal(folder.path)[0][1]
    if not isinstance(started, Started) or started.given != call.problem.given:
        raise InputError(f"{folder.path} holds a run with another source, so it cannot be resumed. Use a new folder.")
    earlier = folder.path / _EARLIER
    shutil.copytree(folder.path, earlier, ignore=shutil.ignore_patterns(_EARLIER, "capture*"), dirs_exist_ok=True)
    (folder.path / FILE).unlink()
    note = f"An earlier release began this run. Its candidates and its winner are kept in {earlier}."
    call = replace(call, problem=replace(call.problem, notes=(*call.problem.notes, note)))
    try:
        return optimize_source(folder, call, limits)
    finally:
        if not (is_application(folder.path) or has_begun(folder.path)):
            shutil.copy2(earlier / FILE, folder.path / FILE)


def _holds_slices(run_dir: Path) -> bool:
    """Of a whole program, by a note that version 0.1.0 put in the first record of each such run."""
    if not has_begun(run_dir):
        return False
    with (run_dir / FILE).open("rb") as journal:
        return any(b"The speedup is that of the optimized launches" in line for line in itertools.islice(journal, 2))


def _as_application(folder: Folder, call: Call, whole: Whole, limits: Limits) -> Result:
    def vet(baseline: Baseline) -> None:
        is_too_large = any(run.skipped for run in baseline.runs) and not whole.takes_host_memory
        if whole.launcher and (baseline.is_toy or is_too_large) and _stands_alone(call):
            raise _PassedOver("whose size is a toy" if baseline.is_toy else "which is too large to emulate")

    project, problem = as_project(call.problem, whole, call.local_device)
    return begin_application(folder, project, replace(call, problem=problem), limits, vet)


def _stands_alone(call: Call) -> bool:
    try:
        with open_machine(call.local_device, call.problem.options.gpu, with_spare=False) as machine:
            infer_task(reduce(call.problem, machine), machine)
    except OptimlError:
        return False
    return True
