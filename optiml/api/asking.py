"""Handing a run's prompts out, and taking the replies in."""

import os
from collections.abc import Mapping
from pathlib import Path

from optiml.api.optimizing import load
from optiml.errors import InputError
from optiml.journal import Journal, read_journal
from optiml.result import Result
from optiml.search.state import Search


def ask(run_dir: str | os.PathLike[str]) -> dict[int, str]:
    """The prompts that a run with model="ask" is waiting on, by number. It needs no compiler and no GPU."""
    entries = read_journal(Path(run_dir).expanduser())
    return _open_prompts(Search.replay(entries)) if entries else {}


def tell(run_dir: str | os.PathLike[str], replies: Mapping[int, str], *, resume: bool = True) -> Result:
    """Store replies by their prompts' numbers, and go on with the search until it needs more.

    With `resume=False` they are only stored, which needs no compiler and no GPU.
    """
    record(Path(run_dir).expanduser(), replies)
    return load(run_dir).resume() if resume else load(run_dir)


def record(run_dir: Path, replies: Mapping[int, str]) -> None:
    """All of them, or none."""
    from optiml.runner.conversation import answer_from, subject_of

    load(run_dir)  # a mistyped folder is reported, not made
    with Journal(run_dir) as journal:
        search = Search.replay(journal.entries)
        told = {request.id: reply for request, reply, _ in search.replies}
        for id, text in checked_replies(replies, _open_prompts(search), told).items():
            request = search.pending[id]
            journal.append(search.seconds, answer_from(request, subject_of(search, request), text))


def checked_replies(replies: Mapping[int, str], prompts: Mapping[int, str], told: Mapping[int, str]) -> dict[int, str]:
    """Those that are new. Telling the same reply twice does no harm, so a command that failed later can be repeated."""
    if not isinstance(replies, Mapping):
        raise InputError(f"replies must be a dict of prompt numbers to text, not {type(replies).__name__}.")
    new = {}
    for key, text in replies.items():
        id = int(key) if str(key).isdigit() else -1
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"The reply to prompt {key} is empty, or is not text.")
        text = text.encode(errors="replace").decode()
        if id in prompts and text.split() == prompts[id].split():
            raise InputError(f"The reply to prompt {key} is the prompt itself. Give the model's answer.")
        if id in prompts:
            new[id] = text
        elif told.get(id) != text:
            state = "has another reply already" if id in told else "is not open"
            raise InputError(f"Prompt {key} {state}. The open prompts are: {', '.join(map(str, prompts)) or 'none'}.")
    return new


def _open_prompts(search: Search) -> dict[int, str]:
    return {request.id: request.prompt for request in search.open_prompts if search.is_asking}
