"""The launch of a bare kernel, given or inferred, and a host function that makes it."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate, names_in
from optiml.core.options import Options
from optiml.source import Function
from optiml.source.declined import Declined
from optiml.source.kernel.launch_inference import infer_launch

_OPEN_AXIS = re.compile(r"blocks_[xyz]")


@dataclass(frozen=True)
class Launch:
    grid: tuple[str, ...]
    block: tuple[int, ...]
    shared_bytes: str
    is_fixed: bool = False  # the grid does not follow the sizes


def launch_of(kernel: Function, text: str, options: Options, scalars: Mapping[str, object]) -> Launch:
    if options.grid and not options.block:
        raise InputError("grid= needs block= as well.")
    wanted = (options.block[0], options.block[1], options.block[2]) if options.block else None
    try:
        grid, block, shared = infer_launch(text, kernel.name, wanted)
    except Declined as reason:
        if not (options.grid and wanted):
            raise InputError(
                f"The launch of `{kernel.name}` cannot be inferred: {str(reason).rstrip('.')}. "
                "Pass grid= and block=; the grid may be a formula, such as '(n + 255) / 256'."
            ) from None
        grid, block, shared = ("0", "0", "0"), wanted, "0"
    if not (shared_bytes := options.shared_bytes or shared):
        raise InputError(
            f"How much dynamic shared memory `{kernel.name}` needs cannot be inferred. "
            "Pass shared_bytes=, a number or a formula such as '4 * cols'."
        )
    given = tuple(each.replace("//", "/") for each in options.grid or grid)
    if not options.grid or not all(each.isdigit() for each in given):
        return Launch(given, block, shared_bytes)
    # A grid that is a number holds for one size only, unless it is what the usual formula gives there.
    with contextlib.suppress(InputError, KeyError, ValueError):
        numbers = {name: int(str(scalars[name])) for each in grid for name in names_in(each)}
        if [evaluate(each, numbers) for each in grid] == [int(each) for each in given]:
            return Launch(grid, block, shared_bytes)
    return Launch(given, block, shared_bytes, is_fixed=True)


def parameter_names(function: Function) -> tuple[str, ...]:
    return tuple(each.name or f"unnamed{index}" for index, each in enumerate(function.parameters))


def added_parameters(kernel: Function, launch: Launch) -> dict[str, str]:
    """The launcher's own, by name: the grid along each axis that the kernel leaves open, and a stream."""
    own = parameter_names(kernel)
    stream = "launch_stream" if "stream" in own else "stream"
    axes = {size: f"int {size}" for size in launch.grid if _OPEN_AXIS.fullmatch(size) and size not in own}
    return axes | {stream: f"cudaStream_t {stream} = 0"}


def dim3_arguments(sizes: Sequence[object]) -> str:
    """Without the trailing ones."""
    return ", ".join(map(str, sizes)).removesuffix(", 1").removesuffix(", 1")


def launcher_text(kernel: Function, name: str, launch: Launch, indent: str) -> str:
    head, target = 'extern "C" ', kernel.qualified_name
    if kernel.template_parameters:
        declared = (
            f"{kind} {each}{f' = {value}' if value else ''}" for kind, each, value in kernel.template_parameters
        )
        head = f"template <{', '.join(declared)}>\n"
        target += f"<{', '.join(each for _, each, _ in kernel.template_parameters)}>"
    arguments, added = parameter_names(kernel), added_parameters(kernel, launch)
    written = (p.text if p.name else f"{p.type_text} {n}" for p, n in zip(kernel.parameters, arguments, strict=True))
    parameters = [" ".join(each.replace("__grid_constant__", "").split()) for each in written]
    grid, block = (word if word not in arguments else f"launch_{word}" for word in ("grid", "block"))
    return (
        f"{head}void {name}({', '.join([*parameters, *added.values()])}) {{\n"
        f"{indent}dim3 {block}({dim3_arguments(launch.block)});\n"
        f"{indent}dim3 {grid}({dim3_arguments(launch.grid)});\n"
        f"{indent}{target}<<<{grid}, {block}, {launch.shared_bytes}, {[*added][-1]}>>>({', '.join(arguments)});\n"
        "}\n"
    )
