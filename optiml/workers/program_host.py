"""The process in which a whole program runs. It is a library here, so that the emulator can serve it too."""

import contextlib
import ctypes
import json
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from optiml.core.errors import UnsupportedError
from optiml.core.records import Card
from optiml.core.signature import Signature
from optiml.core.workload import Workload
from optiml.device.arrays import Arrays
from optiml.device.buffers import Arguments, Stage
from optiml.toolchain.build import Build
from optiml.workers.parent_watch import end_with_parent

LOG = "log.jsonl"


@dataclass(frozen=True)
class Job:
    library: Path
    built: Build
    folder: Path  # for the log and the buffers
    mode: int  # of inputs/application/capture.cpp
    emulated: Card | None
    argv: tuple[str, ...]
    call: tuple[Signature, Workload] | None  # of a function, in place of main()


def _run(job: Job) -> NoReturn:
    def log(kind: str, text: str = "") -> None:
        with (job.folder / LOG).open("a") as file:
            file.write(json.dumps({"kind": kind, "text": text}) + "\n")

    with contextlib.ExitStack() as stack:
        try:
            if job.emulated is None:
                library = ctypes.CDLL(str(job.library))
            else:
                from optiml.workers.emulated_program import serving

                library = stack.enter_context(serving(job.library, job.built, job.emulated, log))
        except (OSError, UnsupportedError) as error:
            log("unsupported", str(error).removeprefix(f"{job.library}: "))
            os._exit(1)
        library.optiml_configure(os.fsencode(job.folder), job.mode)
        status = _call_main(library, job.argv) if job.call is None else _call_function(library, *job.call)
        library.optiml_finish()
        ctypes.CDLL(None).exit(status)  # which flushes the program's files, and runs its destructors
    raise AssertionError


def _call_main(library: ctypes.CDLL, argv: tuple[str, ...]) -> int:
    words = (ctypes.c_char_p * (len(argv) + 1))(*map(os.fsencode, argv))
    return int(library.main(len(argv), words, ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ")))


def _call_function(library: ctypes.CDLL, signature: Signature, workload: Workload) -> int:
    stage = Stage(Arrays(None), workload)
    for buffer in stage.buffers.values():
        buffer.filled()
    arguments = Arguments(signature, workload, stage.addresses, 0)
    library.optiml_call(arguments.pointers)
    return 0


if __name__ == "__main__":
    end_with_parent()
    _run(pickle.loads(Path(sys.argv[1]).read_bytes()))
