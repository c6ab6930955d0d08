"""Choosing an application's targets, and storing each with its launches as a run of its own."""

import fnmatch
import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from optiml.core.application import TARGETS, KernelReport
from optiml.core.errors import InputError, UnsupportedError
from optiml.core.formulas import names_in
from optiml.core.options import Options, listed
from optiml.core.text import decoded
from optiml.inputs.application import samples
from optiml.inputs.application.buffers import cuts_of
from optiml.inputs.application.stubs import Patch
from optiml.inputs.application.target import MAIN, Target, target_for
from optiml.inputs.application.units import LeftAlone, demangled
from optiml.inputs.application.workspace import failure, last_words
from optiml.inputs.problem import Problem
from optiml.runner.application.baseline import Baseline
from optiml.runner.stored import ARRAYS, Call, store_call
from optiml.source.kernel.fresh_names import claim
from optiml.workers.capture.records import MEMSET, Launched, Observation, Plan, Snapshot

MOST_TARGETS = 8
_LEAST_SHARE = 0.003  # small, since a kernel's share grows as the others get faster
_LATENCY_MS = 0.004  # a launch this short has nothing to gain
_TOY_MS = 0.025
_SAMPLE_BYTES = 1 << 30  # of a target's samples together, unless one alone is more
_NAME_CHARACTERS = 40
_log = logging.getLogger("optiml")

T = TypeVar("T")


@dataclass(frozen=True)
class StoredTarget:
    name: str  # of its folder
    signature: str  # of the kernel
    ms: float
    patch: Patch


@dataclass(frozen=True)
class Captured:
    """All that a later leg needs, so that it does not capture again."""

    kernels: dict[str, KernelReport]  # by signature, the heaviest first
    targets: tuple[StoredTarget, ...]
    given: dict[str, str]  # the files that a patch may change
    digests: dict[str, str]  # of the files that the targets were made from, by path
    notes: tuple[str, ...]
    keywords: dict[str, str]
    seconds: float = 0.0
    confirming_seconds: float = 0.0  # about what a build and the runs take


def capture(baseline: Baseline, call: Call, run_dir: Path) -> tuple[Captured, dict[str, Call]]:
    """`call` has the options for every target. Returns each target's own call too, by its name."""
    reasons, notes = dict(baseline.reasons), _notes(baseline)
    targets = _targets(baseline, reasons)
    snapshots = _snapshots(baseline, targets)

    def stored(name: str) -> Call:
        own = _call_for(targets[name], snapshots[name], call, run_dir / TARGETS / name, baseline)
        store_call(own, run_dir / TARGETS / name)
        return own

    calls = _each(stored, {name: target.kernel.symbol for name, target in targets.items()}, reasons)
    targets = {name: targets[name] for name in calls}
    signatures = demangled(baseline.totals, with_parameters=True)
    reports = _reports(baseline, signatures, {target.kernel.symbol: name for name, target in targets.items()}, reasons)
    if not targets:
        raise UnsupportedError(nothing_to_search(list(reports.values())))
    folder = Path(baseline.workspace.project.folder)
    changed = {each.file for target in targets.values() for each in (target.patch.place, *target.patch.changes)}
    read = {t.kernel.unit.path(file) for t in targets.values() for file in t.kernel.unit.sources.files}
    captured = Captured(
        reports,
        tuple(
            StoredTarget(name, signatures[t.kernel.symbol], baseline.totals[t.kernel.symbol].ms, t.patch)
            for name, t in targets.items()
        ),
        {name: decoded((folder / name).read_bytes())[0] for name in sorted(changed)},
        {str(path): digest_of(path) for path in sorted({*read, *(folder / name for name in changed)})},
        notes,
        call.problem.options.described(),
    )
    return captured, calls


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else ""


def nothing_to_search(kernels: Sequence[KernelReport]) -> str:
    lines = (f"\n  `{each.name[:100]}` is left alone: {each.reason}." for each in kernels[:MOST_TARGETS])
    return f"No kernel of the program can be optimized.{''.join(lines)}"


