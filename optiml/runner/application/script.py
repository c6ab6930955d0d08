"""An application that is a Python script. Nothing is built, and its Triton kernels are watched from inside it."""

import contextlib
import os
import shlex
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from optiml.core.application import Project
from optiml.core.errors import InputError
from optiml.core.signature import Lane
from optiml.inputs.application.comparison import Region
from optiml.inputs.application.mirror import Mirror
from optiml.inputs.application.workspace import RUN_SECONDS, Workspace, failure, last_words
from optiml.languages.triton import watch
from optiml.languages.triton.study import require_libraries
from optiml.languages.triton.watch.records import ORDERS, REPORT, Kernel, Orders, Watched
from optiml.runner.application.baseline import Baseline, totals_of
from optiml.workers.capture.commands import run_command
from optiml.workers.capture.records import Observation, Plan, Total
from optiml.workers.detect import Place
from optiml.workers.exclusive import sole_process
from optiml.workers.gpu_lock import gpu_lock

_STARTUP = Path(watch.__file__).with_name("startup")


class ScriptWorkspace(Workspace):
    """Every run has its mirror at one path, since what Triton has compiled and tuned is kept for the next."""

    def __init__(self, project: Project, place: Place, scratch: Path) -> None:
        super().__init__(project, place, scratch)
        self.watched: dict[Path, list[Watched]] = {}  # of each process, by the folder of the run
        self.known: dict[str, Kernel] = {}  # the original's
        self._mirror, self._cache = Mirror(self.new_folder()), scratch / "triton"
        self._cache.mkdir()

    def run(self, text: str, plan: Plan, seconds: float = RUN_SECONDS) -> Observation:
        """An autotuner's trials are no part of the work that is timed, so a run that had some is made again."""
        seen = self._once(text, plan, seconds)
        return self._once(text, plan, seconds) if any(each.has_tuned for each in self.watched[plan.folder]) else seen

    def run_original(self, text: str, plan: Plan) -> Observation:
        seen = self.run(text, plan)
        status = f"ends with status {seen.status}" if seen.status and not seen.skipped else ""
        if problem := failure(seen) or seen.unsupported or status:
            raise InputError(f"The program itself fails: `{text}` {problem.rstrip('.')}.{last_words(seen)}")
        if not any(each.kernels for each in self.watched[plan.folder]):
            advice = "For CUDA C++, also say how it is built: build='make' (--build)"
            raise InputError(f"`{text}` launched no Triton kernel. {advice}.{last_words(seen)}")
        return seen

    def _once(self, text: str, plan: Plan, seconds: float) -> Observation:
        root, place = self._mirror.root, self.place
        shutil.rmtree(root)
        folder, cache, out = self._mirror.link(self.folder), self._cache.rename(root / "triton"), root / "watched"
        out.mkdir()
        card = None if place.is_gpu else place.card
        orders = Orders(self.project.folder, str(self.folder), str(out), card, plan.emulated_seconds, bool(plan.nudged))
        variables = {ORDERS: msgspec.json.encode(orders).decode(), "TRITON_CACHE_DIR": str(cache)}
        variables |= {"PYTHONPATH": f"{_STARTUP}:{os.environ.get('PYTHONPATH', '')}", "TRITON_CACHE_AUTOTUNING": "1"}
        command = self._command(text, self._mirror, folder, seconds)
        exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        with gpu_lock(place, alone=True), sole_process(place):
            timing = Plan(plan.folder) if place.is_gpu else None
            seen = run_command(replace(command, text=f"export {exports}; {command.text}"), timing)
        cache.rename(self._cache)
        shutil.copytree(out, plan.folder, dirs_exist_ok=True)
        return self._completed(replace(seen, folder=plan.folder))

    def _completed(self, seen: Observation) -> Observation:
        """With what the processes report. A winner's new kernels count as one of those that they replace."""
        reports = sorted(seen.folder.glob(f"*/{REPORT}"))
        self.watched[seen.folder] = [msgspec.msgpack.decode(each.read_bytes(), type=Watched) for each in reports]
        for watched in self.watched[seen.folder]:
            seen.fault, seen.skipped = seen.fault or watched.fault, seen.skipped or watched.skipped
            seen.totals = totals_of([seen, Observation(seen.folder, totals=watched.totals)])
            for name, kernel in watched.kernels.items():
                owner = next((old for old, each in self.known.items() if each.entries & kernel.entries), name)
                if name not in self.known and name in seen.totals:
                    seen.totals[owner] = seen.totals.pop(name) + seen.totals.get(owner, Total())
            for returned in watched.returned.values():
                seen.finals.add(number := _number(returned.file))
                (seen.folder / returned.file).replace(seen.final(number))
        return seen


class ScriptBaseline(Baseline):
    workspace: ScriptWorkspace

    def __init__(self, workspace: ScriptWorkspace) -> None:
        self.workspace, self.commands = workspace, workspace.project.run
        self.labels, self.meanings, self._symbols = self.commands, {}, frozenset()
        self.runs = self.timed = [workspace.run_original(each, Plan(workspace.new_folder())) for each in self.commands]
        self.totals = dict(sorted(totals_of(self.timed).items(), key=lambda each: -each[1].ms))
        self.regions = [list(_regions(workspace.watched[run.folder])) for run in self.runs]
        self.watched = [(run.folder, each) for run in self.runs for each in workspace.watched[run.folder]]
        workspace.known = {name: kernel for _, each in self.watched for name, kernel in each.kernels.items()}


@contextlib.contextmanager
def open_script(project: Project, place: Place) -> Iterator[ScriptBaseline]:
    require_libraries()
    with tempfile.TemporaryDirectory(prefix="optiml-", ignore_cleanup_errors=True) as scratch:
        yield ScriptBaseline(ScriptWorkspace(project, place, Path(scratch).resolve()))


def _regions(processes: list[Watched]) -> Iterator[Region]:
    for name, each in (pair for watched in processes for pair in watched.returned.items()):
        lane = Lane(each.dtype)
        yield Region(name, _number(each.file), 0, each.nbytes, lane.itemsize, (lane,), may_be_written=True)


def _number(file: str) -> int:
    """The same in every run."""
    return zlib.crc32(file.encode())
