"""Handing a run's prompts out, and taking the replies in."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from optiml.api.application import ApplicationResult
from optiml.api.folder import Folder
from optiml.api.generate import from_drafts
from optiml.api.limits import checked_limits
from optiml.api.program import resume_stored, stored_search
from optiml.api.result import Result
from optiml.core.application import is_application
from optiml.core.errors import InputError
from optiml.core.events import Limits, Request
from optiml.core.journal import Journal, has_begun
from optiml.report.steering import Wishes, plan
from optiml.runner.application.prompts import is_due, number_of, searches_in, waiting_prompts
from optiml.runner.conversation import answer_from, subject_of
from optiml.runner.drafts.draft_store import DraftStore, read_drafts
from optiml.runner.stored import load_call
from optiml.search import fold
from optiml.search.state import Search


def ask(run_dir: str | os.PathLike[str]) -> dict[int, str]:
    """The prompts that a run with model="ask" is waiting on, by number. It needs no compiler and no GPU."""
    folder = Path(run_dir).expanduser()
    if is_application(folder):
        return waiting_prompts(folder)
    store = _drafting(folder)
    return store.open_prompts if store else stored_search(folder).waiting_prompts


def tell(
    run_dir: str | os.PathLike[str],
    replies: Mapping[int, str],
    *,
    resume: bool = True,
    candidates: int | None = None,
    gpu_runs: int | None = None,
    seconds: float | None = None,
) -> Result | None:
    """Store replies by their prompts' numbers, and go on with the search until it needs more.

    Limits come on top of what the run has used, as in `Result.resume`. Without any, those that it had still hold.
    With `resume=False` the replies are only stored, which needs no compiler and no GPU, and nothing is returned.
    """
    folder, more = Path(run_dir).expanduser(), budget_for(candidates, gpu_runs, seconds, resume=resume)
    if store := _drafting(folder):
        told = {id: draft.reply for id, draft in enumerate(store.drafts) if draft.reply is not None}
        for id, text in _new_replies(replies, store.open_prompts, told).items():
            store.drafts[id].reply = text
        store.save(folder)
    else:
        _record(folder, replies)
    return go_on(folder, more) if resume else None


def budget_for(candidates: int | None, gpu_runs: int | None, seconds: float | None, *, resume: bool) -> Wishes:
    """Checked before any reply is stored."""
    amounts = {"candidates": candidates, "gpu_runs": gpu_runs, "seconds": seconds}
    checked_limits(Limits(candidates, gpu_runs, seconds))
    more: dict[str, float | None] = {name: amount for name, amount in amounts.items() if amount is not None}
    if more and not resume:
        raise InputError(f"{next(iter(more))}= limits the search that follows, and with resume=False there is none.")
    return Wishes(more)


def go_on(run_dir: Path, more: Wishes) -> Result:
    """From the folder alone."""
    folder = Folder(run_dir)
    if is_application(run_dir):
        return ApplicationResult(folder)._take_replies(more)
    if store := _drafting(run_dir):
        limits = replace(store.limits, **more.more)  # type: ignore[arg-type]
        return from_drafts(folder, replace(store, limits=limits), load_call(folder.path))
    return resume_stored(folder, *plan(stored_search(run_dir), more))


def has_news(run_dir: Path) -> bool:
    """Whether going on would do more than wait for the same prompts again."""
    if store := _drafting(run_dir):
        return not store.open_prompts
    return not ask(run_dir) or any(map(is_due, _search_folders(run_dir).values()))


def _search_folders(run_dir: Path) -> Mapping[int | None, Path]:
    return dict(searches_in(run_dir).items()) if is_application(run_dir) else {None: run_dir}


def _drafting(run_dir: Path) -> DraftStore | None:
    """The drafts of a `generate` whose search has not begun."""
    return None if has_begun(run_dir) else read_drafts(run_dir)


def _record(run_dir: Path, replies: Mapping[int, str]) -> None:
    """All of them, or none."""
    offered, told, homes = ask(run_dir), dict[int, str](), dict[int, tuple[Journal, Search, Request]]()
    with contextlib.ExitStack() as stack:
        for digit, folder in _search_folders(run_dir).items():
            journal = stack.enter_context(Journal(folder))
            search = fold.replay(journal.entries)
            told |= {number_of(request.id, digit): reply for request, reply, _ in search.model.replies}
            homes |= {number_of(id, digit): (journal, search, request) for id, request in search.pending.items()}
        for number, text in _new_replies(replies, offered, told).items():
            journal, search, request = homes[number]
            journal.append(search.seconds, answer_from(request, subject_of(search, request), text))


def _new_replies(replies: Mapping[int, str], prompts: Mapping[int, str], told: Mapping[int, str]) -> dict[int, str]:
    """Telling the same reply twice does no harm, so a command that failed later can be repeated."""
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
