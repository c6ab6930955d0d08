"""compute-sanitizer's memcheck and racecheck."""

import contextlib
import functools
import os
import pickle
import re
import signal
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from optiml.core.task import Subject
from optiml.core.workload import Workload
from optiml.toolchain.build import Build
from optiml.toolchain.find import cuda_tool
from optiml.toolchain.toolkit import output_of
from optiml.workers.detect import Place
from optiml.workers.exclusive import sole_process
from optiml.workers.replay import waiting_command
from optiml.workers.worker import child_environment

Tool = Literal["memcheck", "racecheck"]
TOOLS: tuple[Tool, ...] = ("memcheck", "racecheck")
SECONDS = 30
_FOUND = 86


class SanitizerUnavailable(Exception):
    """It gave no answer; the message says why."""


class Sanitizer:
    """On one GPU. Most of a run goes to opening the device, so the first of each tool can be started ahead."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._waiting: dict[Tool, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()
        self._closed = False

    def start_ahead(self) -> None:
        with self._lock, contextlib.suppress(SanitizerUnavailable):
            if not (self._closed or self._place.is_exclusive):
                self._waiting |= {tool: self._start(tool) for tool in TOOLS if tool not in self._waiting}

    def find(self, tool: Tool, subject: Subject, built: Build, workloads: Sequence[Workload]) -> str:
        """The first thing that the tool found, or nothing."""
        with self._lock:
            process = self._waiting.pop(tool, None)
        if process is not None and process.poll() is not None:  # whatever ended it may have passed
            _end(process)
            process = None
        with sole_process(self._place), process or self._start(tool) as process:
            try:
                replays = pickle.dumps([(subject, built, workload) for workload in workloads])
                output = process.communicate(replays, timeout=SECONDS)[0]
            except subprocess.TimeoutExpired:
                _end(process)
                raise SanitizerUnavailable(f"{tool} did not finish in {SECONDS} s") from None
        return read_output(tool, output.decode(errors="replace"), process.returncode)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._waiting:
                _end(self._waiting.popitem()[1])

    def _start(self, tool: Tool) -> subprocess.Popen[bytes]:
        program = cuda_tool("compute-sanitizer")
        if program is None:
            raise SanitizerUnavailable("compute-sanitizer is not installed")
        options = ["--tool", tool, "--error-exitcode", str(_FOUND), "--print-limit", "1", "--show-backtrace", "device"]
        options += (
            ["--report-api-errors", "no"] if tool == "memcheck" else [exclusion_option(program), "kns=each_kernel"]
        )
        return subprocess.Popen(
            [program, *options, *waiting_command(self._place.ordinal or 0)],
            env=child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


@functools.cache
def exclusion_option(program: Path) -> str:
    """CUDA 12.2 and earlier have another name for it."""
    usual = "--kernel-name-exclude"
    return usual if usual in output_of(program, "--help") else "--kernel-regex-exclude"


def _end(process: subprocess.Popen[bytes]) -> None:
    with process, contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def read_output(tool: Tool, output: str, status: int) -> str:
    lines = [line.removeprefix("=========").strip() for line in output.splitlines() if line.startswith("=========")]
    lines = [line for line in lines if line and line != "COMPUTE-SANITIZER"]
    summary = re.search(r"SUMMARY: .*", output)
    refusal = re.search(r"Device not supported|Failed to initialize.*|Unable to find injection.*", output)
    if summary is None or refusal:
        raise SanitizerUnavailable(f"{tool} did not run: {refusal[0] if refusal else output.strip()[-200:]}")
    # Racecheck's warnings leave the exit status at 0, and are races all the same.
    if status == _FOUND or re.search(r"[1-9]\d* (error|warning|hazard)", summary[0]):
        return f"{tool}: " + re.sub(r"\+0x[0-9a-f]+", "", " ".join(lines[:3]))
    if status:
        raise SanitizerUnavailable(f"the program ended with status {status} under {tool}")
    return ""