def _each(make: Callable[[str], T], symbols: dict[str, str], reasons: dict[str, str]) -> dict[str, T]:
    """Side by side, for each name. A kernel that is left alone gets its reason."""
    with ThreadPoolExecutor(MOST_TARGETS) as threads:
        jobs, made = {name: threads.submit(make, name) for name in symbols}, {}
    for name, job in jobs.items():
        try:
            made[name] = job.result()
        except (LeftAlone, InputError) as reason:
            reasons[symbols[name]] = str(reason).rstrip(".")
    return made


def _targets(baseline: Baseline, reasons: dict[str, str]) -> dict[str, Target]:
    names, taken, arch = (
        demangled(baseline.kernels, with_parameters=False),
        set[str](),
        baseline.workspace.place.card.arch,
    )
    waiting = {
        claim("_".join(re.findall(r"[^\W_]+", names[symbol]))[:_NAME_CHARACTERS].rstrip("_"), taken): symbol
        for symbol in _worth_searching(baseline, reasons)
    }

    def target(name: str) -> Target:
        launches = [each for run in baseline.runs for each in run.launches if each.symbol == waiting[name]]
        return target_for(baseline.kernels[waiting[name]], launches, baseline.units, f"optimized_{name}", arch)

    found, left = dict[str, Target](), list(waiting)
    while left and (room := MOST_TARGETS - len(found)):
        found |= _each(target, {name: waiting[name] for name in left[:room]}, reasons)
        del left[:room]
    reasons |= {waiting[name]: f"it is not among the {MOST_TARGETS} heaviest; name it in kernels=" for name in left}
    return found


def _worth_searching(baseline: Baseline, reasons: dict[str, str]) -> list[str]:
    kernels, totals, patterns = baseline.kernels, baseline.totals, baseline.workspace.project.kernels
    if not patterns:
        least = _LEAST_SHARE * sum(total.ms for total in totals.values())
        heavy = [s for s in kernels if totals[s].ms >= max(least, _LATENCY_MS * totals[s].launches)]
        return heavy or list(kernels)[:1]
    names = demangled(kernels, with_parameters=False)
    spellings = {
        symbol: (names[symbol], each.instance.name, each.instance.qualified_name) for symbol, each in kernels.items()
    }
    for pattern in patterns:
        if not any(fnmatch.filter(each, pattern) for each in spellings.values()):
            raise InputError(f"kernels={pattern!r} matches none of the kernels that ran: {listed([*names.values()])}.")
    asked = [symbol for symbol in kernels if any(fnmatch.filter(spellings[symbol], each) for each in patterns)]
    reasons |= dict.fromkeys(kernels.keys() - asked, "kernels= does not name it")
    return asked


def _snapshots(baseline: Baseline, targets: dict[str, Target]) -> dict[str, list[tuple[Snapshot, Path]]]:
    """For each target, with the folder of their files. Each command runs again, as far as the last that is wanted."""
    chosen = {name: _samples(target, baseline) for name, target in targets.items()}
    found: dict[int, tuple[Snapshot, Path]] = {}  # by the identity of the first run's launch
    for text, run in zip(baseline.commands, baseline.runs, strict=True):
        own = {id(launch) for launch in run.launches}
        mine = [(launch, targets[name]) for name, each in chosen.items() for launch in each if id(launch) in own]
        if mine:
            wanted = {launch.key: target.wanted for launch, target in mine}
            plan = Plan(baseline.workspace.new_folder(), wanted=wanted, cuts=cuts_of(run))
            saved = {each.launch.key: each for each in baseline.workspace.run(text, plan).snapshots}
            found |= {id(launch): (saved[launch.key], plan.folder) for launch, _ in mine if launch.key in saved}
    return {name: [found[id(launch)] for launch in each if id(launch) in found] for name, each in chosen.items()}


