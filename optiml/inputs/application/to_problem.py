"""From a whole program to a problem with one entry point and real arguments."""

import hashlib
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace

from optiml.core.errors import InputError, OptimlError, UnsupportedError
from optiml.core.formulas import names_in
from optiml.core.options import Args
from optiml.core.records import Program
from optiml.core.task import Origin
from optiml.inputs.application import rank
from optiml.inputs.application.agreement import Buffers
from optiml.inputs.application.cut import Cut
from optiml.inputs.application.detect import has_main, owns_its_buffers, plain_entry, source_of
from optiml.inputs.application.form import Baseline, WholeProgram
from optiml.inputs.application.mark import Whole, read_whole
from optiml.inputs.application.record import Mode, Recording, Start, build_marked, last_words, read_recording, record
from optiml.inputs.application.scratch import find_inputs
from optiml.inputs.application.sites import Driver, Site, obstacle, sites_in
from optiml.inputs.infer_task import infer_task
from optiml.inputs.kernel.handles import require_runnable
from optiml.inputs.kernel.variables import device_variables
from optiml.inputs.problem import Problem
from optiml.source.kernel.fresh_names import claim
from optiml.toolchain.build import Build, build
from optiml.toolchain.native import BuildError
from optiml.verify.examiner import prober
from optiml.verify.sizes import granted, wishes
from optiml.workers.emulated_program import EMULATED_SECONDS
from optiml.workers.machine import Machine

_TOY_MS, _TOY_BYTES = 0.025, 8 << 20  # a call this short is mostly the latency of its launch
_FOR_A_LAUNCHER = ("assume", "extents", "tests", "scratch", "reference", "compare", "grid", "block")


def reduce_whole(problem: Problem, machine: Machine, *, prefers_launcher: bool = False) -> Problem:
    """The problem itself, unless it is a whole program or its entry point takes host memory."""
    source, options = source_of(problem), problem.options
    is_asked = options.entry == "main" or bool(options.argv or options.inputs)
    if is_asked and not (has_main(source) and options.entry in (None, "main")):
        raise InputError("entry='main', argv= and inputs= are for a whole program, whose main() launches kernels.")
    plain = None if is_asked else plain_entry(problem, source)
    on_host = plain is not None and owns_its_buffers(plain[1], source)
    is_described = prefers_launcher or bool(problem.args) or any(getattr(options, name) for name in _FOR_A_LAUNCHER)
    if plain is None:
        return _from_main(problem, machine) if is_asked or (has_main(source) and options.entry is None) else problem
    if has_main(source) and options.entry is None and not is_described:
        has_choice = not on_host or bool(plain[1].parameters)
        problem = (
            _main_or_launcher(problem, plain[1].name, on_host, machine) if has_choice else _from_main(problem, machine)
        )
    return _from_function(problem, plain[0], machine) if on_host and problem.form is None else problem


def _main_or_launcher(problem: Problem, launcher: str, on_host: bool, machine: Machine) -> Problem:
    """A main() that only tries a launcher out, or cannot be run, is passed over if the launcher can stand alone."""

    def alone(cause: str) -> Problem | None:
        try:
            infer_task(problem, machine)
        except OptimlError:
            return None
        note = f"`{launcher}` is optimized apart from main(), {cause}. Pass entry='main' to use main() all the same."
        return replace(problem, origin=Origin(notes=(note,)))

    try:
        reduced = _from_main(problem, machine)
    except OptimlError as error:
        if other := alone(f"which could not be used ({str(error).splitlines()[0].rstrip('.')})"):
            return other
        raise
    assert isinstance(reduced.form, WholeProgram)
    if reduced.origin.is_toy:
        return alone("whose size is a toy") or reduced
    is_complete = reduced.form.baselines[0].recording.is_complete
    return reduced if is_complete or on_host else alone("which is too large to emulate") or reduced


def _from_main(problem: Problem, machine: Machine) -> Problem:
    options = problem.options
    whole = read_whole(Program(problem.files, problem.main, "main", options.flags))
    inputs = find_inputs(whole.source, problem.main, options.argv, options.inputs, problem.folder)
    return _reduced(problem, machine, whole, [Start(inputs)], [], problem.workloads if problem.args else [])


