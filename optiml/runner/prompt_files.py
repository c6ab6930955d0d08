"""Prompts and replies as files in a run's folder: prompts/12.md is answered by replies/12.md."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from optiml.core.errors import InputError
from optiml.core.files import backup_path
from optiml.core.run_files import remove_run_file, write_run_file
from optiml.core.text import decoded
from optiml.source import saved_text

PROMPTS, REPLIES = "prompts", "replies"


def write_prompts(run_dir: Path, prompts: Mapping[int, str]) -> list[Path]:
    """The folder then holds these and no others. Answered prompts stay in the journal."""
    paths = {run_dir / PROMPTS / f"{id}.md": text for id, text in prompts.items()}
    for old in (run_dir / PROMPTS).glob("*.md"):
        if old.stem.isdigit() and old not in paths:
            remove_run_file(run_dir, old)
    for path, text in paths.items():
        write_run_file(run_dir, path, text.encode())
        (run_dir / REPLIES).mkdir(exist_ok=True)
    return list(paths)


def clear_replies(run_dir: Path, ids: Iterable[int]) -> None:
    """Move those to these prompts aside, since they are the user's files."""
    for path in _reply_files(run_dir, ids):
        path.rename(backup_path(path))


def how_to_answer(run_dir: Path) -> str:
    return (
        f"Prompts wait in {run_dir / PROMPTS}. Save each reply under the same name in {run_dir / REPLIES}, "
        f"then run: optiml tell {shlex.quote(str(run_dir))}"
    )


def waiting_replies(run_dir: Path, ids: Iterable[int]) -> dict[int, str]:
    """The replies in the run's own folder to these prompts. An empty file is one that is still to be filled."""
    found = read_replies(_reply_files(run_dir, ids))
    return {id: text for id, text in found.items() if text.strip()}


def _reply_files(run_dir: Path, ids: Iterable[int]) -> list[Path]:
    wanted = {str(id) for id in ids}
    return [path for path in sorted((run_dir / REPLIES).glob("*")) if path.name.split(".")[0] in wanted]


def read_replies(paths: Iterable[Path]) -> dict[int, str]:
    replies: dict[int, str] = {}
    for path in paths:
        if path.name.endswith("~") or path.suffix == ".bak":
            continue
        number = re.search(r"\d+", path.name)
        if number is None:
            raise InputError(f"{path} does not say which prompt it answers. Name it for the prompt, as in 12.md.")
        if int(number[0]) in replies:
            raise InputError(f"Two files answer prompt {number[0]}; one is {path}. Keep one of them.")
        replies[int(number[0])] = read_text(path)
    return replies


def read_text(path: Path) -> str:
    try:
        return decoded(path.read_bytes())[0].removeprefix(saved_text.MARK)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
