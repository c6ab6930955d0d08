"""Runs to show: a recorded one, and made-up ones with the outcomes that are hard to come by."""

import functools
import time
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import optiml
from optiml.api.progress import watched
from optiml.core import events
from optiml.core.application import TARGETS, ApplicationRun, Change, KernelReport, Project, write_application
from optiml.core.events import Limits
from optiml.core.journal import Journal
from optiml.core.records import Edit, Program, Speedup, Usage
from optiml.core.text import decoded
from optiml.runner.loop import drive, stopwatch
from optiml.search import fold
from optiml.source.saved_text import plain
from tests.search.landscape import Landscape, explore

EXAMPLES = Path(__file__).parents[2] / "examples"
RECORDED = Path(__file__).with_name("rms_norm_run")  # one source, measured on an H200
APPLICATION_SOURCE = "// Gr\u00f6\u00dfe\r\nstep = 1;\r\nblur = 1;\r\n".encode("cp1252")
AWKWARD = '=1+1 </script><img src=x onerror="window.ran=1"> ``` | *a* $x$ [a](b) ]]> \x1b[31m & <!-- é'


class Programs(Landscape):
    """Its programs have a line for each edit, so that they have diffs."""

    def answer(self, search, request):
        answer = super().answer(search, request)
        if isinstance(answer, events.Proposed):
            program = answer.edit.program
            text = "".join(f"{name}\n" for name in program.source.split())
            return replace(answer, edit=replace(answer.edit, program=program.with_source(text)))
        return answer


class Slow(Programs):
    """Slow enough to be watched."""

    def job(self, search, request):
        answer = self.answer(search, request)
        return lambda: time.sleep(0.02) or answer


class InHeader(Programs):
    """Saved on Windows. Each edit changes the main file and its header, and neither is right without the other."""

    saved: ClassVar = {"k.cu": b"", "k.cuh": "// Gr\u00f6\u00dfe\r\nint tile = 1;\r\n".encode("cp1252")}

    def started(self):
        given = {name: decoded(data)[0] for name, data in self.saved.items()}
        program = Program({name: plain(text) for name, text in given.items()}, "k.cu", "run")
        return replace(super().started(), program=program, given=given)

    def answer(self, search, request):
        answer = super().answer(search, request)
        if isinstance(answer, events.Proposed):
            program = answer.edit.program
            files = program.files | {"k.cuh": program.files["k.cuh"].replace("= 1", "= 2")}
            return replace(answer, edit=replace(answer.edit, program=replace(program, files=files)))
        return answer


class Bounded(Programs):
    """Each program is three times its roofline."""

    def answer(self, search, request):
        answer = super().answer(search, request)
        if request.kind == "trace":
            return replace(answer, diagnosis=replace(answer.diagnosis, floor_ms=answer.forecasts[0].milliseconds / 3))
        return answer


class NoGain(Programs):
    def milliseconds(self, program):
        return 100.0 + len(program.source)


class AllFail(Programs):
    def answer(self, search, request):
        if request.kind == "build" and request.node:
            return events.Built(request.id, f'k.cu(3): error: identifier "tile{request.node % 2}" is undefined\n  ^')
        return super().answer(search, request)


class Awkward(Programs):
    """A model whose every word would be markup or a formula somewhere. Its first program does not build."""

    def answer(self, search, request):
        if request.kind == "propose":
            program = search.root.edit.program.with_source(f"// {AWKWARD}\n{self.good[0]} {request.id}\n")
            return events.Proposed(request.id, Edit(program, AWKWARD, AWKWARD), reply=AWKWARD, usage=Usage(9, 9))
        if request.kind == "build" and request.node == 1:
            return events.Built(request.id, AWKWARD)
        return super().answer(search, request)


def made_up(landscape, **limits):
    return optiml.Result(explore(landscape, **limits)[0], None)


def awkward():
    return made_up(Awkward(0), candidates=4, model="m", rewrites=False)


def recorded():
    return optiml.load(RECORDED)


def application(folder, evidence="measured"):
    """Two edits in one Windows file, one of them for two instances; a dropped edit; and a library's kernel."""
    text = decoded(APPLICATION_SOURCE)[0]
    step, blur = ((Change("src/k.cu", at := text.index(name), at + 8, f"{name} = 2"),) for name in ("step", "blur"))
    kernels = (
        KernelReport("step<float>", 2000, 40.0, 4.0, "src/k.cu", 2, target="step", changes=step),
        KernelReport("step<double>", 1, 20.0, 5.0, "src/k.cu", 2, target="step", changes=step),
        KernelReport("blur", 10, 20.0, 1.0, "src/k.cu", 3, target="blur", changes=blur),
        KernelReport("scan", 10, 10.0, 10.0, "src/scan.cu", 9, "With its edit, your test failed.", "scan"),
        KernelReport(AWKWARD, 10, 10.0, 5.0, reason="It is a library's."),
    )
    for seed, name in enumerate(("step", "blur", "scan")):
        leg(folder / TARGETS / name, Bounded(seed, evidence), Limits(candidates=12), watch=lambda search, now: None)
    project, times = Project("/home/solver", "make", ("./solver 9",)), (Speedup("./solver 9", 100, 25, 4, 3.9, 4.1),)
    run = ApplicationRun(project, evidence, "H100", kernels, {"src/k.cu": text}, times, stop_reason="candidates")
    write_application(run, folder)
    return optiml.load(folder)


def leg(folder, landscape, limits, steering=(), watch=None):
    """What `optimize` and `resume` do, with the real loop and journal and a made-up landscape for a machine."""
    if watch is None:
        return watched(lambda watch: leg(folder, landscape, limits, steering, watch))

    with Journal(Path(folder)) as journal:
        start = [] if journal.entries else [landscape.started()]
        opening = [(0.0, event) for event in (*start, limits, *steering)]
        search = fold.replay([*journal.entries, *opening])
        for at, event in opening:
            journal.append(at, event)
        drive(search, journal, landscape, {"cpu": 1, "gpu": 1, "model": 1}, stopwatch(0.0), watch)
    return optiml.Result(search, Path(folder), functools.partial(leg, folder, landscape))
