"""A launcher that takes host memory, as a small application. Its arguments are inferred as any launcher's are."""

import ctypes
import hashlib
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

from optiml.core.application import Project
from optiml.core.files import whole_file
from optiml.core.signature import Signature
from optiml.core.task import Task
from optiml.core.workload import Workload
from optiml.device.arrays import Arrays
from optiml.device.buffers import Arguments
from optiml.device.values import write_contents
from optiml.inputs.application.project import PROGRAM
from optiml.inputs.problem import Problem
from optiml.toolchain.build import ENTRY_HEADER, build
from optiml.verify.examiner import prober
from optiml.verify.sizes import granted, wishes
from optiml.workers.capture.records import EMULATED_SECONDS
from optiml.workers.machine import Machine

_ADDRESS = 0x1000_0000_0000  # far from where Linux puts anything
_ALIGNMENT = 4096


def driver_text(problem: Problem, task: Task) -> str:
    names = f"#define OPTIML_ENTRY {task.subject.program.entry}\n#define OPTIML_ADDRESS {_ADDRESS:#x}\n"
    calling = ENTRY_HEADER.read_text().replace("#include OPTIML_SOURCE", f'#include "{problem.main}"')
    return f"{names}#define main optiml_own_main\n{calling}\n{Path(__file__).with_name('call_main.cuh').read_text()}"


def with_calls(project: Project, task: Task, folder: Path, machine: Machine) -> Project:
    """A command for each workload and each test. The CPU gets a small test too, if the workload is too large for it."""
    subject, tests = task.subject, list(task.tests)
    if not machine.workers.place.is_gpu and not tests:
        probe = prober(machine.workers.cpu, subject, build(subject.program, subject.card.arch, subject.epilogue))
        if probe(task.workloads[0], "trace").emulated_seconds > EMULATED_SECONDS / 2:
            tests = [size.workload for wish in wishes(task, on_gpu=False)[:1] if (size := granted(task, wish, probe))]
    signature = tuple(each for each in subject.signature if each.kind != "global")

    def command(workload: Workload) -> str:
        identity = re.sub(r"path='[^']*/", "", repr(workload))
        path = folder / f"call-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        machine.workers.cpu.run(_write_call, signature, workload, path)
        return f"./{PROGRAM} {shlex.quote(str(path))} # {subject.program.entry}({workload.label})"

    return replace(project, run=tuple(map(command, task.workloads)), checks=tuple(map(command, tests)))


def _write_call(signature: Signature, workload: Workload, path: Path) -> None:
    """Runs in a worker."""
    sizes = [each.element.size if each.kind == "scalar" else 8 for each in signature]
    lengths = [8 * len(sizes), *sizes, *(each.nbytes + each.skew for each in workload.allocations)]
    _, *starts, total = np.cumsum([0, *(length // _ALIGNMENT + 1 for length in lengths)]) * _ALIGNMENT
    image, offsets = np.zeros(total, np.uint8), {}
    for allocation, start in zip(workload.allocations, starts[len(sizes) :], strict=True):
        offsets[allocation.name] = int(start) + allocation.skew
        write_contents(Arrays(None), image.ctypes.data + offsets[allocation.name], allocation)
    arguments = Arguments(signature, workload, {name: _ADDRESS + offset for name, offset in offsets.items()}, 0)
    for at, size in enumerate(sizes):
        ctypes.memmove(image.ctypes.data + int(starts[at]), arguments.pointers[at] or 0, size)
        image.view(np.uint64)[at] = _ADDRESS + starts[at]
    with whole_file(path) as file:
        file.write(image.data)
