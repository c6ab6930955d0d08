"""compute-sanitizer's memcheck and racecheck."""

import os
import re
import signal
import subprocess
from collections.abc import Sequence
from typing import Literal

from optiml.gpu.replay import replay_command
from optiml.gpu.worker import child_environment
from optiml.task.model import Subject
from optiml.task.workload import Workload
from optiml.toolchain.build import Build
from optiml.toolchain.find import cuda_tool

Tool = Literal["memcheck", "racecheck"]
SECONDS = 30
_FOUND = 86


class SanitizerUnavailable(Exception):
    """It gave no answer; the message says why."""


def sanitize(tool: Tool, subject: Subject, ordinal: int, built: Build, workloads: Sequence[Workload]) -> str:
    """The first thing that the tool found, or nothing."""
    program = cuda_tool("compute-sanitizer")
    if program is None:
        raise SanitizerUnavailable("compute-sanitizer is not installed")
    options = ["--tool", tool, "--error-exitcode", str(_FOUND), "--print-limit", "1", "--show-backtrace", "device"]
    options += ["--report-api-errors", "no"] if tool == "memcheck" else ["--kernel-name-exclude", "kns=each_kernel"]
    with (
        replay_command(ordinal, [(subject, built, workload) for workload in workloads]) as command,
        subprocess.Popen(
            [program, *options, *command],
            env=child_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        try:
            output = process.communicate(timeout=SECONDS)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise SanitizerUnavailable(f"{tool} did not finish in {SECONDS} s") from None
    return read_output(tool, output, process.returncode)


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
