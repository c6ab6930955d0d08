"""The launcher of a target. It looks like any that a user would write: it takes numbers and pointers, and computes its
own grids."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from optiml.core.records import Program
from optiml.inputs.application import samples
from optiml.inputs.application.geometry import BLOCK_SIZE, Geometry, geometry_of
from optiml.inputs.application.launch_sites import CONFIGURATION, LATER, Stub
from optiml.inputs.application.leaves import Leaf, declared, parameter_names, spelled, used_leaves
from optiml.inputs.application.own_code import OwnCode, flat_kernel, renamed
from optiml.inputs.application.units import Kernel
from optiml.inputs.kernel.launcher import dim3_arguments
from optiml.source.joined_files import joined
from optiml.source.kernel.fresh_names import claim, fresh
from optiml.workers.capture.records import Launched

MAIN = "optiml_target.cu"
SHAPE = ("grid.x", "grid.y", "grid.z", "block.x")
_OPT_IN_BYTES = 48 << 10


@dataclass(frozen=True)
class Step:
    """One launch. Its parameters have names that no other step's have, and are counted on from the last step's."""

    kernel: Kernel
    names: tuple[str, ...]
    leaves: tuple[Leaf, ...]
    first_argument: int


@dataclass(frozen=True)
class Launcher:
    steps: tuple[Step, ...]
    code: OwnCode
    likeness: samples.Likeness
    geometries: tuple[Geometry, ...]
    blocks: dict[str, tuple[int, int]]  # its parameters beside the leaves, each with its step and its place in SHAPE
    opts_in: tuple[bool, ...]  # to more shared memory than a kernel gets by default
    taken: frozenset[str]

    @property
    def entry(self) -> str:
        return fresh("launch", self.taken)

    @property
    def leaves(self) -> list[Leaf]:
        """Those that it takes."""
        implied = {*self.likeness.nulls, *dict(self.likeness.twins)}
        return [leaf for leaf in leaves_of(self.steps) if leaf.name not in implied]

    @property
    def parameters(self) -> Iterator[tuple[str, str, str]]:
        """Of its kernels: each one's symbol, the path that a leaf has there, and the parameter that gives its value."""
        for step in self.steps:
            for own, leaf in zip(used_leaves(step.kernel), step.leaves, strict=True):
                if leaf.name not in self.likeness.nulls:
                    yield step.kernel.symbol, own.path, dict(self.likeness.twins).get(leaf.name, leaf.name)

    @property
    def program(self) -> Program:
        return _program(self.steps, self.code, self.entry, *(each.text for each in self.code.kernels), self.text())

    def text(self, stub: Stub | None = None) -> str:
        """With a stub, it calls that in the place of its launches."""
        taken, lines, calls = set(self.taken), list[str](), list[str]()
        for at, (step, geometry, copy) in enumerate(zip(self.steps, self.geometries, self.code.kernels, strict=True)):
            grid, block, shared = claim("grid", taken, LATER), claim("block", taken, LATER), geometry.shared_bytes
            given = {axis: name for name, (own, axis) in self.blocks.items() if own == at}
            sizes = [formula or given[axis] for axis, formula in enumerate(geometry.grid)]
            rebuilding, arguments = self._arguments(step)
            lines += [
                *rebuilding,
                f"dim3 {block}({dim3_arguments(geometry.block)});",
                f"dim3 {grid}({dim3_arguments(sizes)});",
            ]
            configuration = f"{grid}, {block}, {shared}, {self._stream}"
            if self.opts_in[at]:
                kernel = copy.original if stub else copy.name
                lines.append(f"cudaFuncSetAttribute({kernel}, cudaFuncAttributeMaxDynamicSharedMemorySize, {shared});")
            if stub:
                calls += [configuration, *arguments]
            else:
                lines.append(f"{copy.name}<<<{configuration}>>>({', '.join(arguments)});")
        if stub:
            lines.append(f"{stub.name}{instantiation_of(self.steps)}({', '.join(calls)});")
        return self._with_head(lines)

    def forwarding(self, namespace: str) -> str:
        """It only calls its namesake there."""
        names = [*(leaf.name for leaf in self.leaves), *self.blocks, self._stream]
        return self._with_head([f"{namespace}::{self.entry}({', '.join(names)});"])

    def shape(self, launch: Launched) -> dict[str, int]:
        """Its parameters beside the leaves."""
        return {
            name: (*launch.steps[at].grid, *launch.steps[at].block)[place] for name, (at, place) in self.blocks.items()
        }

    def paths(self, stub: Stub) -> dict[str, str]:
        """Each of its parameters but the stream, as the stub has it."""
        names = [dict(zip(CONFIGURATION, each, strict=True)) for each in stub.configurations]
        grids = {name: renamed(SHAPE[place], names[at]) for name, (at, place) in self.blocks.items()}
        return {leaf.name: leaf.expression for leaf in self.leaves} | grids

    def guards(self, stub: Stub) -> Iterator[str]:
        """That the launches which the stub is told to make are this one's."""
        leaves = {leaf.name: leaf for leaf in leaves_of(self.steps)}
        paths = {name: leaf.expression for name, leaf in leaves.items()} | self.paths(stub)

        def in_stub(formula: str, type: str) -> str:
            return formula if formula.isdigit() else f"{type}({renamed(formula, paths)})"

        for geometry, (grid, block, shared, _) in zip(self.geometries, stub.configurations, strict=True):
            sizes = zip("xyz", geometry.block, strict=True)
            yield from (f"{block}.{axis} == {size}" for axis, size in sizes if size.isdigit())
            formulas = zip("xyz", geometry.grid, strict=True)
            yield from (f"{grid}.{axis} == {in_stub(formula, 'unsigned')}" for axis, formula in formulas if formula)
            yield f"{shared} == {in_stub(geometry.shared_bytes, 'size_t')}"
        yield from (f"{stream} == {stub.configurations[0][-1]}" for *_, stream in stub.configurations[1:])
        for step in self.steps:  # the offsets of its members are written out
            sealed = {
                each.argument - step.first_argument for each in step.leaves if each.is_sealed and "." in each.path
            }
            yield from (
                f"sizeof({step.names[at]}) == {step.kernel.instance.parameters[at].layout.size}"
                for at in sorted(sealed)
            )
        yield from (f"!{paths[name]}" for name in sorted(self.likeness.nulls))
        for a, b in self.likeness.twins:
            yield f"{'' if leaves[a].pointee == leaves[b].pointee else '(const void*)'}{paths[a]} == {paths[b]}"

    @property
    def _stream(self) -> str:
        return fresh("stream", self.taken)

    def _with_head(self, lines: Sequence[str]) -> str:
        parameters = [declared(leaf.type, leaf.name) for leaf in self.leaves] + [f"int {name}" for name in self.blocks]
        body = "".join(f"    {line}\n" for line in lines)
        return f"void {self.entry}({', '.join([*parameters, f'cudaStream_t {self._stream}'])}) {{\n{body}}}"

    def _arguments(self, step: Step) -> tuple[list[str], list[str]]:
        """The statements that put its structs together, and the kernel's arguments."""
        values, lines, arguments = {leaf.path: self._value(leaf) for leaf in step.leaves}, [], []
        for name, field in zip(step.names, step.kernel.instance.parameters, strict=True):
            is_rebuilt = field.layout.kind == "record" and name not in values
            arguments.append(values.get(name, name if is_rebuilt else "nullptr"))
            if is_rebuilt:
                lines += self._rebuilding(
                    name, spelled(field.layout), [e for e in step.leaves if e.path.startswith(f"{name}.")]
                )
        return lines, arguments

    def _rebuilding(self, name: str, type: str, members: list[Leaf]) -> list[str]:
        if not any(each.is_sealed for each in members):
            return [f"{type} {name}{{}};", *(f"{each.path} = {self._value(each)};" for each in members)]
        raw = fresh(f"{name}_bytes", self.taken)
        values = [(each.offset, self._value(each).rpartition(")")[2]) for each in members]
        return [
            f"alignas({type}) char {raw}[sizeof({type})] = {{}};",
            *(f"memcpy({raw} + {at}, &{value}, sizeof({value}));" for at, value in values if value != "nullptr"),
            f"{type}& {name} = *reinterpret_cast<{type}*>({raw});",
        ]

    def _value(self, leaf: Leaf) -> str:
        if leaf.name in self.likeness.nulls:
            return "nullptr"
        twin = next((each for each in leaves_of(self.steps) if (leaf.name, each.name) in self.likeness.twins), leaf)
        return twin.name if twin.pointee == leaf.pointee else f"({leaf.type}){twin.name}"


