"""One source that is a whole program: it has a main(), or a launcher that takes host memory."""

from dataclasses import dataclass, replace
from pathlib import Path

from optiml.core.application import Project
from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.inputs.application import host_call
from optiml.inputs.application.project import DRIVER, built_by_nvcc
from optiml.inputs.infer_task import infer_task
from optiml.inputs.kernel.absent_headers import absent_headers, require_unneeded
from optiml.inputs.kernel.entry import launchers
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch import extension
from optiml.source import Function, Source, read, saved_text
from optiml.source.clang import parse, reach
from optiml.source.ctype import is_pointer
from optiml.source.host import trace_host
from optiml.source.joined_files import joined
from optiml.source.syntax import Name
from optiml.source.trees import names
from optiml.toolchain.flags import for_compiling
from optiml.workers.machine import open_machine

_ALLOCATORS = {"cudaMalloc", "cudaMallocManaged", "cudaMallocAsync", "cudaMallocPitch"}
_FOR_A_LAUNCHER = ("assume", "extents", "tests", "scratch", "reference", "compare", "grid", "block")


@dataclass(frozen=True)
class Whole:
    """How a source is run as a program."""

    entry: str  # "main", or a launcher that takes host memory
    launcher: str = ""  # one beside main() that may be optimized alone, if main() does not suit
    takes_host_memory: bool = False  # that launcher


def whole_program(problem: Problem, *, prefers_launcher: bool = False) -> Whole | None:
    """None for kernels with a launcher that takes device pointers.

    `prefers_launcher` is for comparing with other versions, which need not keep a main() that stands beside a launcher.
    """
    if extension.is_extension(problem):
        return None
    source, options = read(joined(Program(problem.files, problem.main, "", problem.options.flags))), problem.options
    has_main = options.entry in (None, "main") and any(each.name == "main" for each in launchers(source))
    if options.entry == "main" or options.argv or options.inputs:
        if not has_main:
            raise InputError("entry='main', argv= and inputs= are for a whole program, whose main() launches kernels.")
        return Whole("main")
    if (launcher := _launcher(problem, source)) is None:
        return Whole("main") if has_main else None
    on_host = _owns_its_buffers(launcher, source)
    is_described = prefers_launcher or bool(problem.args) or any(getattr(options, name) for name in _FOR_A_LAUNCHER)
    if has_main and not is_described:
        return Whole("main", launcher.name if launcher.parameters or not on_host else "", on_host)
    return Whole(launcher.name) if on_host else None


def as_project(problem: Problem, whole: Whole, device: str) -> tuple[Project, Problem]:
    """And the problem with what is left for the targets: for main(), `args` are other sizes to optimize for."""
    options, given = problem.options, problem.given
    if options.reference or options.grid or options.block or (options.tests and whole.entry == "main"):
        raise InputError(
            "reference=, tests=, grid= and block= describe one launcher that takes device pointers, and these kernels "
            "get their buffers from the program. Leave them out, or pass such a launcher as entry=."
        )
    _require_headers(problem, whole.entry)
    ordered = dict.fromkeys([problem.main, *problem.files])
    files = {name: saved_text.saved_like(given.get(name, ""), problem.files[name]) for name in ordered}

    def project(main: str, more: dict[str, str]) -> Project:
        folder, text = (problem.root or Path.cwd()).resolve(), "".join(files.values())
        return replace(built_by_nvcc(folder, [main], for_compiling(options.flags), text, options), files=files | more)

    if whole.entry == "main":
        return project(problem.main, {}), problem
    with open_machine(device, options.gpu, with_spare=False) as machine:
        task = infer_task(replace(problem, options=replace(options, scratch=(), compare={})), machine)
        driven = project(DRIVER, {DRIVER: host_call.driver_text(problem, task)})
        driven = host_call.with_calls(driven, task, problem.arrays_dir, machine)
    notes = (*task.assumptions, f"`{whole.entry}` takes host memory, so its copies are not timed.")
    return driven, replace(problem, args=None, options=replace(options, extents={}, tests=None), notes=notes)


def _require_headers(problem: Problem, entry: str) -> None:
    if absent_headers(problem.files):
        unit = parse(problem.files, problem.main, problem.options.flags)
        reached = reach(unit, [each for each in unit.declarations if each.name == entry])
        require_unneeded(Program(problem.files, problem.main, entry, problem.options.flags), unit, reached)


def _launcher(problem: Problem, source: Source) -> Function | None:
    """The entry point that the file has if main() is ignored."""
    try:
        function = source.function(problem.entry().program.entry.split("<")[0])
    except InputError:
        return None
    return function if function and function.kind == "host" else None


def _owns_its_buffers(function: Function, source: Source) -> bool:
    """Whether it allocates what its kernels work on, and so takes only host memory, if any."""
    if not any(_ALLOCATORS.intersection(each.calls) for each in source.reachable(function)):
        return False
    typer, sites = source.typer(function), trace_host(source, function).launches
    pointers = {each.name for each in function.parameters if is_pointer(typer.of(Name(each.name)))}
    passed = {name.partition("$")[0] for site in sites for name in names(tuple(site.arguments.values()))}
    return bool(sites) and not pointers & passed
