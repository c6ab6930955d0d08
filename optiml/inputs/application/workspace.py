"""Building and running an application with its own commands, away from the user's files."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from optiml.core.application import Project
from optiml.core.errors import InputError, UnsupportedError
from optiml.core.text import decoded, encoded
from optiml.inputs.application.mirror import Mirror, link_entries, with_folder_moved
from optiml.inputs.application.project import ARCH
from optiml.toolchain.native import run_tool
from optiml.workers.capture.commands import Command, run_command
from optiml.workers.capture.compiles import Compiled, read_compiles
from optiml.workers.capture.libraries import stand_in_library
from optiml.workers.capture.records import Observation, Plan
from optiml.workers.detect import Place
from optiml.workers.exclusive import sole_process
from optiml.workers.gpu_lock import gpu_lock

BUILD_SECONDS, RUN_SECONDS = 3600, 600
_LAST_LINES, _LAST_CHARACTERS = 25, 3000
_CRASHES = {signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV}
_CUDA_CALL = re.compile(r"(?m)^\s*U (cu(?:da|blas|rand|fft|sparse|solver|dnn)?[A-Z]\w*)")


class Workspace:
    """The build happens in one mirror of the folder. Each run gets a fresh mirror of that one."""

    def __init__(self, project: Project, place: Place, scratch: Path) -> None:
        self.project, self.place, self.scratch = project, place, scratch
        self.mirror = Mirror(scratch / "build")
        given = Path(project.folder)
        self.folder = self.mirror.link(given) if project.is_only_sources else self.mirror.copy(given)
        for folder in project.beside:
            link_entries(Path(folder), self.folder)
        for name, text in project.files.items():
            self.mirror.write(given / name, encoded(text))
        self._compiles = self.mirror.root / ".optiml-compiles"
        self._compiles.mkdir()
        self._numbers = itertools.count()
        self._written: dict[str, str] = {}
        self.build_seconds = 0.0
        self.patience_seconds: float = RUN_SECONDS  # with a command's first run

    def given(self, name: str) -> str | None:
        """The text of one of the user's files, by its path from the folder. None for any other."""
        path = Path(self.project.folder, name)
        if name in self.project.files or name.startswith("../") or not path.is_file():
            return self.project.files.get(name)
        return decoded(path.read_bytes())[0]

    def build(self, files: Mapping[str, str] = {}) -> Observation:
        """With these texts in place of the user's. Files that an earlier call replaced must be among them."""
        for name, text in files.items():
            if (self.folder / name).read_bytes() != encoded(text):
                self.mirror.write(Path(self.project.folder, name), encoded(text))
        self._written |= files
        command = f"export {ARCH}={self.place.card.arch.removesuffix('a')}; {self.project.build}"
        return run_command(self._command(command, self.mirror, self.folder, BUILD_SECONDS))

    def restore(self) -> None:
        """The original's build, if a patched one has taken its place."""
        if (given := {name: self.given(name) or "" for name in self._written}) != self._written:
            self.build(given)

    def build_original(self) -> list[Compiled]:
        start, built = time.monotonic(), self.build()
        self.build_seconds = time.monotonic() - start
        if built.status != 0:
            raise InputError(self._build_failure(built))
        if not (units := read_compiles(self._compiles)):
            raise InputError(
                f"`{self.project.build}` compiled no CUDA source with nvcc, so there is no kernel to change. Give the "
                f"command that compiles the kernels, and the folder that holds them.{last_words(built)}"
            )
        return units

    def new_folder(self) -> Path:
        folder = self.scratch / str(next(self._numbers))
        folder.mkdir()
        return folder

    def run(self, text: str, plan: Plan, seconds: float = RUN_SECONDS) -> Observation:
        return self._run(text, plan, seconds)

    def run_unwatched(self, text: str) -> Observation:
        return self._run(text, None, RUN_SECONDS)

    def _run(self, text: str, plan: Plan | None, seconds: float) -> Observation:
        mirror = Mirror(self.new_folder())
        try:
            return run_command(self._command(text, mirror, mirror.link(self.folder), seconds), plan, self._turn())
        finally:
            shutil.rmtree(mirror.root, ignore_errors=True)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with gpu_lock(self.place, alone=True), sole_process(self.place):
            yield

    def run_original(self, text: str, plan: Plan) -> Observation:
        """A program that launches kernels may end with any status, since many report a check of their own so."""
        seen, text = self.run(text, plan, self.patience_seconds), self.project.shown(text)
        lacking = "" if self.place.is_gpu else _lacking(seen)
        if seen.unsupported or (lacking and (seen.status != 0 or not seen.totals)):
            reason = seen.unsupported or f"it calls `{lacking}`, which the emulator lacks. Use a GPU"
            raise UnsupportedError(f"`{text}` cannot be run here: {reason.rstrip('.')}.{last_words(seen)}")
        if problem := failure(seen):
            raise InputError(f"The program itself fails: `{text}` {problem.rstrip('.')}.{last_words(seen)}")
        if not seen.totals:
            advice = "If it needs arguments or files, pass argv= and inputs=." if self.project.is_only_sources else ""
            raise InputError(
                f"`{text}` ended with status {seen.status} before it launched a kernel. {advice}".rstrip()
                + last_words(seen)
            )
        return replace(seen, skipped=seen.skipped or (lacking and f"it calls `{lacking}`, which the emulator lacks"))

    def _command(self, text: str, mirror: Mirror, folder: Path, seconds: float) -> Command:
        moved = with_folder_moved(os.fsencode(text), os.fsencode(self.project.folder), os.fsencode(folder))
        return Command(os.fsdecode(moved), mirror.root, folder, self._compiles, self.place, seconds)

    def _build_failure(self, built: Observation) -> str:
        words = last_words(built).replace(str(self.mirror.root), "")
        if not self.project.is_only_sources:
            problem = failure(built) or f"ended with status {built.status}"
            return f"The build fails: `{self.project.build[:200]}` {problem}.{words}"
        if missing := re.search(r"undefined reference to .([\w:]+)", built.output):
            return f"`{missing[1]}` is in none of the sources. Give its file too, or the folder with build= and run=."
        return f"The source does not compile. Fix it, or pass the flags that it needs.{words}"


@contextlib.contextmanager
def open_workspace(project: Project, place: Place) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="optiml-", ignore_cleanup_errors=True) as scratch:
        yield Workspace(project, place, Path(scratch).resolve())


def failure(seen: Observation) -> str:
    """How it went wrong, other than by an ordinary exit status."""
    if seen.fault:
        return f"meets a fault: {seen.fault}"
    if seen.status is None:
        return f"did not finish in {seen.seconds:.0f} s"
    number = -seen.status if seen.status < 0 else seen.status - 128  # as the shell reports a signal
    return f"crashed ({signal.Signals(number).name})" if number in _CRASHES else ""


def last_words(seen: Observation) -> str:
    lines = seen.output.strip().splitlines()[-_LAST_LINES:]
    return "\nIt printed:\n" + "\n".join(lines)[-_LAST_CHARACTERS:] if lines else ""


def _lacking(seen: Observation) -> str:
    """One of the CUDA functions that the program is linked to and the stand-in does not have; a library's first."""
    provided = set(run_tool(["nm", "-Dj", "--defined-only", str(stand_in_library())], Path("/")).split())
    listings = (run_tool(["nm", "-Du", str(each)], Path("/")) for each in seen.executables if each.is_file())
    needed = {name for listing in listings for name in _CUDA_CALL.findall(listing)} - provided
    return min(needed, key=lambda name: (name.startswith("cuda"), name), default="")
