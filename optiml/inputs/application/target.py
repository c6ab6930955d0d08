"""A target: a copy of one kernel instance with a launcher of its own, and the way to patch its winner in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from optiml.core.records import Program
from optiml.inputs.application import samples
from optiml.inputs.application.geometry import Geometry, geometry_of, shared_formula
from optiml.inputs.application.launch_sites import Stub, after, redirections, stub_for
from optiml.inputs.application.leaves import Leaf, declared, parameter_names, spelled, used_leaves
from optiml.inputs.application.own_code import OwnCode, flat_kernel, own_code, renamed
from optiml.inputs.application.project import DRIVER
from optiml.inputs.application.stubs import Patch
from optiml.inputs.application.units import Kernel, LeftAlone, Units
from optiml.inputs.problem import Problem
from optiml.source.clang import Declaration
from optiml.source.joined_files import joined
from optiml.source.kernel.fresh_names import fresh
from optiml.toolchain.build import Build, build, source_name
from optiml.toolchain.native import BuildError
from optiml.verify import inspection
from optiml.verify.frozen import freeze
from optiml.workers.capture.records import Launched, Snapshot, Wanted

MAIN = "optiml_target.cu"
_BYTE = np.dtype([("byte", np.uint8)])  # a record, which suits a pointer of any type
_OPT_IN_BYTES = 48 << 10
_HEADERS = {"__half": "cuda_fp16.h", "__nv_bfloat16": "cuda_bf16.h", "__nv_fp8": "cuda_fp8.h"}


@dataclass(frozen=True)
class Target:
    kernel: Kernel
    program: Program
    built: Build
    patch: Patch
    launches: tuple[Launched, ...]  # those that its stub accepts
    leaves: tuple[Leaf, ...]  # that the launcher takes
    blocks: dict[str, int]  # its further parameters, each with its axis of the grid
    stub: str  # its name
    stub_launcher: str  # the launcher, with a call of the stub in the place of its launch

    @property
    def wanted(self) -> Wanted:
        names = inspection.device_variables(self.built, "const") | inspection.device_variables(self.built, "global")
        symbols = re.findall(r"(?m)^(?:\.\w+ )*\.(?:global|const) (?:\.\S+ |\d+ )+(\w+)", self.kernel.unit.compiled.ptx)
        pointers = tuple((leaf.argument, leaf.offset) for leaf in self.leaves if leaf.is_pointer)
        return Wanted(pointers, tuple(symbol for symbol in symbols if _variable_name(symbol) in names))

    def args(self, snapshot: Snapshot) -> dict[str, object]:
        launch = snapshot.launch
        args: dict[str, object] = {name: launch.grid[axis] for name, axis in self.blocks.items()}
        for leaf in self.leaves:
            args[leaf.name] = self._buffer(leaf, snapshot) if leaf.is_pointer else leaf.value(launch)
        return args | {_variable_name(symbol): _mapped(file) for symbol, file in snapshot.variables.items()}

    def _buffer(self, leaf: Leaf, snapshot: Snapshot) -> np.ndarray:
        """It reaches to the next pointer in its allocation. Pointers that are only read may interleave."""
        pieces = {piece.address: piece for piece in snapshot.pieces}
        written = {each.address(snapshot.launch) for each in self.leaves if each.may_be_written}
        if (piece := pieces.get(leaf.address(snapshot.launch))) is None:
            raise LeftAlone("its launches are not the same from run to run")
        parts = [_mapped(piece.file)]
        while not leaf.may_be_written and (following := pieces.get(piece.address + piece.nbytes)):
            if following.allocation != piece.allocation or following.address in written:
                break
            piece = following
            parts.append(_mapped(piece.file))
        data = np.concatenate(parts) if len(parts) > 1 else parts[0]
        size = (leaf.layout.element and leaf.layout.element.size) or 1
        return data[: data.size // size * size]


def with_origin(problem: Problem) -> Problem:
    """A target's problem, with what the search must know of where it comes from."""
    program, context = Program(problem.files, MAIN, "", problem.options.flags), problem.files.keys() - {MAIN}
    words = {word for name in context for word in re.findall(r"[A-Za-z_]\w*", problem.files[name])}
    opening = program.with_source(program.source.partition("\n")[0])
    frozen = {name: text for name, text in freeze(opening, words).items() if text}
    buffers = frozenset(name for name, value in problem.workloads[0].items() if isinstance(value, np.ndarray))
    origin = replace(problem.origin, frozen=frozen, groups=(buffers,), keeps_values=problem.keeps_values)
    return replace(problem, origin=origin)


