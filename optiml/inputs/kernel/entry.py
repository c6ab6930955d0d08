"""Finding the entry point, and writing one for a bare kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate, names_in
from optiml.core.options import Options, listed, require_known
from optiml.core.records import Dim3, Program
from optiml.source import Function, Source, read
from optiml.source.joined_files import joined

# Gives the grid, block and shared bytes of a bare kernel, or raises InputError.
InferLaunch = Callable[[str, str, Dim3 | None], tuple[tuple[str, ...], tuple[int, ...], str]]
_LAUNCH_CALLS = {"cudaLaunchKernel", "cudaLaunchKernelEx", "cudaLaunchKernelExC", "cudaLaunchCooperativeKernel"}


@dataclass(frozen=True)
class Entry:
    program: Program
    parameters: tuple[str, ...]
    notes: tuple[str, ...] = ()
    fixed_launch: bool = False  # the grid does not follow the sizes


def find_entry(
    given: Program, whole: str, options: Options, scalars: Mapping[str, object], infer_launch: InferLaunch
) -> Entry:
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
    grid, block, shared, fixed = _launch(function, whole, options, scalars, infer_launch)
    launcher, stream = f"launch_{function.name}", "stream" if "stream" not in names else "launch_stream"
    text = _launcher(function, launcher, stream, grid, block, shared, source.indent)
    program = program.with_source(f"{files[main].rstrip()}\n\n{text}")
    if not options.grid:
        launch = f"grid ({', '.join(grid)}) and block {block}"
        notes += (f"`{function.name}` is launched with {launch}. Pass grid= and block= to set your own.",)
    notes += (f"An edit may change the launch too, so call the kernel through `{launcher}`, which was added.",)
    entry = launcher + spelled.removeprefix(function.qualified_name)
    return Entry(replace(program, entry=entry), (*names, stream), notes, fixed)


def parameter_names(function: Function) -> tuple[str, ...]:
    return tuple(each.name or f"unnamed{index}" for index, each in enumerate(function.parameters))


def reachable(source: Source, function: Function, avoiding: str = "") -> list[Function]:
    """The function, and those that it calls or launches, directly or not."""
    found, seen = [function], {avoiding}
    for caller in found:
        names = {*caller.calls, *(launch.kernel for launch in caller.launches)} - seen
        seen |= names
        callees = (each for name in names for each in source.overloads(name) if each is not function)
        found += sorted(callees, key=lambda each: each.span)
    return found


def launchers(source: Source, avoiding: str = "") -> list[Function]:
    def launches(function: Function) -> bool:
        return bool(function.launches or _LAUNCH_CALLS.intersection(function.calls))

    return [f for f in source.functions if f.kind == "host" and any(map(launches, reachable(source, f, avoiding)))]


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
    if found[0].kind == "global" and (users := [f.name for f in launchers(source) if found[0] in reachable(source, f)]):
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
    spelled = f"{function.qualified_name}<{'float' * len(needed)}>"
    return spelled, (f"The template is instantiated as `{spelled}`. Pass entry= for another.",)


def _launch(
    kernel: Function, text: str, options: Options, scalars: Mapping[str, object], infer_launch: InferLaunch
) -> tuple[tuple[str, ...], tuple[int, ...], str, bool]:
    wanted = (options.block[0], options.block[1], options.block[2]) if options.block else None
    if options.grid is None:
        grid, block, shared = infer_launch(text, kernel.name, wanted)
        return grid, block, options.shared_bytes or shared, False
    if wanted is None:
        raise InputError("grid= needs block= as well.")
    given, shared = tuple(each.replace("//", "/") for each in options.grid), options.shared_bytes or "0"
    if not all(each.isdigit() for each in given):
        return given, wanted, shared, False
    # A grid that is a number holds for one size only, unless it is what the usual formula gives there.
    try:
        grid, _, _ = infer_launch(text, kernel.name, wanted)
        numbers = {name: int(str(scalars[name])) for each in grid for name in names_in(each)}
        if [evaluate(each, numbers) for each in grid] == [int(each) for each in given]:
            return grid, wanted, shared, False
    except (InputError, KeyError, ValueError):
        pass
    return given, wanted, shared, True


def _launcher(
    kernel: Function, name: str, stream: str, grid: tuple[str, ...], block: tuple[int, ...], shared: str, indent: str
) -> str:
    def trimmed(sizes: tuple[object, ...]) -> str:
        return ", ".join(map(str, sizes)).removesuffix(", 1").removesuffix(", 1")

    head, target = 'extern "C" ', kernel.qualified_name
    if kernel.template_parameters:
        declared = (
            f"{kind} {each}" + f" = {default}" * bool(default) for kind, each, default in kernel.template_parameters
        )
        head = f"template <{', '.join(declared)}>\n"
        target += f"<{', '.join(each for _, each, _ in kernel.template_parameters)}>"
    arguments = parameter_names(kernel)
    written = (p.text if p.name else f"{p.type_text} {n}" for p, n in zip(kernel.parameters, arguments, strict=True))
    parameters = [" ".join(each.replace("__grid_constant__", "").split()) for each in written]
    grid_name, block_name = (word if word not in arguments else f"launch_{word}" for word in ("grid", "block"))
    return (
        f"{head}void {name}({', '.join([*parameters, f'cudaStream_t {stream} = 0'])}) {{\n"
        f"{indent}dim3 {block_name}({trimmed(block)});\n"
        f"{indent}dim3 {grid_name}({trimmed(grid)});\n"
        f"{indent}{target}<<<{grid_name}, {block_name}, {shared}, {stream}>>>({', '.join(arguments)});\n"
        "}\n"
    )
