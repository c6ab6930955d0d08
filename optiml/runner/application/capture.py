"""What is stored of an application before any search: its kernels, and each target as a run of its own."""

import hashlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from optiml.core.application import TARGETS, KernelReport, Loop
from optiml.core.errors import InputError, UnsupportedError
from optiml.core.records import Speedup
from optiml.inputs.application.patches import Patch
from optiml.inputs.application.units import Kernel
from optiml.inputs.application.workspace import failure, last_words
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.choice import loops_to_try
from optiml.runner.application.targets import MOST_TARGETS, buffer_bytes, problems_of, samples_of, siblings_of
from optiml.runner.stored import Call, store_call, stored_problem
from optiml.toolchain.names import demangled
from optiml.workers.capture.records import MEMSET, Launched, Observation, Plan, Total
from optiml.workers.detect import Place

NOT_ENDED = "its search has not ended"
SHORT_SECONDS = 3.0  # a command up to this long is timed twice
_START_SECONDS = 0.5  # of a run, beside its own
_COPIES, _CACHED_COPIES, _CACHE_SHARE = 6, 30, 0.25  # of a workload: for one test, and in the checker's cache
_PROCESS_BYTES = 2 << 30
_log = logging.getLogger("optiml")


@dataclass(frozen=True)
class StoredTarget:
    name: str  # of its folder
    kernels: dict[str, float]  # the milliseconds of each, by its signature
    patch: Patch | None  # None for a function of a script, whose winner is its file
    samples: tuple[Launched, ...]  # the launches whose memory it is searched on
    memory_share: float  # about how much of the GPU's memory its search takes
    sibling_of: str = ""  # the target whose template it is another instance of, if it was never launched itself

    @property
    def ms(self) -> float:
        return sum(self.kernels.values())


@dataclass(frozen=True)
class Captured:
    """All that a later leg needs, so that it does not capture again."""

    kernels: dict[str, KernelReport]  # by signature, the heaviest first
    targets: tuple[StoredTarget, ...]
    given: dict[str, str]  # the files that a patch may change
    digests: dict[str, str]  # of the files that the targets were made from, by path
    notes: tuple[str, ...]
    keywords: dict[str, str]
    gpu_times: tuple[Speedup, ...]  # of the original against itself
    confirming_seconds: float  # about what a build and the runs take
    is_measured: bool
    seconds: float = 0.0
    loops: tuple[Loop, ...] = ()  # that may become graphs
    has_model: bool = False  # when its targets were chosen


def capture(baseline: Baseline, call: Call, run_dir: Path) -> tuple[Captured, dict[str, Call]]:
    """`call` has the options for every target. Returns each target's own call too, by its name."""
    workspace, notes = baseline.workspace, notes_on(baseline, call)
    found = problems_of(baseline, call.problem, run_dir / TARGETS)
    is_general = workspace.place.is_gpu and not (workspace.project.kernels or call.problem.args)
    siblings = siblings_of(found, baseline, run_dir / TARGETS) if is_general else {}
    found |= {name: (target, problem) for name, (target, problem, _) in siblings.items()}
    kernels = baseline.kernels | {each.symbol: each for target, _ in found.values() for each in target.kernels}
    totals = baseline.totals | {symbol: Total() for symbol in kernels if symbol not in baseline.totals}
    signatures = demangled(totals, with_parameters=True)
    folders = {each.symbol: name for name, (target, _) in found.items() for each in target.kernels}
    reports = _reports(totals, kernels, baseline.reasons, folders)
    if not found:
        raise UnsupportedError(nothing_to_search(list(reports.values())))
    calls = {name: replace(call, problem=problem) for name, (_, problem) in found.items()}
    stored, read = [], set[Path]()
    with ThreadPoolExecutor(MOST_TARGETS) as threads:
        list(threads.map(lambda name: store_call(calls[name], run_dir / TARGETS / name), calls))
    for name, (target, _) in found.items():
        unit, samples = target.kernels[0].unit, tuple(samples_of(target, baseline))
        times = {signatures[each.symbol]: totals[each.symbol].ms for each in target.kernels}
        sibling_of = siblings[name][2] if name in siblings else ""
        share = memory_share(sum(buffer_bytes(target, baseline)), workspace.place)
        stored.append(StoredTarget(name, times, target.patch, samples, share, sibling_of))
        read.update(map(unit.path, unit.sources.files))
    changed = {change.file for each, _ in found.values() for change in (each.patch.place, *each.patch.changes)}
    loops = tuple(loops_to_try(baseline))
    changed |= {each.file for each in loops}
    return replace(captured_from(baseline, call, notes, reports, stored, changed, read), loops=loops), calls


