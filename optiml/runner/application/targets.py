"""Choosing an application's targets, and making a problem of each from the memory that its launches met."""

import fnmatch
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from optiml.core.errors import InputError
from optiml.core.formulas import names_in
from optiml.core.options import Args, Options, listed, require_known
from optiml.core.task import Origin
from optiml.inputs.application import samples
from optiml.inputs.application.buffers import cuts_of
from optiml.inputs.application.own_code import renamed
from optiml.inputs.application.target import MAIN, Target, target_for
from optiml.inputs.application.units import LeftAlone, demangled
from optiml.inputs.problem import Problem
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.setting import setting_of
from optiml.runner.stored import ARRAYS
from optiml.source.kernel.fresh_names import claim
from optiml.workers.capture.records import Launched, LaunchKey, Plan, Snapshot

MOST_TARGETS = 8
_LEAST_SHARE = 0.003  # small, since a kernel's share grows as the others get faster
_LATENCY_MS = 0.004  # a launch this short has nothing to gain
_SAMPLE_BYTES = 1 << 30  # of a target's samples together, unless one alone is more
_NAME_CHARACTERS = 40
_log = logging.getLogger("optiml")

T = TypeVar("T")


def problems_of(
    baseline: Baseline, given: Problem, folder: Path, earlier: Mapping[str, Sequence[Launched]] | None = None
) -> dict[str, tuple[Target, Problem]]:
    """By a name for each, the heaviest first. `given` has the user's options. The baseline gets the others' reasons.

    With `earlier`, only its targets are made, and from the same launches as then.
    """
    targets, given = _targets(baseline), _in_kernels_names(given, baseline)
    chosen = earlier or {name: samples_of(target, baseline) for name, target in targets.items()}
    targets = {name: target for name, target in targets.items() if name in chosen}
    snapshots = _snapshots(baseline, targets, chosen)

    def problem(name: str) -> Problem:
        target, whole = targets[name], [each for each in snapshots[name] if not each.problem]
        if not whole:
            raise LeftAlone(snapshots[name][0].problem if snapshots[name] else "a second run did not launch it again")
        args, options = list(map(target.args, whole)), _options(target, whole[0], given.options, baseline)
        found = Problem(target.program.files, MAIN, args, options, given.seed, folder / name / ARRAYS, is_target=True)
        return replace(found, setting=setting_of(target, baseline))

    problems = _each(problem, {name: target.kernel.symbol for name, target in targets.items()}, baseline)
    names = {name for key in problems for name in (*problems[key].workloads[0], *_names(targets[key]))}
    for keyword in ("scratch", "compare", "extents") if problems else ():
        require_known(getattr(given.options, keyword), sorted(names), f"buffer in {keyword}=")
    if given.args and problems:
        require_known({name for changes in given.workloads for name in changes}, sorted(names), "argument")
        problems = {name: _resized(each, _names(targets[name]), given.workloads) for name, each in problems.items()}
    elif baseline.is_toy:  # the heaviest offers a size
        problems |= {name: replace(problems[name], origin=Origin(is_toy=True)) for name in list(problems)[:1]}
    return {name: (targets[name], each) for name, each in problems.items()}


def _in_kernels_names(given: Problem, baseline: Baseline) -> Problem:
    def names(name: str) -> list[str]:
        return list(dict.fromkeys(leaf.name for leaf in baseline.meant(name))) or [name]

    def keys(mapping: Mapping[str, T]) -> dict[str, T]:
        return {own: value for name, value in mapping.items() for own in names(name)}

    def formula(text: str) -> str:
        return renamed(text, {name: names(name)[0] for name in names_in(text)})

    options = replace(
        given.options,
        assume=tuple(map(formula, given.options.assume)),
        extents={name: formula(text) for name, text in keys(given.options.extents).items()},
        scratch=tuple(keys(dict.fromkeys(given.options.scratch))),
        compare=keys(given.options.compare),
    )
    return replace(given, args=list(map(keys, given.workloads)) if given.args else None, options=options)


def own_fault(error: Exception) -> str:
    """A bug that one kernel meets need not cost the others their gain. A full disk would."""
    if isinstance(error, OSError):
        raise error
    _log.warning("OptiML failed on a kernel, which is left alone. Please report this.", exc_info=error)
    return f"OptiML failed on it ({type(error).__name__}: {str(error)[:200]})"


def _each(make: Callable[[str], T], symbols: dict[str, str], baseline: Baseline) -> dict[str, T]:
    """Side by side, for each name."""
    with ThreadPoolExecutor(MOST_TARGETS) as threads:
        jobs, made = {name: threads.submit(make, name) for name in symbols}, {}
    for name, job in jobs.items():
        try:
            made[name] = job.result()
        except (LeftAlone, InputError) as reason:
            baseline.reasons[symbols[name]] = str(reason).rstrip(".")
        except Exception as error:
            baseline.reasons[symbols[name]] = own_fault(error)
    return made


