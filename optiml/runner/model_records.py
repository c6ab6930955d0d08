"""What each model has gained on each kind of prompt, kept from run to run in one append-only file.

It crosses from one project to another, so a model is known by a hash of its name.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from optiml.core.home import append_records, read_records
from optiml.search.router import Outcome

_FILE = "models.jsonl"
_RECENT = 2000  # calls that are recalled, since the model behind a name changes


def remember(outcomes: Iterable[Outcome]) -> None:
    append_records(_FILE, (replace(each, model=_hashed(each.model)) for each in outcomes))


def recall(models: Iterable[str]) -> list[Outcome]:
    names, found = {_hashed(model): model for model in models}, list(read_records(_FILE, Outcome))[-_RECENT:]
    return [replace(each, model=names[each.model]) for each in found if each.model in names and 0 <= each.reward <= 1]


def _hashed(model: str) -> str:
    return hashlib.sha256(model.encode(errors="replace")).hexdigest()[:16]
