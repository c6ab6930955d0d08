"""Finding the entry point, and writing one for a bare kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from optiml.core.errors import InputError
from optiml.core.options import Options, listed, require_known
from optiml.core.records import Program
from optiml.inputs.kernel.compile_errors import require_compiling
from optiml.inputs.kernel.launcher import added_parameters, launch_of, launcher_text, parameter_names
from optiml.source import Function, Source, read
from optiml.source.joined_files import joined
from optiml.toolchain.cards import card_named

_LAUNCH_CALLS = {"cudaLaunchKernel", "cudaLaunchKernelEx", "cudaLaunchKernelExC", "cudaLaunchCooperativeKernel"}


@dataclass(frozen=True)
class Entry:
    program: Program
    parameters: tuple[str, ...]
    notes: tuple[str, ...] = ()
    fixed_launch: bool = False  # the grid does not follow the sizes
    guess: str = ""  # owns up to a launch that OptiML chose, ahead of a fault that the launch may have caused


def find_entry(given: Program, whole: str, options: Options, scalars: Mapping[str, object]) -> Entry:
    """`whole` is the main file's text with the headers in it."""
    files, main, source = given.files, given.main, read(whole)
    function = chosen(given, options.entry)
    spelled, notes = _instantiated(function, options.entry)
    program = replace(given, entry=spelled)
    names = parameter_names(function)
    if function.kind == "host":
        if options.grid or options.block or options.shared_bytes:
            raise InputError(
                f"grid, block and shared_bytes are for a bare kernel, but `{function.name}` launches its own."
            )
        return Entry(program, names, notes)
    try:
        launch = launch_of(function, whole, options, scalars)
    except InputError:
        require_compiling(given, card_named(options.gpu or "H100").arch)
        raise
    launcher, added, guess = f"launch_{function.name}", added_parameters(function, launch), ""
    text = launcher_text(function, launcher, launch, source.indent)
    if not options.grid:
        shape = f"grid ({', '.join(launch.grid)}) and block {launch.block}"
        notes += (f"`{function.name}` is launched with {shape}. Pass grid= and block= to set your own.",)
        guess = (
            f"OptiML guessed that `{function.name}` is launched with {shape}, and {launch.shared_bytes} bytes of "
            "dynamic shared memory. What follows may come of that guess alone; pass block=, grid= or shared_bytes=. "
        )
    notes += (f"An edit may change the launch too, so call the kernel through `{launcher}`, which was added.",)
    program = replace(program, entry=launcher + spelled.removeprefix(function.qualified_name))
    return Entry(
        program.with_source(f"{files[main].rstrip()}\n\n{text}"), (*names, *added), notes, launch.is_fixed, guess
    )


def launchers(source: Source, avoiding: str = "") -> list[Function]:
    def launches(function: Function) -> bool:
        return bool(function.launches or _LAUNCH_CALLS.intersection(function.calls))

    return [
        f for f in source.functions if f.kind == "host" and any(map(launches, source.reachable(f, avoiding=avoiding)))
    ]


def chosen(given: Program, entry: str | None) -> Function:
    """Without `entry`, the main file's own functions come before those of its headers."""
    source = read(joined(given))
    own = {function.name for function in source.functions if source.text[slice(*function.span)] in given.source}
    if "__global__" not in source.text and not any(each.kind == "global" for each in source.functions):
        raise InputError("The source has no `__global__` kernel, so there is nothing to optimize.")
    hosts = [function for function in launchers(source) if function.name != "main" and not function.owner]
    kernels = [function for function in source.functions if function.kind == "global"]
    if entry is not None:
        choices = [function for function in source.functions if function.kind != "device" and function.name != "main"]
        name = entry.split("<")[0].strip()
        require_known([name], dict.fromkeys(n for f in choices for n in (f.name, f.qualified_name)), "entry")
        found = [function for function in choices if name in (function.name, function.qualified_name)]
    else:
        called = {name for function in hosts for name in function.calls if name != function.name}
        found = [function for function in hosts if function.name not in called]
        found = [function for function in found if function.name in own] or found
        found = [function for function in found if not function.is_static] or found
        found = found or [function for function in kernels if function.name in own] or kernels
    if not found:
        raise InputError("No kernel or launcher could be read. Give the file that defines them.")
    if len({function.qualified_name for function in found}) > 1:
        raise InputError(f"There are several entry points: {listed([f.name for f in found])}. Choose one with entry=.")
    if len(found) > 1:
        raise InputError(
            f"`{found[0].name}` is overloaded. Add a launcher with a name of its own, and pass it as entry=."
        )
    if found[0].kind == "global" and (users := [f.name for f in launchers(source) if found[0] in source.reachable(f)]):
        fix = (
            f"Pass entry={hosts[-1].name!r}" if hosts else "Move the launch into a function that takes device pointers"
        )
        raise InputError(
            f"`{found[0].name}` is launched from `{users[0]}`, and an edit must change both together. {fix}."
        )
    return found[0]


def _instantiated(function: Function, entry: str | None) -> tuple[str, tuple[str, ...]]:
    if entry is not None and "<" in entry:
        return function.qualified_name + entry[entry.index("<") :], ()
    if not function.template_parameters:
        return function.qualified_name, ()
    needed = [(kind, name) for kind, name, default in function.template_parameters if default is None]
    if any(kind not in ("typename", "class") for kind, _ in needed) or len(needed) > 1:
        example = f"{function.name}<{', '.join(name for _, name in needed)}>"
        raise InputError(
            f"`{function.name}` is a template. Name the instantiation: entry={example!r}, with values filled in."
        )
    spelled = f"{function.qualified_name}<{'float' if needed else ''}>"
    return spelled, (f"The template is instantiated as `{spelled}`. Pass entry= for another.",)
