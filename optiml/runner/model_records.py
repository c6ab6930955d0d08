"""What each model has gained on each kind of prompt, kept from run to run in one append-only file.

It crosses from one project to another, so a model is known by a hash of its name.
"""

import contextlib
import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from optiml.core.files import PRIVATE, create
from optiml.core.home import data_dir
from optiml.search.router import Outcome

_RECENT = 2000  # calls that are recalled, since the model behind a name changes


def remember(outcomes: Iterable[Outcome]) -> None:
    lines = [msgspec.json.encode(replace(each, model=_hashed(each.model))) for each in outcomes]
    with contextlib.suppress(OSError), create(_path(), PRIVATE).open("ab") as file:
        file.write(b"".join(b"\n" + line for line in lines))  # the newline first, to end a torn line


def recall(models: Iterable[str]) -> list[Outcome]:
    names, found = {_hashed(model): model for model in models}, []
    with contextlib.suppress(OSError):
        for line in _path().read_bytes().splitlines()[-_RECENT:]:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                found.append(msgspec.json.decode(line, type=Outcome))
    return [replace(each, model=names[each.model]) for each in found if each.model in names and 0 <= each.reward <= 1]


def _hashed(model: str) -> str:
    return hashlib.sha256(model.encode(errors="replace")).hexdigest()[:16]


def _path() -> Path:
    return data_dir() / "models.jsonl"