def steps_of(kernels: Sequence[Kernel]) -> tuple[Step, ...]:
    own = [used_leaves(kernel) for kernel in kernels]
    taken = {word for kernel in kernels for word in (*kernel.reach.words, *parameter_names(kernel))}
    taken |= {leaf.name for leaves in own for leaf in leaves}
    steps, used = list[Step](), set[str]()
    for kernel, leaves in zip(kernels, own, strict=True):
        wanted = dict.fromkeys([*parameter_names(kernel), *(leaf.name for leaf in leaves)])
        new = {name: claim(name, taken, LATER) if name in used else name for name in wanted}
        first = sum(len(each.names) for each in steps)
        paths = (re.sub(r"^\w+", new[parameter_names(kernel)[leaf.argument]], leaf.path) for leaf in leaves)
        moved = (
            replace(leaf, name=new[leaf.name], path=path, argument=first + leaf.argument)
            for leaf, path in zip(leaves, paths, strict=True)
        )
        steps.append(Step(kernel, tuple(new[name] for name in parameter_names(kernel)), tuple(moved), first))
        used.update(new.values())
    return tuple(steps)


def leaves_of(steps: Sequence[Step]) -> list[Leaf]:
    return [leaf for step in steps for leaf in step.leaves]


def names_in_use(steps: Sequence[Step]) -> set[str]:
    return {name for step in steps for name in (*step.kernel.reach.words, *step.names, *(e.name for e in step.leaves))}


