"""Running a whole program in a scratch folder, and reading what capture.cpp saw."""

import contextlib
import enum
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from optiml.core.records import Program
from optiml.core.signature import Signature
from optiml.core.workload import Workload
from optiml.device.calls import wrapping
from optiml.emulator import runtime_library
from optiml.inputs.application.scratch import Inputs
from optiml.toolchain.build import Build, build, link, source_name
from optiml.toolchain.find import toolchain
from optiml.toolchain.libraries import library_options
from optiml.workers import program_host
from optiml.workers.detect import Place
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.worker import child_environment

SECONDS = 300
_CAPTURE = Path(__file__).with_name("capture.cpp")
_HOOKS = Path(__file__).with_name("hooks.cuh")
_UNIT = "optiml_marked.cu"
_MOST_OUTPUT = 1 << 20  # characters that are read back


class Mode(enum.IntEnum):
    RECORD = 0  # saves each region's first call, and times each launch
    RERUN = 1  # times each region
    NUDGED = 2  # moves the regions' floating-point inputs by a last bit


@dataclass(frozen=True)
class Start:
    """How the program is started."""

    inputs: Inputs = field(default_factory=Inputs)
    call: tuple[Signature, Workload] | None = None  # of the entry point, if that is not main()


@dataclass(frozen=True)
class Captured:
    """A number, a pointer or a device variable, at a region's first call."""

    type: str
    digits: str | None = None  # a number's bytes
    is_plain: bool = False
    is_const: bool = False
    is_null: bool = False
    file: str = ""
    allocation: int = -1
    offset: int = 0
    element_bytes: int = 1


@dataclass(frozen=True)
class Total:
    region: int  # -1 for launches outside of every region
    kernel: str  # "" for the region as a whole
    count: int
    ms: float


@dataclass
class Recording:
    folder: Path
    status: int = 0
    values: dict[int, list[Captured]] = field(default_factory=lambda: defaultdict(list))
    totals: list[Total] = field(default_factory=list)
    finals: dict[int, str] = field(default_factory=dict)  # the type of a pointer to each allocation that was saved
    said: dict[str, str] = field(default_factory=dict)  # the first text of each other kind of line

    @property
    def output(self) -> str:
        with (self.folder / "output").open(errors="replace") as file:
            return file.read(_MOST_OUTPUT)

    @property
    def is_complete(self) -> bool:
        """False if the emulator left launches out."""
        return "skipped" not in self.said

    @property
    def failure(self) -> str:
        """How it went wrong, other than by its exit status."""
        if problem := self.said.get("fault") or self.said.get("error") or self.said.get("late"):
            return problem
        if self.status < 0:
            return f"it crashed ({signal.Signals(-self.status).name})"
        return "" if "finished" in self.said else "it ended without returning or calling exit()"

    @property
    def region_ms(self) -> float:
        return sum(each.ms for each in self.totals if not each.kernel)

    def calls(self, region: int) -> int:
        return sum(each.count for each in self.totals if each.region == region and not each.kernel)

    def kernel_ms(self, region: int) -> float:
        return sum(each.ms for each in self.totals if each.region == region and each.kernel)


def build_marked(program: Program, arch: str) -> Build:
    """Raises BuildError."""
    unit = f'{_HOOKS.read_text()}\n#include "{program.main}"\n'
    entry = "optiml_nothing" if program.entry == "main" else program.entry
    return build(replace(program, files={**program.files, _UNIT: unit}, main=_UNIT, entry=entry), arch)


def record(built: Build, start: Start, place: Place, mode: Mode, folder: Path) -> Recording:
    wrapped = wrapping(_CAPTURE, _CAPTURE.with_name("exports.map"))
    libraries = library_options(built) if place.is_gpu else ()
    openmp = ["-fopenmp"] * any(name.startswith(("omp_", "GOMP_")) for name in built.symbols)
    library = link(built, toolchain().cudart if place.is_gpu else runtime_library(), *wrapped, *libraries, *openmp)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="optiml-") as temporary:
        scratch, job_file = Path(temporary) / "run", Path(temporary) / "job"
        argv, stdin = start.inputs.lay_out(scratch)
        job = program_host.Job(library, built, folder, mode, None if place.is_gpu else place.card, argv, start.call)
        job_file.write_bytes(pickle.dumps(job))
        with gpu_lock(place, alone=mode != Mode.NUDGED):
            status = _run(job_file, scratch, stdin, _environment(place, libraries), folder)
    with (folder / program_host.LOG).open("a") as log:
        late = {"kind": "late", "text": f"it did not finish in {SECONDS} s"}
        log.write(json.dumps(late if status is None else {"kind": "status", "text": str(status)}) + "\n")
    return read_recording(folder)


def read_recording(folder: Path) -> Recording:
    recording = Recording(folder)
    for line in (folder / program_host.LOG).read_text(errors="replace").splitlines():
        fields = json.loads(line)
        match fields["kind"]:
            case "value":
                recording.values[fields["region"]].append(msgspec.convert(fields, Captured))
            case "total":
                recording.totals.append(msgspec.convert(fields | {"kernel": source_name(fields["kernel"])}, Total))
            case "final":
                recording.finals[fields["allocation"]] = fields["type"]
            case kind:
                recording.said.setdefault(kind, fields.get("text", ""))
    recording.status = int(recording.said.get("status", 0))
    return recording


def last_words(recording: Recording) -> str:
    lines = [line.strip() for line in recording.output.splitlines() if line.strip()][-3:]
    return " It printed: " + re.sub(r"\s+", " ", " / ".join(lines))[-400:] if lines else ""


def _environment(place: Place, libraries: tuple[str, ...]) -> dict[str, str]:
    environment = child_environment()
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, environment["PYTHONPATH"].split(os.pathsep)))
    if place.ordinal is not None:
        visible = environment.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[place.ordinal] if visible else str(place.ordinal)
        if not libraries:  # so that loading a kernel is not timed with its first launch; a library has thousands
            environment["CUDA_MODULE_LOADING"] = "EAGER"
    return environment


def _run(job: Path, scratch: Path, stdin: Path | None, environment: dict[str, str], folder: Path) -> int | None:
    """The exit status, or None if time ran out."""
    with (
        (folder / "output").open("wb") as output,
        (stdin or Path(os.devnull)).open("rb") as source,
        subprocess.Popen(
            [sys.executable, "-P", "-m", program_host.__name__, str(job)],
            cwd=scratch,
            env=environment,
            stdin=source,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process,
    ):
        try:
            return process.wait(SECONDS)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
