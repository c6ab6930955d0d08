"""The prompts of all of an application's targets, under one numbering."""

from pathlib import Path

from optiml.core.application import TARGETS, read_application
from optiml.core.journal import has_begun, read_journal
from optiml.search import fold

_STEP = 10  # more than there are targets, so that a number's last digit says whose it is


def searches_in(run_dir: Path) -> dict[int, Path]:
    """The folders of those that have begun, by the last digit of their prompts' numbers."""
    folders = (run_dir / TARGETS / each.target for each in read_application(run_dir).kernels if each.target)
    return {digit: folder for digit, folder in enumerate(folders) if has_begun(folder)}


def number_of(request: int, digit: int | None) -> int:
    """With no digit, that of a run which is one search."""
    return request if digit is None else request * _STEP + digit


def waiting_prompts(run_dir: Path) -> dict[int, str]:
    searches = {digit: fold.replay(read_journal(folder)) for digit, folder in searches_in(run_dir).items()}
    return {number_of(id, digit): text for digit, each in searches.items() for id, text in each.waiting_prompts.items()}