def instantiation_of(steps: Sequence[Step]) -> str:
    """Kernels in a row have the same template arguments, or none."""
    return max(step.kernel.instantiation for step in steps)


def launcher_for(steps: tuple[Step, ...], code: OwnCode, launches: Sequence[Launched]) -> Launcher:
    """The launches are all of one kind."""
    likeness, taken = samples.likeness_of(launches, leaves_of(steps)), names_in_use(steps)
    geometries, blocks, opts_in = list[Geometry](), dict[str, tuple[int, int]](), list[bool]()
    for at, (step, copy) in enumerate(zip(steps, code.kernels, strict=True)):
        own, leaves = [launch.steps[at] for launch in launches], used_leaves(step.kernel)
        parameters = {leaf.name: declared(leaf.type, leaf.name) for leaf in leaves}
        flat = flat_kernel(copy.name, step.kernel, parameters, {leaf.path: leaf.name for leaf in leaves})
        geometry = geometry_of(own, leaves, joined(_program(steps, code, "", flat)), copy.name)
        final = (dict(likeness.twins).get(leaf.name, leaf.name) for leaf in step.leaves)
        names = dict(zip(parameters, final, strict=True))
        if BLOCK_SIZE in geometry.block:
            names[BLOCK_SIZE] = claim("block_size", taken)
            blocks[names[BLOCK_SIZE]] = at, SHAPE.index("block.x")
        grid = tuple(formula and renamed(formula, names) for formula in geometry.grid)
        geometries.append(
            Geometry(
                grid, tuple(names.get(each, each) for each in geometry.block), renamed(geometry.shared_bytes, names)
            )
        )
        unknown = (axis for axis, each in enumerate(grid) if each is None)
        blocks |= {claim(f"blocks_{'xyz'[axis]}", taken, LATER): (at, axis) for axis in unknown}
        opts_in.append(max(launch.shared_bytes for launch in own) > _OPT_IN_BYTES)
    return Launcher(steps, code, likeness, tuple(geometries), blocks, tuple(opts_in), frozenset(taken))


def _program(steps: Sequence[Step], code: OwnCode, entry: str, *texts: str) -> Program:
    return Program({**code.context, MAIN: f"{code.text(*texts)}\n"}, MAIN, entry, steps[0].kernel.unit.flags)
