"""What the run of an application holds, beside the journal of each target's search. A new field needs a default."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from optiml.core.events import Evidence
from optiml.core.files import read_record, write_whole
from optiml.core.records import Speedup

FORMAT = 1
FILE = "application.json"
DATABASE = "compile_commands.json"
TARGETS = "targets"  # the folder that holds each target's own run


@dataclass(frozen=True)
class Project:
    """A folder, and the shell commands that start in it."""

    folder: str
    build: str
    run: tuple[str, ...]
    test: str = ""
    kernels: tuple[str, ...] = ()  # patterns for the names of those to optimize; all if there is none
    is_only_sources: bool = False  # the user gave no folder, and the commands are OptiML's own
    files: dict[str, str] = field(default_factory=dict)  # texts that stand in for the folder's files of these names
    checks: tuple[str, ...] = ()  # further commands, which are compared but not timed
    beside: tuple[str, ...] = field(default=(), compare=False)  # folders whose entries a run finds in its own

    def shown(self, command: str) -> str:
        """A command of OptiML's own making may end in a comment that says what it does."""
        return command.rpartition(" # ")[2] if self.is_only_sources else command


@dataclass(frozen=True)
class Change:
    """Text that takes the place of a span of a given file. Those of different targets are the same, or lie apart."""

    file: str
    start: int
    end: int
    text: str
    order: int = 0  # among insertions at one place
    gives_way: bool = False  # to another insertion of the same order at its place


@dataclass(frozen=True)
class Loop:
    """One on the host, with the changes that make its launches from a graph."""

    file: str
    line: int
    span: tuple[int, int]
    changes: tuple[Change, ...]

    def holds(self, change: Change) -> bool:
        return change.file == self.file and self.span[0] <= change.start < self.span[1]


@dataclass(frozen=True)
class KernelReport:
    """One compiled kernel, over all the `run` commands. Libraries' kernels and memsets are among them."""

    name: str  # with its template arguments
    launches: int
    ms: float
    patched_ms: float | None = None  # in the patched program, with the kernels that took its place
    file: str = ""  # empty for a library's
    line: int = 0
    reason: str = ""  # why it was left alone; empty if it is in the patch
    target: str = ""  # the name of its search's folder under TARGETS, if it was searched
    changes: tuple[Change, ...] = ()  # the patch for it alone, if it is in the patch


@dataclass(frozen=True)
class ApplicationRun:
    project: Project
    evidence: Evidence
    card: str
    kernels: tuple[KernelReport, ...] = ()  # the heaviest first
    given: dict[str, str] = field(default_factory=dict)  # the files that a patch changes, by path from the folder
    gpu_times: tuple[Speedup, ...] = ()  # for each `run` command: the time in kernels and memsets
    wall_times: tuple[Speedup, ...] = ()  # likewise, from its start to its end; only on a GPU
    notes: tuple[str, ...] = ()
    stop_reason: str = "unfinished"
    seconds: float = 0.0
    tried: str = ""  # a digest of the winners that the confirmation was given
    originals: dict[str, str] = field(default_factory=dict)  # the user's own texts, where `given` holds mended ones
    loops: tuple[Loop, ...] = ()  # those in the patch
    runner_up: tuple[Loop, ...] = ()  # others, which save wall time as graphs but make the GPU's time longer
    format: int = FORMAT

    @property
    def targets(self) -> dict[str, float]:
        """The original milliseconds of each one's kernels, by its name."""
        names = dict.fromkeys(each.target for each in self.kernels if each.target)
        return {name: sum(each.ms for each in self.kernels if each.target == name) for name in names}


def is_application(run_dir: Path) -> bool:
    return (run_dir / FILE).is_file()


def read_application(run_dir: Path) -> ApplicationRun:
    return read_record(run_dir / FILE, ApplicationRun, FORMAT, "Use a new folder.")


def write_application(run: ApplicationRun, run_dir: Path) -> None:
    write_whole(run_dir / FILE, msgspec.json.encode(run))


def patched(given: dict[str, str], changes: list[Change]) -> dict[str, str]:
    """The files with the changes of any set of kernels."""
    files, firm = dict(given), {(each.file, each.start, each.order) for each in changes if not each.gives_way}
    kept = {each for each in changes if not (each.gives_way and (each.file, each.start, each.order) in firm)}
    for change in sorted(kept, key=lambda each: (each.start, each.end, each.order, each.text), reverse=True):
        text = files[change.file]
        files[change.file] = text[: change.start] + change.text + text[change.end :]
    return files