def _targets(baseline: Baseline) -> dict[str, Target]:
    names, taken, waiting = demangled(baseline.kernels, with_parameters=False), set[str](), dict[str, str]()
    for symbol in _worth_searching(baseline, names):
        words = re.findall(r"[^\W_]+", re.sub(r"\w+::", "", names[symbol]))
        waiting[claim("_".join(words)[:_NAME_CHARACTERS].rstrip("_"), taken)] = symbol

    def target(name: str) -> Target:
        kernel, arch = baseline.kernels[waiting[name]], baseline.workspace.place.card.arch
        return target_for(kernel, baseline.launches(kernel.symbol), baseline.units, f"optimized_{name}", arch)

    found, left = dict[str, Target](), list(waiting)
    while left and (room := MOST_TARGETS - len(found)):
        found |= _each(target, {name: waiting[name] for name in left[:room]}, baseline)
        del left[:room]
    for name in left:
        baseline.reasons[waiting[name]] = f"it is not among the {MOST_TARGETS} heaviest; name it in kernels="
    return found


def _worth_searching(baseline: Baseline, names: dict[str, str]) -> list[str]:
    kernels, totals, patterns = baseline.kernels, baseline.totals, baseline.workspace.project.kernels
    if not patterns:
        least, shortest = _LEAST_SHARE * sum(each.ms for each in totals.values()), 0 if baseline.is_toy else _LATENCY_MS
        return [s for s in kernels if totals[s].ms >= max(least, shortest * totals[s].launches)] or list(kernels)[:1]
    spellings = {s: (names[s], each.instance.name, each.instance.qualified_name) for s, each in kernels.items()}
    for pattern in patterns:
        if not any(fnmatch.filter(each, pattern) for each in spellings.values()):
            raise InputError(f"kernels={pattern!r} matches none of the kernels that ran: {listed([*names.values()])}.")
    asked = [symbol for symbol in kernels if any(fnmatch.filter(spellings[symbol], each) for each in patterns)]
    baseline.reasons |= dict.fromkeys(kernels.keys() - asked, "kernels= does not name it")
    return asked


def _snapshots(
    baseline: Baseline, targets: dict[str, Target], launches: Mapping[str, Sequence[Launched]]
) -> dict[str, list[Snapshot]]:
    """Each command runs again, as far as the last launch that is wanted of it."""
    chosen = [(launch, name) for name in targets for launch in launches[name]]
    saved: dict[tuple[int, LaunchKey], Snapshot] = {}
    for at, run in enumerate(baseline.timed):
        if wanted := {launch.key: targets[name].wanted for launch, name in chosen if launch.command == at}:
            plan = Plan(baseline.workspace.new_folder(), wanted=wanted, cuts=cuts_of(run))
            snapshots = baseline.workspace.run(baseline.commands[at], plan).snapshots
            saved |= {(at, each.launch.key): each for each in snapshots}
    found = [(name, saved.get((launch.command, launch.key))) for launch, name in chosen]
    return {name: [each for owner, each in found if each and owner == name] for name in targets}


def samples_of(target: Target, baseline: Baseline) -> list[Launched]:
    heaviest = max(target.launches, key=lambda launch: launch.ms)
    run = baseline.runs[heaviest.command]
    places = [heaviest.places.get(leaf.address(heaviest)) for leaf in target.leaves if leaf.is_pointer]
    cuts = cuts_of(run)
    nbytes = sum(min(cut for cut in cuts[place[0]] if cut > place[1]) - place[1] for place in places if place)
    count = max(1, min(samples.MOST_SAMPLES, _SAMPLE_BYTES // max(nbytes, 1)))
    return samples.spread(target.launches, target.leaves, count, earliest=bool(run.skipped))


def _names(target: Target) -> dict[str, str]:
    """The launcher's parameters, by their own names and by the kernel's."""
    return {name: leaf.name for leaf in target.leaves for name in (leaf.path, leaf.name)}


def _options(target: Target, first: Snapshot, given: Options, baseline: Baseline) -> Options:
    names, place, arch = _names(target), baseline.workspace.place, target.kernel.unit.compiled.oldest_arch
    is_older = int(arch) < int(place.card.arch.rstrip("af"))
    stays_in_cache = place.is_gpu and sum(piece.nbytes for piece in first.pieces) <= place.card.l2_bytes
    return Options(
        target.program.entry,
        flags=target.program.flags,
        gpu=given.gpu,
        archs=(*given.archs, arch) if is_older else given.archs,
        assume=tuple(each for each in given.assume if names_in(each) <= set(names.values())),
        extents={names[name]: each for name, each in given.extents.items() if name in names},
        scratch=tuple(names[name] for name in given.scratch if name in names),
        compare={names[name]: each for name, each in given.compare.items() if name in names},
        precision=given.precision,
        allow=tuple(dict.fromkeys([*given.allow, "aliasing"])),  # its stub tests for that
        cache="warm" if stays_in_cache else given.cache,
    )


def _resized(problem: Problem, names: Mapping[str, str], wishes: list[Args]) -> Problem:
    """At other sizes the captured buffers do not fit, and new ones are inferred. The captured calls remain tests."""
    own = problem.workloads[0]

    def changed(wish: Args) -> Args:
        changes = {names.get(name, name): value for name, value in wish.items() if names.get(name, name) in own}
        resizes = any(isinstance(own[name], int) for name in changes)
        buffers = {name for name in names.values() if resizes and isinstance(own[name], np.ndarray)}
        return {name: value for name, value in own.items() if name not in buffers} | changes

    return replace(problem, args=list(map(changed, wishes)), options=replace(problem.options, tests=problem.workloads))
