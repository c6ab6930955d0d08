"""Telling a whole program from kernels with a launcher."""

from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.inputs.kernel.entry import launchers, reachable
from optiml.inputs.problem import Problem
from optiml.source import Function, Source, read
from optiml.source.ctype import is_pointer
from optiml.source.host import trace_host
from optiml.source.joined_files import joined
from optiml.source.syntax import Name
from optiml.source.trees import names

_ALLOCATORS = {"cudaMalloc", "cudaMallocManaged", "cudaMallocAsync", "cudaMallocPitch"}


def source_of(problem: Problem) -> Source:
    return read(joined(Program(problem.files, problem.main, "", problem.options.flags)))


def has_main(source: Source) -> bool:
    """With launches in its reach."""
    return any(each.name == "main" for each in launchers(source))


def plain_entry(problem: Problem, source: Source) -> tuple[Program, Function] | None:
    """The entry point that the file has if main() is ignored."""
    try:
        program = problem.entry().program
    except InputError:
        return None
    function = source.function(program.entry.split("<")[0])
    return (program, function) if function and function.kind == "host" else None


def owns_its_buffers(function: Function, source: Source) -> bool:
    """Whether it allocates what its kernels work on, and so takes only host memory, if any."""
    if not any(_ALLOCATORS.intersection(each.calls) for each in reachable(source, function)):
        return False
    typer, sites = source.typer(function), trace_host(source, function).launches
    pointers = {each.name for each in function.parameters if is_pointer(typer.of(Name(each.name)))}
    passed = {name.partition("$")[0] for site in sites for name in names(tuple(site.arguments.values()))}
    return bool(sites) and not pointers & passed
