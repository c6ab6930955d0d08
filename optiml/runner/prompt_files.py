"""Prompts and replies as files in a run's folder: prompts/12.md is answered by replies/12.md."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from optiml.core.errors import InputError
from optiml.source import saved_text

PROMPTS, REPLIES = "prompts", "replies"


def write_prompts(run_dir: Path, prompts: Mapping[int, str]) -> list[Path]:
    """The folder then holds these and no others. Answered prompts stay in the journal."""
    paths = {run_dir / PROMPTS / f"{id}.md": text for id, text in prompts.items()}
    for name in (PROMPTS, REPLIES):
        (run_dir / name).mkdir(exist_ok=True)
    for old in (run_dir / PROMPTS).glob("*.md"):
        if old.stem.isdigit() and old not in paths:
            old.unlink()
    for path, text in paths.items():
        path.write_text(text, encoding="utf-8")
    return list(paths)


def clear_replies(run_dir: Path) -> None:
    """Move them aside, since they are the user's files."""
    for path in list((run_dir / REPLIES).glob("[0-9]*")):
        path.rename(path.with_name(f"draft-{path.name}"))


def how_to_answer(run_dir: Path) -> str:
    return (
        f"Prompts wait in {run_dir / PROMPTS}. Save each reply under the same name in {run_dir / REPLIES}, "
        f"then run: optiml tell {shlex.quote(str(run_dir))}"
    )


def waiting_replies(run_dir: Path, ids: Iterable[int]) -> dict[int, str]:
    """The replies in the run's own folder to these prompts. An empty file is one that is still to be filled."""
    wanted = {str(id) for id in ids}
    found = read_replies(path for path in sorted((run_dir / REPLIES).glob("*")) if path.name.split(".")[0] in wanted)
    return {id: text for id, text in found.items() if text.strip()}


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
    """As any editor may have saved it."""
    try:
        return saved_text.decoded(path.read_bytes())[0].removeprefix(saved_text.MARK)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