def _from_function(problem: Problem, program: Program, machine: Machine) -> Problem:
    """Its arguments are inferred as a launcher's are, and then it runs on them as a program would."""
    task = infer_task(replace(problem, options=replace(problem.options, scratch=(), compare={})), machine)
    subject, whole = task.subject, read_whole(program)
    signature = tuple(each for each in subject.signature if each.kind != "global")
    small = list(task.tests)
    if not machine.workers.place.is_gpu and not small:
        probe = prober(machine.workers.cpu, subject, build(subject.program, subject.card.arch, subject.epilogue))
        if probe(task.workloads[0], "trace").emulated_seconds > EMULATED_SECONDS / 2:  # too large to confirm on
            small = [size.workload for wish in wishes(task, on_gpu=False)[:1] if (size := granted(task, wish, probe))]
    timed, untimed = ([Start(call=(signature, each)) for each in some] for some in (task.workloads, small))
    options = replace(problem.options, extents={}, tests=None)
    notes = (*problem.origin.notes, f"`{program.entry}` takes host memory, so its copies are not timed.")
    problem = replace(
        problem,
        options=options,
        origin=Origin(notes=(*notes, *(each for each in task.assumptions if each not in (*notes, *problem.notes)))),
    )
    return _reduced(problem, machine, whole, timed, untimed, [])


def _reduced(
    problem: Problem,
    machine: Machine,
    whole: Whole,
    timed: Sequence[Start],
    untimed: Sequence[Start],
    changes: Sequence[Args],
) -> Problem:
    options, place = problem.options, machine.workers.place
    if options.reference or options.tests or options.grid or options.block:
        raise InputError(
            "reference=, tests=, grid= and block= describe one launcher that takes device pointers, and these kernels "
            "get their buffers from the program. Leave them out, or pass such a launcher as entry=."
        )
    built = _built(whole, machine)
    baselines = [
        Baseline(start, _recorded(built, start, problem, machine), start in timed and not changes)
        for start in (*timed, *untimed)
    ]
    first = baselines[0].recording
    chosen, reasons = _chosen(whole, first)
    taken = {*whole.source.macros.definitions, *whole.source.aliases, *device_variables(whole.source)}
    taken |= {each.name for each in whole.source.functions} | {each.name for each in whole.launchers}
    entry, struct, repeats = (claim(name, taken) for name in ("run_launchers", "Repeats", "repeats"))
    drivers = [_driver(whole, each.recording, chosen, set(taken)) for each in baselines[: len(timed)]]
    driver, text = drivers[0], drivers[0].text(entry, struct, repeats)
    if any(each.text(entry, struct, repeats) != text for each in drivers):
        raise InputError("The workloads lead to different launches. Optimize for each in a call of its own.")
    weights = {repeats: driver.repeats} if max(driver.repeats) > 1 else {}
    own = [each.args | {name: (1,) * len(counts) for name, counts in weights.items()} for each in drivers]
    cut = Cut(whole, tuple(chosen), entry, text)
    notes = (*problem.origin.notes, *_notes(first, reasons, chosen, place.is_gpu))
    is_toy = all(site.ms / site.calls < _TOY_MS and site.nbytes(first.folder) < _TOY_BYTES for site in chosen)
    ignored = {*options.scratch, *options.compare}
    buffers = Buffers(whole.source, _names(whole, first), options.precision, ignored)
    assume = tuple(each for each in options.assume if timed[0].call is None or names_in(each) <= set(driver.args))
    return replace(
        problem,
        files=cut.program.files,
        args=[_changed(own[0], each, driver) for each in changes] or own,
        options=replace(options, entry=entry, assume=assume, tests=tuple(own) if changes else None),
        form=WholeProgram(cut, built, tuple(baselines), buffers, place),
        origin=Origin(notes, cut.frozen, tuple(driver.groups), weights, is_toy and not changes),
    )