def target_for(kernel: Kernel, launches: Sequence[Launched], units: Units, name: str, arch: str) -> Target:
    """`name` is that of the namespace for its code. Raises LeftAlone."""
    leaves = used_leaves(kernel)
    if not launches:
        raise LeftAlone("its launches could not be observed")
    launches = samples.commonest(launches, lambda each: (each.block, samples.pointers_of(each, leaves)))
    if shared_formula(launches, leaves) is None:
        launches = samples.commonest(launches, lambda each: each.shared_bytes)
    try:
        return _target(kernel, launches, leaves, units, name, arch, lean=True)
    except BuildError:
        try:
            return _target(kernel, launches, leaves, units, name, arch, lean=False)
        except BuildError as error:
            first = next((line for line in str(error).splitlines() if "error" in line), str(error))
            raise LeftAlone(f"it does not compile apart from the application: {first[:300]}") from None


def _target(
    kernel: Kernel, launches: list[Launched], leaves: list[Leaf], units: Units, name: str, arch: str, *, lean: bool
) -> Target:
    taken = {*kernel.reach.words, *(leaf.name for leaf in leaves), *parameter_names(kernel)}
    code = own_code(kernel, units, fresh(f"{kernel.definition.name}_tuned", taken), lean=lean)
    pointers = samples.pointers_of(launches[0], leaves)
    own = [leaf for leaf in leaves if leaf.name not in (*pointers.nulls, *dict(pointers.twins))]

    def program(text: str) -> Program:
        return Program({**code.context, MAIN: f"{code.text(text)}\n"}, MAIN, entry, kernel.unit.flags)

    entry, parameters = fresh("launch", taken), {leaf.name: declared(leaf.type, leaf.name) for leaf in leaves}
    flat = flat_kernel(code, kernel, parameters, {leaf.path: leaf.name for leaf in leaves})
    geometry = geometry_of(launches, leaves, joined(program(flat)), code.name)
    blocks = {fresh(f"blocks_{'xyz'[axis]}", taken): axis for axis, each in enumerate(geometry.grid) if each is None}
    launcher = _Launcher(kernel, leaves, own, pointers, geometry, blocks, taken)
    opts_in, stub = max(launch.shared_bytes for launch in launches) > _OPT_IN_BYTES, stub_for(kernel, units)
    whole = program(f"{code.kernel}\n\n{launcher.text(entry, code.name, needs_opt_in=opts_in)}")
    patch, through_stub = launcher.patch(code, stub, units, name, entry), launcher.text(entry, stub.name, is_stub=True)
    return Target(
        kernel, whole, build(whole, arch), patch, tuple(launches), tuple(own), blocks, stub.name, through_stub
    )


