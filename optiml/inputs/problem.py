"""What the user gave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol

from optiml.core.errors import InputError
from optiml.core.options import Args, Options, read_options
from optiml.core.records import Program, Verdict
from optiml.core.task import Origin
from optiml.inputs.kernel.absent_headers import without_absent_headers
from optiml.inputs.kernel.entry import Entry, chosen, find_entry
from optiml.inputs.kernel.other_kinds import is_triton, refuse_other_kinds
from optiml.inputs.kernel.repairs import without_removed_calls
from optiml.inputs.kernel.sources import SourceInput, Sources, is_for_pytorch, read_sources
from optiml.source import Function
from optiml.source.joined_files import joined


class Form(Protocol):
    """The way back, from a program with one entry point to the files that it was made from."""

    @property
    def given(self) -> dict[str, str]:
        """The user's files. The main one has the same name as the program's."""

    def patch_back(self, program: Program) -> dict[str, str]:
        """The user's files with this program's edits."""

    def confirm(self, files: dict[str, str]) -> Verdict:
        """Whether the patched files still do what the given ones did."""


@dataclass(frozen=True)
class Problem:
    """But for `args`, `options` and `form`, its fields are plain data, so that a run can store it."""

    files: dict[str, str]
    main: str
    args: Args | Sequence[Args] | None
    options: Options
    seed: int
    arrays_dir: Path
    form: Form | None = None  # set when `files` were made from the user's, by `forms.reduce`
    root: Path | None = None  # where the names of the user's files start; None for text
    saved: dict[str, str] = field(default_factory=dict)  # the files that stand there otherwise: with CRLF, or unmended
    encodings: dict[str, str] = field(default_factory=dict)  # of those that are not UTF-8
    notes: tuple[str, ...] = ()  # what was done to the input, for the result's assumptions
    origin: Origin = field(default_factory=Origin)  # set with `form`
    is_whole: bool = False  # what the entry does not reach is kept, unless it is in the way
    is_target: bool = False  # of an application, to which all files but the main one belong
    keeps_values: bool = False  # for a target whose original has failed on values that were made up
    repeats: dict[str, tuple[int, int]] = field(default_factory=dict)  # an array of so many bytes stands for so many
    setting: str = ""  # for a model: a target's share of its application, and the launches around it

    @property
    def given(self) -> dict[str, str]:
        """The user's files, to the letter."""
        return (self.form.given if self.form else self.files) | self.saved

    @property
    def language(self) -> Literal["cuda", "triton"]:
        return "triton" if is_triton(self.files[self.main], self.main) else "cuda"

    @property
    def paths(self) -> list[Path]:
        """Of the user's files; none for text."""
        return [self.root / name for name in self.given] if self.root else []

    @property
    def folder(self) -> Path | None:
        """That of the main file."""
        return self.root and (self.root / self.main).parent

    @property
    def workloads(self) -> list[Args]:
        return list(self.args) if isinstance(self.args, list | tuple) and self.args else [self.args or {}]  # type: ignore[list-item]

    def chosen(self) -> Function:
        """The entry point as it is written: a launcher, or a bare kernel."""
        return chosen(Program(self.files, self.main, "", self.options.flags), self.options.entry)

    def entry(self) -> Entry:
        first = self.workloads[0]
        scalars = first if isinstance(first, Mapping) and len(self.workloads) == 1 else {}
        given = Program(self.files, self.main, "", self.options.flags)
        found = find_entry(given, joined(given), self.options, scalars)
        return replace(found, notes=(*self.notes, *found.notes))


def read_problem(
    source: SourceInput, args: Args | Sequence[Args] | None, task: Mapping[str, Any], seed: int, arrays_dir: Path
) -> Problem:
    seed, options = checked_seed(seed), read_options(task)
    sources = read_sources(source, options.flags)
    refuse_other_kinds(sources.files[sources.main], str(source) if sources.root else "The source")
    files, notes = _mended(sources)
    saved = {name: text for name, text in sources.files.items() if text != files[name]} | sources.saved
    if sources.root is not None and "/" in sources.main:
        notes += (f"The names of the files, and the diff, start in {sources.root}.",)
    options = replace(options, flags=sources.flags)
    return Problem(
        files, sources.main, args, options, seed, arrays_dir, None, sources.root, saved, sources.encodings, notes
    )


def checked_seed(seed: int) -> int:
    if not hasattr(seed, "__index__") or seed < 0:
        raise InputError(f"seed={seed!r} must be a whole number, zero or more.")
    return int(seed)


def read_candidate(source: SourceInput, task: Mapping[str, Any]) -> tuple[dict[str, str], str]:
    """The files of another version of a source, read in the same way, and its main file's name."""
    sources = read_sources(source, read_options(task).flags)
    return _mended(sources)[0], sources.main


def _mended(sources: Sources) -> tuple[dict[str, str], tuple[str, ...]]:
    files, notes = without_removed_calls(sources.files)
    if is_for_pytorch(files, sources.main):
        return files, notes
    files, more = without_absent_headers(files, sources.main, sources.flags)
    return files, (*notes, *more)
