"""Making a problem of each of an application's targets, from the memory that its launches met."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from optiml.core.errors import InputError
from optiml.core.options import require_known
from optiml.core.task import Origin
from optiml.inputs.application import samples
from optiml.inputs.application.buffers import cuts_of
from optiml.inputs.application.launcher import MAIN
from optiml.inputs.application.rows import Row, before_all
from optiml.inputs.application.target import Target, target_for
from optiml.inputs.application.units import Kernel, LeftAlone
from optiml.inputs.problem import Problem
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.choice import rows_to_search
from optiml.runner.application.keywords import names_of, options_for, resized
from optiml.runner.application.setting import setting_of
from optiml.runner.application.siblings import sibling_problem, sibling_rows
from optiml.runner.stored import ARRAYS
from optiml.source.kernel.fresh_names import claim
from optiml.toolchain.names import demangled
from optiml.workers.capture.recorder import WHOLE_BYTES
from optiml.workers.capture.records import Launched, LaunchKey, Plan, Snapshot

MOST_TARGETS = 12
_SAMPLE_BYTES = 512 << 20  # that are saved of a target's samples together, unless one alone is more
_SAMPLE_MS = 100.0  # likewise for their times
_LONG_RUN_SECONDS = 4.0  # of a command whose second run should end as soon as it can
_NAME_CHARACTERS = 40
_log = logging.getLogger("optiml")

T = TypeVar("T")


def problems_of(
    baseline: Baseline, given: Problem, folder: Path, earlier: Mapping[str, Sequence[Launched]] | None = None
) -> dict[str, tuple[Target, Problem]]:
    """By a name for each, the heaviest first. `given` has the user's options. The baseline gets the others' reasons.

    With `earlier`, only its targets are made, and from the same launches as then.
    """
    targets = _targets(baseline)
    chosen = earlier or {name: samples_of(target, baseline) for name, target in targets.items()}
    targets = {name: target for name, target in targets.items() if name in chosen}
    snapshots = _snapshots(baseline, targets, chosen)

    def problem(name: str) -> Problem:
        target, whole = targets[name], [each for each in snapshots[name] if not each.problem]
        if not whole:
            raise LeftAlone(snapshots[name][0].problem if snapshots[name] else "a second run did not launch it again")
        args, options = list(map(target.args, whole)), options_for(target, whole[0], given.options, baseline)
        found = Problem(target.program.files, MAIN, args, options, given.seed, folder / name / ARRAYS, is_target=True)
        return replace(found, setting=setting_of(target, baseline), repeats=target.repeats(whole))

    problems = _each(problem, {name: target.kernels for name, target in targets.items()}, baseline)
    names = {*baseline.meanings, *(name for each in problems.values() for name in each.workloads[0])}
    for keyword in ("scratch", "compare", "extents") if problems else ():
        require_known(getattr(given.options, keyword), sorted(names), f"buffer in {keyword}=")
    if given.args and problems:
        require_known({name for changes in given.workloads for name in changes}, sorted(names), "argument")
        own = {name: names_of(targets[name].launcher, baseline) for name in problems}
        problems = {name: resized(each, own[name], given.workloads) for name, each in problems.items()}
    elif baseline.is_toy:  # the heaviest offers a size
        problems |= {name: replace(problems[name], origin=Origin(is_toy=True)) for name in list(problems)[:1]}
    return {name: (targets[name], each) for name, each in problems.items()}


def siblings_of(
    found: Mapping[str, tuple[Target, Problem]], baseline: Baseline, folder: Path
) -> dict[str, tuple[Target, Problem, str]]:
    """As many as there is room for, each with the name of the target that it is a sibling of."""
    taken, rows = set(found), dict[str, tuple[Row, str]]()
    for name, (target, _) in found.items():
        rows |= {row.kernels[0].symbol: (row, name) for row in sibling_rows(target, baseline)}
    named = {_name_for(row, taken): (row, name) for row, name in list(rows.values())[: MOST_TARGETS - len(found)]}
    made = _targets_of({own: row for own, (row, _) in named.items()}, baseline)
    problems = {own: sibling_problem(each, *found[named[own][1]]) for own, each in made.items()}
    return {
        own: (made[own], replace(each, arrays_dir=folder / own / ARRAYS), named[own][1])
        for own, each in problems.items()
    }


def own_fault(error: Exception) -> str:
    """A bug that one kernel meets need not cost the others their gain. A full disk would."""
    if isinstance(error, OSError):
        raise error
    _log.warning("OptiML failed on a kernel, which is left alone. Please report this.", exc_info=error)
    return f"OptiML failed on it ({type(error).__name__}: {str(error)[:200]})"


def _each(make: Callable[[str], T], kernels: Mapping[str, Sequence[Kernel]], baseline: Baseline) -> dict[str, T]:
    """Side by side, for each name."""
    with ThreadPoolExecutor(MOST_TARGETS) as threads:
        jobs, made = {name: threads.submit(make, name) for name in kernels}, {}
    for name, job in jobs.items():
        try:
            made[name] = job.result()
        except (LeftAlone, InputError) as reason:
            _leave(kernels[name], str(reason).rstrip("."), baseline)
        except Exception as error:
            _leave(kernels[name], own_fault(error), baseline)
    return made


def _leave(kernels: Sequence[Kernel], reason: str, baseline: Baseline) -> None:
    baseline.reasons |= {each.symbol: reason for each in kernels}


def _targets(baseline: Baseline) -> dict[str, Target]:
    taken = set[str]()
    rows = {_name_for(row, taken): row for row in rows_to_search(baseline)}
    found, left = dict[str, Target](), list(rows)
    while left and (room := MOST_TARGETS - len(found)):
        found |= _targets_of({name: rows[name] for name in left[:room]}, baseline)
        del left[:room]
    for name in left:
        _leave(rows[name].kernels, f"it is not among the {MOST_TARGETS} heaviest; name it in kernels=", baseline)
    return found


def _name_for(row: Row, taken: set[str]) -> str:
    names = demangled([each.symbol for each in row.kernels], with_parameters=False).values()
    words = re.findall(r"[^\W_]+", re.sub(r"\w+::", "", " ".join(names)))
    return claim("_".join(words)[:_NAME_CHARACTERS].rstrip("_"), taken, ())


def _targets_of(rows: Mapping[str, Row], baseline: Baseline) -> dict[str, Target]:
    def target(name: str) -> Target:
        return target_for(rows[name], baseline.units, f"optimized_{name}", baseline.workspace.place.card.arch)

    return _each(target, {name: row.kernels for name, row in rows.items()}, baseline)


def _snapshots(
    baseline: Baseline, targets: dict[str, Target], launches: Mapping[str, Sequence[Launched]]
) -> dict[str, list[Snapshot]]:
    """Each command runs again, as far as the last launch that is wanted of it."""
    saved: dict[tuple[int, LaunchKey], Snapshot] = {}
    for at, run in enumerate(baseline.timed):
        chosen = ((each, targets[name]) for name in targets for each in launches[name] if each.command == at)
        steps = (pair for launch, target in chosen for pair in zip(launch.steps, target.wanted, strict=True))
        if wanted := {step.key: memory for step, memory in steps}:
            plan = Plan(baseline.workspace.new_folder(), wanted=wanted, cuts=cuts_of(run))
            snapshots = baseline.workspace.run(baseline.commands[at], plan).snapshots
            saved |= {(at, each.launch.key): each for each in snapshots}

    def snapshot(launch: Launched) -> Snapshot | None:
        parts = [saved[key] for step in launch.steps if (key := (launch.command, step.key)) in saved]
        if len(parts) < len(launch.steps):
            return None
        whole = before_all(parts)
        return replace(whole, launch=replace(whole.launch, ms=launch.ms))

    return {name: list(filter(None, map(snapshot, launches[name]))) for name in targets}


def samples_of(target: Target, baseline: Baseline) -> list[Launched]:
    heaviest = max(target.launches, key=lambda launch: launch.ms)
    run, nbytes = baseline.runs[heaviest.command], sum(n for n in buffer_bytes(target, baseline) if n <= WHOLE_BYTES)
    count = min(samples.MOST_SAMPLES, _SAMPLE_BYTES // max(nbytes, 1), int(_SAMPLE_MS / (heaviest.ms or 1)))
    is_long = run.seconds > _LONG_RUN_SECONDS and baseline.workspace.place.is_gpu
    return samples.spread(target.launches, target.leaves, max(1, count), earliest=is_long or bool(run.skipped))


def buffer_bytes(target: Target, baseline: Baseline) -> list[int]:
    """Of each buffer of its slowest launch."""
    heaviest = max(target.launches, key=lambda launch: launch.ms)
    places = [heaviest.places.get(leaf.address(heaviest)) for leaf in target.leaves if leaf.is_pointer]
    cuts = cuts_of(baseline.runs[heaviest.command])
    return [min(cut for cut in cuts[place[0]] if cut > place[1]) - place[1] for place in places if place]