def captured_from(
    baseline: Baseline,
    call: Call,
    notes: tuple[str, ...],
    reports: dict[str, KernelReport],
    stored: Sequence[StoredTarget],
    changed: set[str],
    read: set[Path],
) -> Captured:
    """`changed` are the files that a patch may change, and `read` the others that the targets were made from."""
    workspace = baseline.workspace
    read = read | {Path(workspace.project.folder, name) for name in changed}
    runs = zip(baseline.labels, baseline.timed, strict=False)
    return Captured(
        reports,
        tuple(stored),
        {name: workspace.given(name) or "" for name in sorted({*changed, *call.problem.files})},
        {str(path): digest_of(path) for path in sorted(read) if not workspace.project.files},
        notes,
        keywords_of(call),
        tuple(Speedup(text, run.gpu_ms, run.gpu_ms, 1.0, 1.0, 1.0) for text, run in runs),
        workspace.build_seconds + sum(map(_confirming_seconds, baseline.runs)),
        workspace.place.is_gpu,
    )


def _confirming_seconds(run: Observation) -> float:
    """A short command is timed once more before the patch, and twice with it."""
    return (3 if run.seconds <= SHORT_SECONDS else 1) * (run.seconds + _START_SECONDS)


def memory_share(nbytes: int, place: Place) -> float:
    share = nbytes / place.card.memory_bytes
    needed = _PROCESS_BYTES / place.card.memory_bytes + _COPIES * share + min(_CACHED_COPIES * share, _CACHE_SHARE)
    return needed if place.is_gpu else 0.0


def capture_again(baseline: Baseline, call: Call, run_dir: Path, targets: Sequence[StoredTarget]) -> dict[str, Call]:
    """For a run that was copied without its arrays, which are far larger than the rest."""
    found = problems_of(baseline, call.problem, run_dir / TARGETS, {each.name: each.samples for each in targets})
    calls = {}
    for name, (_, anew) in found.items():
        problem = replace(stored_problem(run_dir / TARGETS / name), args=anew.args, options=anew.options)
        calls[name] = replace(call, problem=problem)
    return calls


def keywords_of(call: Call) -> dict[str, str]:
    """What must stay the same for the run to resume, beside its project and its files."""
    sizes = [{name: value for name, value in each.items() if isinstance(value, int)} for each in call.problem.workloads]
    return call.problem.options.described() | {"args": repr(sizes), "seed": str(call.problem.seed)}


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else ""


def nothing_to_search(kernels: Sequence[KernelReport]) -> str:
    lines = (f"\n  `{each.name[:100]}` is left alone: {each.reason}." for each in kernels[:MOST_TARGETS])
    return f"No kernel of the program can be optimized.{''.join(lines)}"


def _reports(
    totals: dict[str, Total], kernels: dict[str, Kernel], reasons: dict[str, str], folders: dict[str, str]
) -> dict[str, KernelReport]:
    """From tables by symbol."""
    names, signatures = (demangled(totals, with_parameters=each) for each in (False, True))
    reasons, reports = reasons | {MEMSET: "it is no kernel"} | dict.fromkeys(folders, NOT_ENDED), {}
    for symbol, total in totals.items():
        report = KernelReport(names[symbol], total.launches, total.ms)
        report, kernel = replace(report, reason=reasons[symbol], target=folders.get(symbol, "")), kernels.get(symbol)
        reports[signatures[symbol]] = replace(report, file=kernel.file, line=kernel.line) if kernel else report
    return reports


def notes_on(baseline: Baseline, call: Call) -> tuple[str, ...]:
    notes = list(call.problem.notes)
    for text, run in zip(baseline.labels, baseline.runs, strict=True):
        if run.skipped:
            notes.append(
                f"`{text}` was not run to its end on the CPU: {run.skipped}. Later launches were forecast on buffers "
                "that lack the earlier ones' results, and the program may have taken another path."
            )
        elif run.status:
            notes.append(f"`{text}` exits with status {run.status}.{last_words(run)}")
            _log.warning(notes[-1])  # now, since the search may not be worth its time
        if run.other_ranks:
            notes.append(f"Of the {run.other_ranks + 1} ranks of `{text}`, rank 0 was captured, timed and compared.")
        if run.gpus > 1:
            searched = f"cuda:{baseline.workspace.place.ordinal}"
            notes.append(f"`{text}` uses {run.gpus} GPUs. Their times are summed, and the searches ran on {searched}.")
    return (*notes, *_test_notes(baseline))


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
