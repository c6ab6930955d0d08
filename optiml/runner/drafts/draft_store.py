"""The drafts of one run, in drafts.json: each prompt, and its reply as soon as it comes."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from optiml.core.events import ASK, Limits
from optiml.core.files import read_record
from optiml.core.records import Usage
from optiml.core.run_files import DRAFTS, write_run_file

FORMAT = 1


@dataclass(frozen=True)
class Commission:
    description: str
    signature: str
    models: tuple[str, ...]
    drafts: int


@dataclass
class Draft:
    model: str
    prompt: str
    repairs: int | None = None  # the draft that it mends
    reply: str | None = None
    error: str = ""  # why no reply came
    usage: Usage = field(default_factory=Usage)

    @property
    def is_open(self) -> bool:
        return self.reply is None and not self.error


@dataclass
class DraftStore:
    """A draft's number is its place in the list."""

    commission: Commission
    limits: Limits
    drafts: list[Draft] = field(default_factory=list)
    format: int = FORMAT

    @property
    def open_prompts(self) -> dict[int, str]:
        return {id: each.prompt for id, each in enumerate(self.drafts) if each.is_open and each.model == ASK}

    @property
    def usage(self) -> Usage:
        return total([each.usage for each in self.drafts])

    def lineage(self, id: int) -> list[int]:
        """A draft, the one that it mends, and so on."""
        earlier = self.drafts[id].repairs
        return [id] if earlier is None else [id, *self.lineage(earlier)]

    def save(self, run_dir: Path) -> None:
        write_run_file(run_dir, run_dir / DRAFTS, msgspec.json.encode(self))


def total(used: list[Usage]) -> Usage:
    tokens = sum(each.input_tokens for each in used), sum(each.output_tokens for each in used)
    return Usage(*tokens, sum(each.dollars or 0.0 for each in used))


def read_drafts(run_dir: Path) -> DraftStore | None:
    path = run_dir / DRAFTS
    return read_record(path, DraftStore, FORMAT, "Use another run_dir.") if path.is_file() else None
