"""The prompts of all of an application's targets, under one numbering.

Each target writes as many as the run may have open, and the application offers those that promise to save most.
"""

from collections.abc import Iterator
from pathlib import Path

from optiml.core.application import TARGETS, read_application
from optiml.core.events import Finished, Proposed
from optiml.core.journal import has_begun, read_journal
from optiml.search import fold
from optiml.search.state import Search

_STEP = 10  # more than there are targets, so that a number's last digit says whose it is
_LEAST_HEADROOM = 0.1  # the share of its time that a program at its roofline may yet lose to a better algorithm
_FADING = 2.0  # after n good replies for a kernel, the next is taken to gain 1 / (1 + n * this) of what the first did
_FAILED_REPLY = 0.25  # counts as so much of a good one


def searches_in(run_dir: Path) -> dict[int, Path]:
    """The folders of those that have begun, by the last digit of their prompts' numbers."""
    folders = (run_dir / TARGETS / name for name in read_application(run_dir).targets)
    return {digit: folder for digit, folder in enumerate(folders) if has_begun(folder)}


def number_of(request: int, digit: int | None) -> int:
    """With no digit, that of a run which is one search."""
    return request if digit is None else request * _STEP + digit


def is_due(folder: Path) -> bool:
    """This search has been told a reply since its last leg, or that leg was cut short."""
    entries = read_journal(folder)
    return not isinstance(entries[-1][1], Finished) or fold.replay(entries).stop_reason == "interrupted"


def waiting_prompts(run_dir: Path) -> dict[int, str]:
    """The choice is made on the state before any reply was told, so that telling one leaves the others on offer."""
    original_ms = list(read_application(run_dir).targets.values())
    ranked, told, count = list[tuple[float, int, str]](), set[int](), 0
    for digit, folder in searches_in(run_dir).items():
        entries = read_journal(folder)
        while isinstance(last := entries[-1][1], Proposed) and last.reply is not None:
            told.add(number_of(last.id, digit))
            entries.pop()
        search = fold.replay(entries)
        count = max(count, search.limits.prompts)
        ranked += [(-ms, number_of(id, digit), text) for ms, id, text in savings(search, original_ms[digit])]
    return {number: text for _, number, text in sorted(ranked)[:count] if number not in told}


def savings(search: Search, original_ms: float) -> Iterator[tuple[float, int, str]]:
    """Each waiting prompt, with a guess of the application's milliseconds that its reply would save."""
    best, ms = search.best, search.milliseconds(search.best)
    floor_ms = (best.diagnosis and best.diagnosis.floor_ms) or 0.0
    headroom = max(_LEAST_HEADROOM, 1 - floor_ms / ms) if ms else 1.0
    at_stake = headroom * original_ms / (search.speedup(best) or 1)
    replies = sum(1.0 if node.status == "valid" else _FAILED_REPLY for _, _, node in search.model.replies)
    for earlier, (id, text) in enumerate(search.waiting_prompts.items()):
        yield at_stake / (1 + _FADING * (replies + earlier)), id, text
