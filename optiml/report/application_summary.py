"""An application's run in a few sentences, and its table of kernels in words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optiml.core.events import Evidence
from optiml.core.records import Speedup
from optiml.report.application import Application
from optiml.report.number_format import counted, duration, percent, times
from optiml.report.summary import Summary, caveats, changed_lines, provenance, tally

LEGEND = (
    "Times are summed over the run commands, and shares are of all GPU time. "
    "The distance to the roofline is how many times faster the card's peak rates would allow."
)
_NO_HEADROOM = 1.02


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
    run, has_gain = application.run, bool(application.edited)
    answers = {
        "Outcome": [] if has_gain else [_no_patch(application)],
        "GPU time": [_timing(each, run.evidence, has_gain) for each in run.gpu_times],
        "Wall time": [_timing(each, run.evidence, has_gain) for each in run.wall_times],
        "How sure": _certainty(application) if has_gain else [],
        "Assumed": caveats(application.assumptions),
        "What changed": [_changes(application)] if has_gain else [],
        "Search": [tally(application.searches.values(), run.seconds, run.stop_reason)],
    }
    return Summary(
        f"GPU time of {Path(run.project.folder).name}",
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
    if not application.is_finished:
        return "No confirmed gain yet"
    return f"{times(application.speedup, application.run.evidence)} faster" if application.edited else "No gain"


def _no_patch(application: Application) -> str:
    if not application.is_finished:
        return "The run ended before a patch was confirmed; resume it to finish."
    return "No kernel was changed. The table says why, for each."


def _timing(row: Speedup, evidence: Evidence, has_gain: bool) -> str:
    before = duration(row.original_ms, evidence)
    if not has_gain:
        return f"{before}, {evidence}, running {row.workload}"
    gain = f"{times(row.speedup, evidence)} ({times(row.low)} to {times(row.high)})"
    return f"{before} → {duration(row.milliseconds, evidence)}, {gain}, {evidence}, running {row.workload}"


def _certainty(application: Application) -> list[str]:
    if not application.is_finished:
        return ["Not confirmed: the patched program has not been built and run. Resume the run to finish."]
    if application.run.evidence == "predicted":
        return ["No GPU was used, so this is a forecast: measure before you ship."]
    test = ", and passed your test" if application.run.project.test else ""
    return [f"The patched program was built and run with your commands, and agreed with the original{test}."]


def _changes(application: Application) -> str:
    run = application.run
    kernels = sum(map(len, application.edited.values()))
    files = sum(text != run.given[name] for name, text in application.files.items())
    where = f"{kernels} of {counted(len(run.kernels), 'kernel')}, in {counted(files, 'file')}"
    return f"{where}: {changed_lines(application.diff)}"


def _line(application: Application, row: dict[str, Any]) -> KernelLine:
    evidence, headroom = application.run.evidence, row["predicted_headroom"]
    place = f"{row['file']}:{row['line']}" if row["file"] else "no source"
    has_after = bool(application.edited) and row["patched_share"] is not None
    titles = application.titles(row["target"]) if row["is_patched"] else []
    return KernelLine(
        row["kernel"],
        f"{place} · {row['launches']:,} {'launch' if row['launches'] == 1 else 'launches'}",
        (row["share"], row["patched_share"] or 0.0),
        f"{duration(row['ms'], evidence)} · {percent(row['share'])}",
        f"{duration(row['patched_ms'], evidence)} · {percent(row['patched_share'])}" if has_after else "",
        times(row["speedup"], evidence) if row["speedup"] else "",
        "" if headroom is None else "reached" if headroom < _NO_HEADROOM else times(headroom, "predicted"),
        "; ".join(titles) or row["reason"],
        row["is_patched"],
        row["target"],
    )
