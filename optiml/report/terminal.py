"""Results, verdicts and progress on a terminal."""

import contextlib
import re
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.status import Status
from rich.table import Column, Table
from rich.text import Text

from optiml.core.records import Verdict
from optiml.report.application import Application
from optiml.report.application_summary import KernelLine, columns, kernel_lines, summarize_application
from optiml.report.number_format import counted, number, percent, spared
from optiml.report.outcome import Outcome
from optiml.report.summary import Summary, summarize
from optiml.search.budget import amounts_left
from optiml.search.state import Search, Watch
from optiml.source.saved_text import BEST, RUNNER_UP, winner_name

WATCH = ContextVar[Watch | None]("watch", default=None)  # follows the searches that this thread begins
PREPARING = "Studying the original"
_QUIET_SECONDS = 10.0  # between two lines of progress in a log
_PATIENCE_SECONDS = 0.5  # before the first
_MOST_KERNELS = 15  # of an application, beside those in its patch
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Finding:
    """One line of `optiml doctor`."""

    what: str
    found: str | None
    remedy: str = ""
    required: bool = False


def plain(text: object, style: str = "") -> Text:
    """Neither rich's markup nor a terminal's escape codes have any effect in it."""
    return Text(_CONTROL.sub("\ufffd", str(text)), style)


def show_result(console: Console, result: Outcome) -> None:
    _show_summary(console, summarize(result, result._search))
    _show_list(console, "Assumptions", result.assumptions)
    console.print()
    if result.savings.skipped:
        console.print(plain(spared(result.savings)))
    if result.run_dir:
        console.print(plain(f"The source is in {_place(result, result.run_dir, BEST)}"))
        if result.runner_up:
            console.print(plain(f"The runner-up is in {_place(result, result.run_dir, RUNNER_UP)}"))
        _offer_report(console, result.run_dir)


def _show_summary(console: Console, summary: Summary) -> None:
    """Without what it says of the assumptions, which follow in full."""
    headline = f"{summary.subject}: {summary.headline}, {summary.evidence}"
    console.print(plain(headline, "bold green" if summary.has_gain else "bold"))
    for question, lines in summary.answers.items():
        for at, line in enumerate(lines if question != "Assumed" else ()):
            console.print(Text.assemble((f"  {'' if at else question:17}", "dim"), plain(line)))


def show_application(console: Console, application: Application, run_dir: Path | None) -> None:
    _show_summary(console, summarize_application(application))
    everyone = kernel_lines(application)
    kernels = [each for rank, each in enumerate(everyone) if rank < _MOST_KERNELS or each.is_patched]
    console.print()
    console.print(_kernel_table(kernels, columns(application)), soft_wrap=False)
    if len(kernels) < len(everyone):
        console.print(f"The report has {counted(len(everyone) - len(kernels), 'lighter kernel')} too.")
    _show_list(console, "Edits", application.edits)
    left_alone = defaultdict(list)
    for each in (each for each in kernels if not each.is_patched):
        left_alone[each.outcome].append(each.name)
    _show_list(console, "Left alone", [f"{', '.join(names)}: {why}" for why, names in left_alone.items()])
    _show_list(console, "Assumptions", application.assumptions)
    console.print()
    if run_dir and application.edited:
        console.print(plain(f"The patch is in {run_dir / f'{BEST}.diff'}. Apply it in your folder with git apply."))
    if run_dir:
        _offer_report(console, run_dir)
    if run_dir and len(application.edited) > 1:
        console.print("Add --without KERNEL for the patch without that kernel's edit.")


def _kernel_table(kernels: Sequence[KernelLine], headings: Mapping[str, str]) -> Table:
    """Of the times it has only the shares, which leaves room for names in 80 columns."""
    table = Table(Column("Kernel, and its share of GPU time", overflow="fold"), box=None)
    for label, evidence in headings.items():
        table.add_column(f"{label}\n{evidence}", justify="right", no_wrap=True)
    for each in kernels:
        before, after = map(percent, each.shares)
        table.add_row(*map(plain, (each.name, before, each.after and after, each.speedup, each.headroom)))
    return table


def _offer_report(console: Console, run_dir: Path) -> None:
    console.print(plain(f"To see every candidate: optiml report {shlex.quote(str(run_dir))}"))


def _place(result: Outcome, run_dir: Path, stem: str) -> str:
    alone = run_dir / winner_name(result._search.started.program.main, stem)
    return str(alone) if alone.is_file() else f"{run_dir / stem}/ (several files), and as a patch in {stem}.diff"


def show_verdict(console: Console, verdict: Verdict) -> None:
    if verdict.status == "passed":
        console.print(plain(f"passed {verdict.tests} tests", "bold green"))
    else:
        console.print(plain(f"{verdict.status}: ", "bold red") + plain(verdict.reason))
    _show_list(console, "Caveats", [f"{name}: {how}" for name, how in verdict.losses.items()])
    _show_list(console, "Assumptions", verdict.notes)


def show_findings(console: Console, findings: Sequence[Finding]) -> None:
    for each in findings:
        mark = plain("found    ", "green") if each.found else plain("missing  ", "red" if each.required else "yellow")
        console.print(mark + plain(f"{each.what:19}{each.found or each.remedy}"))


@contextlib.contextmanager
def working(console: Console, activity: str) -> Iterator[Status]:
    """A spinner on a terminal. A log gets one line, unless an error comes first."""
    line = threading.Timer(_PATIENCE_SECONDS, console.print, [plain(activity)])
    if not console.is_terminal:
        line.start()
    try:
        with console.status(plain(activity)) as status:
            yield status
    finally:
        line.cancel()


@contextlib.contextmanager
def live_progress(console: Console) -> Iterator[None]:
    """Of the searches within: one line that rewrites itself on a terminal, and a line now and then anywhere else."""
    last = -_QUIET_SECONDS

    def show(search: Search, now: float) -> None:
        nonlocal last
        line = plain(progress_line(search, now))
        status.update(line)
        if not console.is_terminal and time.monotonic() - last >= _QUIET_SECONDS:
            console.print(line)
            last = time.monotonic()

    with working(console, PREPARING) as status:
        outer = WATCH.set(show)
        try:
            yield
        finally:
            WATCH.reset(outer)


def progress_line(search: Search, now: float) -> str:
    left = ", ".join(f"{number(max(0, amount))} {unit}" for unit, amount in amounts_left(search, now).items())
    stage = "confirming the best" if search.stop_reason else f"left: {left}"
    best = f"{search.speedup(search.best) or 1:.2f}x {search.started.evidence}"
    return f"{len(search.nodes) - 1} candidates; best so far {best}; {stage}"


def _show_list(console: Console, title: str, items: Sequence[str]) -> None:
    if items:
        console.print(plain(f"\n{title}", "bold"))
    for item in items:
        console.print(plain(f"  - {item}"))
