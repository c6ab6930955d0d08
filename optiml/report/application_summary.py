"""An application's run in a few sentences, and its table of kernels in words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optiml.core.events import Evidence
from optiml.core.records import Speedup
from optiml.report.application import Application
from optiml.report.number_format import counted, duration, percent, times
from optiml.report.summary import (
    FORECAST,
    Summary,
    caveats,
    changed_lines,
    cliff_warning,
    no_gain_headline,
    provenance,
    tally,
)

LEGEND = (
    "Times are summed over the run commands, and shares are of all GPU time. "
    "The distance to the roofline is how many times faster the card's peak rates would allow."
)
_NO_HEADROOM = 1.02
_LONGEST_NAME = 120  # a library's kernel may have pages of template arguments
_CONFIRMATION = "The patched program"  # begins the notes on how the patch was built, run and tested


@dataclass(frozen=True)
class KernelLine:
    """A row of the table. What is not known is empty."""

    name: str
    about: str
    shares: tuple[float, float]  # of the GPU's time, before and after
    before: str
    after: str
    speedup: str
    headroom: str
    outcome: str
    is_patched: bool
    target: str


def summarize_application(application: Application) -> Summary:
    run, has_gain = application.run, application.has_patch
    answers = {
        "Outcome": [] if has_gain else ["No kernel was changed. The table says why, for each."],
        "GPU time": [_timing(each, run.evidence, has_gain) for each in run.gpu_times],
        "Wall time": [_timing(each, run.evidence, has_gain) for each in run.wall_times],
        "How sure": _certainty(application) if has_gain else [],
        "Assumed": caveats([note for note in application.assumptions if not note.startswith(_CONFIRMATION)]),
        "What changed": [_changes(application)] if has_gain else [],
        "Search": [tally(application.searches.values(), run.seconds, run.stop_reason)],
    }
    return Summary(
        f"GPU time of {Path(next(iter(run.project.files), run.project.folder)).name}",
        _headline(application),
        provenance(run.evidence, run.card),
        has_gain,
        {question: lines for question, lines in answers.items() if lines},
    )


def kernel_lines(application: Application) -> list[KernelLine]:
    return [_line(application, row) for row in application.rows]


def columns(application: Application) -> dict[str, Evidence]:
    """Those that hold figures, and how these were come by."""
    return dict.fromkeys(("Before", "After", "Speedup"), application.run.evidence) | {"To roofline": "predicted"}


def _headline(application: Application) -> str:
    run = application.run
    if run.loops and not application.edited:
        return f"Unchanged, but the first command ends {times(run.wall_times[0].speedup, run.evidence)} sooner"
    return (
        f"{times(application.speedup, run.evidence)} faster"
        if application.edited
        else no_gain_headline(run.stop_reason)
    )


def _timing(row: Speedup, evidence: Evidence, has_gain: bool) -> str:
    before = duration(row.original_ms, evidence)
    if not has_gain:
        return f"{before}, {evidence}, running {row.workload}"
    gain = f"{times(row.speedup, evidence)} ({times(row.low)} to {times(row.high)})"
    return f"{before} → {duration(row.milliseconds, evidence)}, {gain}, {evidence}, running {row.workload}"


def _certainty(application: Application) -> list[str]:
    run = application.run
    lines = [note for note in run.notes if note.startswith(_CONFIRMATION)]
    lines += cliff_warning(application.assumptions)
    return lines if run.evidence == "measured" else [FORECAST, *lines]


def _changes(application: Application) -> str:
    run = application.run
    kernels = sum(map(len, application.edited.values()))
    files = sum(text != run.given[name] for name, text in application.files.items())
    where = f"{kernels} of {counted(len(run.kernels), 'kernel')}, in {counted(files, 'file')}"
    where += f", and {counted(len(run.loops), 'loop')}" if run.loops else ""
    return f"{where}: {changed_lines(application.diff)}"


def _sentence(reason: str) -> str:
    return reason[:1].upper() + reason[1:] if reason.partition(" ")[0].isalpha() else reason


def _line(application: Application, row: dict[str, Any]) -> KernelLine:
    name, evidence, headroom = row["kernel"], application.run.evidence, row["predicted_headroom"]
    place = f"{row['file']}:{row['line']}" if row["file"] else "no source"
    has_after = bool(application.edited) and row["patched_share"] is not None
    titles = application.titles(row["target"]) if row["is_patched"] else []
    return KernelLine(
        name if len(name) <= _LONGEST_NAME or row["target"] else f"{name[:_LONGEST_NAME]}…",
        f"{place} · {row['launches']:,} {'launch' if row['launches'] == 1 else 'launches'}",
        (row["share"], row["patched_share"] or 0.0),
        f"{duration(row['ms'], evidence)} · {percent(row['share'])}",
        f"{duration(row['patched_ms'], evidence)} · {percent(row['patched_share'])}" if has_after else "",
        times(row["speedup"], evidence) if row["is_patched"] else "",
        "" if headroom is None else "reached" if headroom < _NO_HEADROOM else times(headroom, "predicted"),
        "; ".join(titles) or _sentence(row["reason"]),
        row["is_patched"],
        row["target"],
    )