def _built(whole: Whole, machine: Machine) -> Build:
    arch = machine.workers.place.card.arch
    try:
        built = build_marked(whole.marked, arch)
    except BuildError as marked_error:
        try:
            build_marked(whole.program, arch)
        except BuildError as error:
            raise InputError(
                f"The source does not compile. Fix it, or pass the flags that it needs.\n{error}"
            ) from None
        raise UnsupportedError(
            "The program's launches cannot be captured. Move them to a function that takes device pointers, "
            f"and pass it as entry=.\n{marked_error}"
        ) from None
    if "cudaStreamBeginCapture" in built.symbols:
        raise UnsupportedError("The program records CUDA graphs, so its launches cannot be captured. Pass entry=.")
    require_runnable(built, on_gpu=machine.workers.place.is_gpu)
    return built


def _recorded(built: Build, start: Start, problem: Problem, machine: Machine) -> Recording:
    """It is kept with the run, since times and some buffers differ between two runs, and a search must resume."""
    place = machine.workers.place
    call = re.sub(r"path='[^']*/", "", repr(start.call))
    key = repr((built.identity, start.inputs.state, call, place.is_gpu, place.card.name))
    folder = problem.arrays_dir / f"recording-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            _require_success(record(built, start, place, Mode.RECORD, draft))
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return read_recording(folder)


def _require_success(recording: Recording) -> None:
    if problem := recording.said.get("unsupported"):
        raise UnsupportedError(f"The program cannot be run here: {problem.rstrip('.')}.")
    advice = "If it needs arguments or files, pass argv= and inputs=."
    if "fault" in recording.said:
        raise InputError(f"The program itself fails: {recording.failure}")
    if recording.failure:
        raise InputError(f"The program itself fails: {recording.failure}.{last_words(recording)} {advice}")
    if not rank.ranked(recording):
        raise InputError(
            f"The program ended with status {recording.status} before it launched a kernel.{last_words(recording)} "
            + advice
        )


def _chosen(whole: Whole, recording: Recording) -> tuple[list[Site], dict[str, str]]:
    """The sites to optimize, and why some kernels have none."""
    usable, reasons = [], dict(whole.declined)
    for site in sites_in(whole, recording):
        if reason := obstacle(site, whole.source, recording.folder):
            reasons |= dict.fromkeys(site.launcher.region.kernels, reason)
        else:
            usable.append(site)
    if not usable:
        raise UnsupportedError(
            f"No launch of the program can be optimized. {' '.join(rank.left_alone(recording, reasons, []))} "
            "A function that takes device pointers and launches the kernels can be passed as entry=."
        )
    return rank.chosen_sites(usable, recording), reasons


def _driver(whole: Whole, recording: Recording, chosen: Sequence[Site], taken: set[str]) -> Driver:
    driver, numbers = Driver(whole.source, recording.folder, taken), {site.number for site in chosen}
    for site in (site for site in sites_in(whole, recording) if site.number in numbers):
        driver.add(site)
    return driver


def _changed(own: dict[str, object], changes: Args, driver: Driver) -> Args:
    """At other sizes the captured buffers do not fit, and new ones are inferred."""
    if not isinstance(changes, Mapping):
        return changes
    resizes = any(isinstance(own.get(name), bytes) and not isinstance(value, float) for name, value in changes.items())
    buffers = {name for name, type in driver.parameters.items() if type.endswith("*") and own[name] is not None}
    return {name: value for name, value in own.items() if not (resizes and name in buffers)} | dict(changes)


def _names(whole: Whole, recording: Recording) -> dict[int, str]:
    """Of the allocations, by the first pointer to each."""
    return {
        captured.allocation: value.argument + member
        for site in reversed(sites_in(whole, recording))
        for (value, member), captured in zip(site.launcher.leaves, site.captured, strict=True)
    }


def _notes(recording: Recording, reasons: dict[str, str], chosen: Sequence[Site], is_gpu: bool) -> list[str]:
    notes = [rank.summary(recording, "measured" if is_gpu else "predicted")]
    notes += rank.left_alone(recording, reasons, chosen)
    if not recording.is_complete:
        notes.append(
            f"The program is too large to emulate, so from `{recording.said['skipped']}` on its launches were forecast "
            "but not run. Later buffers lack their results, and the program may have taken another path."
        )
    elif recording.status:
        notes.append(f"The original program exits with status {recording.status}.{last_words(recording)}")
    return notes