@dataclass(frozen=True)
class _Launcher:
    """It looks like any that a user would write: it takes numbers and pointers, and computes its own grid."""

    kernel: Kernel
    leaves: list[Leaf]
    own: list[Leaf]  # those that it takes
    pointers: samples.Pointers
    geometry: Geometry
    blocks: dict[str, int]
    taken: set[str]

    def text(self, entry: str, kernel: str, *, needs_opt_in: bool = False, is_stub: bool = False) -> str:
        grid, block, stream = (fresh(word, self.taken) for word in ("grid", "block", "stream"))
        values = {leaf.path: self._value(leaf) for leaf in self.leaves}
        lines, arguments = [], []
        for name, field in zip(parameter_names(self.kernel), self.kernel.instance.parameters, strict=True):
            is_rebuilt = field.layout.kind == "record" and name not in values
            arguments.append(values.get(name, name if is_rebuilt else "nullptr"))
            if is_rebuilt:
                lines.append(f"{spelled(field.layout)} {name}{{}};")
                lines += [f"{path} = {value};" for path, value in values.items() if path.startswith(f"{name}.")]
        given = {axis: name for name, axis in self.blocks.items()}
        sizes = [formula or given[axis] for axis, formula in enumerate(self.geometry.grid)]
        shared = self.geometry.shared_bytes
        if needs_opt_in:
            lines.append(f"cudaFuncSetAttribute({kernel}, cudaFuncAttributeMaxDynamicSharedMemorySize, {shared});")
        lines += [f"dim3 {block}({_trimmed(self.geometry.block)});", f"dim3 {grid}({_trimmed(sizes)});"]
        configuration = f"{grid}, {block}, {shared}, {stream}"
        if is_stub:
            lines.append(f"{kernel}{_instantiation(self.kernel)}({', '.join([configuration, *arguments])});")
        else:
            lines.append(f"{kernel}<<<{configuration}>>>({', '.join(arguments)});")
        parameters = [declared(leaf.type, leaf.name) for leaf in self.own] + [f"int {name}" for name in self.blocks]
        body = "".join(f"    {line}\n" for line in lines)
        return f"void {entry}({', '.join([*parameters, f'cudaStream_t {stream}'])}) {{\n{body}}}"

    def patch(self, code: OwnCode, stub: Stub, units: Units, namespace: str, entry: str) -> Patch:
        kernel, definition, unit = self.kernel, self.kernel.definition, self.kernel.unit
        names, arguments = parameter_names(kernel), _instantiation(kernel)
        grid, _, _, stream = stub.configuration
        changes, last = redirections(kernel, stub, units), _last_needed(kernel)

        def launch(arguments: str) -> str:
            return f"{definition.name}{arguments}<<<{', '.join(stub.configuration)}>>>({', '.join(names)});"

        head = stub.mirroring(definition, unit, names)
        if arguments:
            own = ", ".join(part.name for part in definition.template)
            general = f"\n\n{head} {{\n    {launch(f'<{own}>')}\n}}"
            changes.append(after(unit, definition.place.file, definition.place.end, general))
            typed = [
                declared(spelled(each.layout), n) for each, n in zip(kernel.instance.parameters, names, strict=True)
            ]
            head = "template <>\n" + stub.head(typed, "inline ", arguments)
        call = [leaf.path for leaf in self.own] + [f"{grid}.{'xyz'[axis]}" for axis in self.blocks.values()]
        return Patch(
            namespace,
            replace(code, context={}, kernel=""),
            head,
            tuple(self._guards(stub.configuration)),
            f"{namespace}::{entry}({', '.join([*call, stream])});",
            launch(arguments),
            {leaf.name: leaf.path for leaf in self.own} | dict(zip(self.blocks, call[len(self.own) :], strict=True)),
            {leaf.name: leaf.layout.element.spelling for leaf in self.own if leaf.is_pointer and leaf.layout.element},
            after(unit, last.place.file, last.place.end, "", order=1),
            tuple(changes),
            tuple(header for word, header in _HEADERS.items() if word in arguments),
            is_in_header=last.place.file != unit.sources.main and not unit.sources.main.endswith(DRIVER),
            has_c_linkage=not kernel.symbol.startswith("_"),
        )

    def _value(self, leaf: Leaf) -> str:
        if leaf.name in self.pointers.nulls:
            return "nullptr"
        twin = next((each for each in self.leaves if (leaf.name, each.name) in self.pointers.twins), leaf)
        is_alike = twin is leaf or _pointee(twin) == _pointee(leaf)
        return twin.name if is_alike else f"({leaf.type}){twin.name}"

    def _guards(self, configuration: tuple[str, ...]) -> list[str]:
        """That the launch is the one which the launcher would make."""
        grid, block, shared, _ = configuration
        paths = {leaf.name: leaf.path for leaf in self.leaves}

        def in_stub(formula: str, type: str) -> str:
            return formula if formula.isdigit() else f"{type}({renamed(formula, paths)})"

        guards = [f"{block}.{axis} == {size}" for axis, size in zip("xyz", self.geometry.block, strict=True)]
        formulas = zip("xyz", self.geometry.grid, strict=True)
        guards += [f"{grid}.{axis} == {in_stub(formula, 'unsigned')}" for axis, formula in formulas if formula]
        guards.append(f"{shared} == {in_stub(self.geometry.shared_bytes, 'size_t')}")
        guards += [f"!{paths[name]}" for name in sorted(self.pointers.nulls)]
        return guards + [f"(const void*){paths[a]} == {paths[b]}" for a, b in self.pointers.twins]


def _last_needed(kernel: Kernel) -> Declaration:
    """The kernel, unless a type among its template arguments is defined after it."""
    declarations, named = (
        kernel.unit.parsed.declarations,
        re.findall(r"\w+", " ".join(kernel.instance.template_arguments)),
    )
    later = declarations[declarations.index(kernel.definition) :]
    last = [
        kernel.definition,
        *(each for each in later if each.kind == "type" and each.name in named and not each.owner),
    ][-1]
    scopes = {each.qualified_name.rpartition("::")[0] for each in (last, kernel.definition)}
    if len(scopes) > 1 or not kernel.unit.is_editable(last.place.file):
        raise LeftAlone(f"it is instantiated for `{last.name}`, which is defined later and in another namespace")
    return last


def _instantiation(kernel: Kernel) -> str:
    arguments = ", ".join(kernel.instance.template_arguments).replace("(anonymous namespace)::", "")
    return arguments and f"<{arguments}>"


def _pointee(leaf: Leaf) -> str:
    return leaf.layout.element.spelling if leaf.layout.element else ""


def _trimmed(sizes: Sequence[object]) -> str:
    return ", ".join(map(str, sizes)).removesuffix(", 1").removesuffix(", 1")


def _variable_name(symbol: str) -> str:
    return source_name(re.sub(r"^__nv_static_\w+?_(?=_Z)", "", symbol))


def _mapped(path: str) -> np.ndarray:
    mapped: np.ndarray = np.load(path, mmap_mode="r").view(_BYTE)
    return mapped