def _samples(target: Target, baseline: Baseline) -> list[Launched]:
    heaviest = max(target.launches, key=lambda launch: launch.ms)
    run = next(run for run in baseline.runs if any(each is heaviest for each in run.launches))
    cuts, places = (
        cuts_of(run),
        [heaviest.places.get(leaf.address(heaviest)) for leaf in target.leaves if leaf.is_pointer],
    )
    nbytes = sum(min(cut for cut in cuts[place[0]] if cut > place[1]) - place[1] for place in places if place)
    count = max(1, min(samples.MOST_SAMPLES, _SAMPLE_BYTES // max(nbytes, 1)))
    return samples.spread(target.launches, target.leaves, count, earliest=bool(run.skipped))


def _call_for(
    target: Target, snapshots: list[tuple[Snapshot, Path]], call: Call, folder: Path, baseline: Baseline
) -> Call:
    whole = [(snapshot, files) for snapshot, files in snapshots if not snapshot.problem]
    if not whole:
        raise LeftAlone(snapshots[0][0].problem if snapshots else "a second run did not launch it as the first did")
    args, given, place = [target.args(*each) for each in whole], call.problem.options, baseline.workspace.place
    nbytes = sum(piece.nbytes for piece in whole[0][0].pieces)
    paths = {leaf.path: leaf.name for leaf in target.leaves} | {name: name for name in args[0]}
    arch = target.kernel.unit.compiled.oldest_arch
    options = Options(
        target.program.entry,
        flags=target.program.flags,
        gpu=given.gpu,
        archs=(*given.archs, *([arch] if int(arch) < int(place.card.arch.rstrip("af")) else [])),
        assume=tuple(each for each in given.assume if names_in(each) <= args[0].keys()),
        extents={paths[name]: each for name, each in given.extents.items() if name in paths},
        scratch=tuple(paths[name] for name in given.scratch if name in paths),
        compare={paths[name]: each for name, each in given.compare.items() if name in paths},
        precision=given.precision,
        allow=tuple(dict.fromkeys([*given.allow, "aliasing"])),  # its stub tests for that
        cache="warm" if place.is_gpu and nbytes <= place.card.l2_bytes else given.cache,
    )
    problem = Problem(target.program.files, MAIN, args, options, call.problem.seed, folder / ARRAYS, is_target=True)
    return replace(call, problem=problem)


def _reports(
    baseline: Baseline, signatures: dict[str, str], folders: dict[str, str], reasons: dict[str, str]
) -> dict[str, KernelReport]:
    names, reports = demangled(baseline.totals, with_parameters=False), {}
    for symbol, total in baseline.totals.items():
        kernel, reason = baseline.kernels.get(symbol), "it is no kernel" if symbol == MEMSET else reasons[symbol]
        report = KernelReport(names[symbol], total.launches, total.ms, target=folders.get(symbol, ""))
        report = replace(report, reason="its search has not ended" if report.target else reason)
        reports[signatures[symbol]] = replace(report, file=kernel.file, line=kernel.line) if kernel else report
    return reports


def _notes(baseline: Baseline) -> tuple[str, ...]:
    """The user hears the warnings now, since the search may not be worth its time."""
    pairs = list(zip(baseline.commands, baseline.runs, strict=True))
    warnings = [f"`{text}` exits with status {run.status}.{last_words(run)}" for text, run in pairs if _has_failed(run)]
    own = [baseline.totals[symbol] for symbol in baseline.kernels]
    if own and all(total.ms < _TOY_MS * total.launches for total in own):
        warnings.append(
            "The program's own size is a toy: its launches take little more than their latency, so there is little "
            "to gain. Run it on a larger input."
        )
    for warning in warnings:
        _log.warning(warning)
    notes = [
        f"`{text}` was not run to its end on the CPU: {run.skipped}. Later launches were forecast on buffers that lack "
        "the earlier ones' results, and the program may have taken another path."
        for text, run in pairs
        if run.skipped
    ]
    notes += [
        f"Of the {run.other_ranks + 1} processes of `{text}`, only rank 0 was captured, timed and compared."
        for text, run in pairs
        if run.other_ranks
    ]
    return (*warnings, *notes, *_test_notes(baseline))


def _has_failed(run: Observation) -> bool:
    return run.status != 0 and not run.skipped


def _test_notes(baseline: Baseline) -> list[str]:
    """The user's test must pass on the original, or it could not tell a wrong patch."""
    workspace = baseline.workspace
    if not (text := workspace.project.test):
        return []
    seen = workspace.run(text, Plan(workspace.new_folder()))
    if seen.skipped or seen.unsupported:
        return [f"`{text}` cannot be run to its end here ({seen.skipped or seen.unsupported}). Run it on a GPU."]
    if seen.status != 0 or seen.fault:
        problem = failure(seen) or f"ended with status {seen.status}"
        raise InputError(f"The test fails before any change: `{text}` {problem}.{last_words(seen)}")
    return []
