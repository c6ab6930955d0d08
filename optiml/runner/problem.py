"""What the user gave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from optiml import rewrites
from optiml.errors import InputError
from optiml.records import Dim3, Program, Verdict
from optiml.task.entry import Entry, find_entry
from optiml.task.options import Args, Options, read_options
from optiml.task.reading import SourceInput, read_files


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

    @property
    def given(self) -> dict[str, str]:
        return self.form.given if self.form else self.files

    @property
    def workloads(self) -> list[Args]:
        return list(self.args) if isinstance(self.args, list | tuple) and self.args else [self.args or {}]  # type: ignore[list-item]

    def entry(self) -> Entry:
        first = self.workloads[0]
        scalars = first if isinstance(first, Mapping) and len(self.workloads) == 1 else {}
        return find_entry(self.files, self.main, self.options, scalars, _infer_launch)


def read_problem(
    source: SourceInput, args: Args | Sequence[Args] | None, task: Mapping[str, Any], seed: int, arrays_dir: Path
) -> Problem:
    if not hasattr(seed, "__index__") or seed < 0:
        raise InputError(f"seed={seed!r} must be a whole number, zero or more.")
    return Problem(*read_files(source), args, read_options(task), int(seed), arrays_dir)


def _infer_launch(text: str, kernel: str, block: Dim3 | None) -> tuple[tuple[str, ...], tuple[int, ...], str]:
    try:
        return rewrites.infer_launch(text, kernel, block)
    except rewrites.Declined as reason:
        raise InputError(
            f"The launch of `{kernel}` cannot be inferred: {str(reason).rstrip('.')}. "
            "Pass grid= and block=; the grid may be a formula, such as '(n + 255) / 256'."
        ) from None
