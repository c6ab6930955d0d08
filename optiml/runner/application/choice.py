"""Which of an application's kernels are searched, and which of them together."""

import contextlib
import fnmatch
from collections.abc import Sequence

from optiml.core.application import Loop
from optiml.core.errors import InputError
from optiml.core.options import listed
from optiml.core.records import Terms
from optiml.inputs.application.launcher import Launcher
from optiml.inputs.application.loops import loops_around
from optiml.inputs.application.rows import Row, row_of
from optiml.inputs.application.target import launcher_of
from optiml.inputs.application.units import Kernel, LeftAlone
from optiml.rewrites.fusion import fuse
from optiml.runner.application.baseline import Baseline
from optiml.source.declined import Declined
from optiml.source.joined_files import joined
from optiml.source.kernel import Unit
from optiml.toolchain.names import demangled

LEAST_SHARE = 0.003  # small, since a kernel's share grows as the others get faster
_LATENCY_MS = 0.004  # a launch this short has nothing to gain alone
_LONGEST_ROW = 4
_UNLIKE = 4  # a kernel that takes so many times as long as its neighbour gains little by fusing with it
_SHORT_MS, _LAUNCH_SECONDS = 0.02, 1e-5  # a kernel that a graph may help, and the most that it saves on one launch
_LEAST_LAUNCHING = 0.05  # of the wall time


def rows_to_search(baseline: Baseline) -> list[Row]:
    """The heaviest first. Launches that can fuse are one row, and any other kernel is a row of its own."""
    kernels, totals, patterns = baseline.kernels, baseline.totals, baseline.workspace.project.kernels
    asked = _named(baseline) if patterns else list(kernels.values())
    rows = _fusing(asked, baseline)
    alone = (each for each in asked if not any(each in row.kernels for row in rows))
    rows += [Row((each,), [e for e in baseline.launches if e.symbol == each.symbol]) for each in alone]
    ms = {row.kernels: baseline.ms_of(row.kernels) for row in rows}
    rows.sort(key=lambda row: -ms[row.kernels])
    least, shortest = LEAST_SHARE * sum(each.ms for each in totals.values()), 0 if baseline.is_toy else _LATENCY_MS
    worth = [row for row in rows if ms[row.kernels] >= max(least, shortest * totals[row.kernels[0].symbol].launches)]
    return rows if patterns else worth or rows[:1]


def loops_to_try(baseline: Baseline) -> list[Loop]:
    """Those that may be bound by their launches. Only the wall time on a GPU can show what they gain."""
    least = _LEAST_LAUNCHING * sum(run.seconds for run in baseline.timed) / _LAUNCH_SECONDS
    totals = ((kernel, baseline.totals[symbol]) for symbol, kernel in baseline.kernels.items())
    short = (kernel for kernel, own in totals if own.launches >= least and own.ms < _SHORT_MS * own.launches)
    is_wanted = baseline.workspace.place.is_gpu and not baseline.workspace.project.kernels
    return list({loop: None for kernel in short if is_wanted for loop in loops_around(kernel, baseline.units)})


def _named(baseline: Baseline) -> list[Kernel]:
    kernels, patterns = baseline.kernels, baseline.workspace.project.kernels
    names = demangled(kernels, with_parameters=False)
    spellings = {s: (names[s], each.instance.name, each.instance.qualified_name) for s, each in kernels.items()}
    for pattern in patterns:
        if not any(fnmatch.filter(each, pattern) for each in spellings.values()):
            raise InputError(f"kernels={pattern!r} matches none of the kernels that ran: {listed([*names.values()])}.")
    asked = [symbol for symbol in kernels if any(fnmatch.filter(spellings[symbol], each) for each in patterns)]
    baseline.reasons |= dict.fromkeys(kernels.keys() - asked, "kernels= does not name it")
    return [kernels[symbol] for symbol in asked]


def _fusing(kernels: Sequence[Kernel], baseline: Baseline) -> list[Row]:
    """Each kernel is tried with the one that followed its first launch."""
    by_symbol, order = {each.symbol: each for each in kernels}, [each.symbol for each in baseline.launches]
    rows: list[Row] = []
    for symbol in dict.fromkeys(order[:-1]):
        first, second = by_symbol.get(symbol), by_symbol.get(order[order.index(symbol) + 1])
        if not first or not second or any(second in row.kernels for row in rows) or not _fuse(first, second, baseline):
            continue
        earlier = next((row for row in rows if first in row.kernels), None)
        together = (*(earlier.kernels if earlier else [first]), second)
        if len(together) <= _LONGEST_ROW and (longer := row_of(together, baseline.launches, baseline.units)):
            rows = [*(row for row in rows if row is not earlier), longer]
    return [row for row in rows if _serves_every_instance(row, rows, baseline)]


def _fuse(first: Kernel, second: Kernel, baseline: Baseline) -> bool:
    with contextlib.suppress(LeftAlone, Declined, InputError):
        if row := row_of([first, second], baseline.launches, baseline.units):
            launcher = launcher_of(row, baseline.units)[0]
            program, times = launcher.program, [baseline.ms_of([each]) for each in row.kernels]
            if baseline.has_model and _passes_results(launcher) and max(times) < _UNLIKE * min(times):
                return True
            return any(fuse.options(Unit(joined(program), program.entry, Terms(first.unit.card))))
    return False


def _passes_results(launcher: Launcher) -> bool:
    """Whether the second launch takes a buffer that the first may write."""
    first, second = launcher.steps
    written, later = {leaf.name for leaf in first.leaves if leaf.may_be_written}, {leaf.name for leaf in second.leaves}
    return any(twin in later and own in written for twin, own in launcher.likeness.twins)


def _serves_every_instance(row: Row, rows: Sequence[Row], baseline: Baseline) -> bool:
    """The launches in a template can be changed in only one way."""
    definitions = [each.definition for each in row.kernels]
    alike = [each for other in rows if [e.definition for e in other.kernels] == definitions for each in other.kernels]
    return all(each in alike for each in baseline.kernels.values() if each.definition in definitions)
