"""A target: a copy of one kernel instance, or of several in a row, with a launcher of its own."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optiml.core.formulas import names_in
from optiml.core.records import Program
from optiml.inputs.application import samples
from optiml.inputs.application.geometry import shared_formula
from optiml.inputs.application.launch_sites import Stub, stub_for
from optiml.inputs.application.launcher import MAIN, Launcher, launcher_for, leaves_of, names_in_use, steps_of
from optiml.inputs.application.leaves import Leaf, lanes
from optiml.inputs.application.own_code import own_code
from optiml.inputs.application.patches import Patch, patch_for
from optiml.inputs.application.rows import Row
from optiml.inputs.application.units import Kernel, LeftAlone, Units
from optiml.inputs.problem import Problem
from optiml.source.kernel.fresh_names import claim
from optiml.toolchain.build import Build, build, source_name
from optiml.toolchain.names import variables_in
from optiml.toolchain.native import BuildError
from optiml.verify import inspection
from optiml.verify.frozen import freeze
from optiml.workers.capture.records import Launched, Snapshot, Wanted, WantedPointer

_BYTE = np.dtype([("byte", np.uint8)])  # a record, which suits a pointer of any type
_COMMON = 0.7  # a block size with less of the time is not worth the rewrites that need a constant one
_QUICK_MS = 10.0  # a search calls the original some dozens of times
_FILLING_THREADS = 1 << 20  # several waves of the largest GPU
_ALIGNMENT = 1024  # a size that is cut short stays a multiple of whatever part of this it was


@dataclass(frozen=True)
class Target:
    launcher: Launcher
    program: Program
    built: Build
    stub: Stub
    patch: Patch
    launches: tuple[Launched, ...]  # those that its stub accepts

    @property
    def kernels(self) -> list[Kernel]:
        return [step.kernel for step in self.launcher.steps]

    @property
    def leaves(self) -> list[Leaf]:
        """Those that the launcher takes."""
        return self.launcher.leaves

    @property
    def wanted(self) -> Iterator[Wanted]:
        """For each step."""
        names = inspection.device_variables(self.built, "const") | inspection.device_variables(self.built, "global")
        own = {each for each in variables_in(self.built.ptx).values() if inspection.plain_name(each) in names}
        variables = tuple(s for s, each in variables_in(self.kernels[0].unit.compiled.ptx).items() if each in own)
        values = {leaf.value(each) for leaf in self.leaves if leaf.is_integer for each in self.launches}
        counts = tuple(sorted(each for each in values if isinstance(each, int)))
        for step in self.launcher.steps:
            pointers = tuple(_wanted(each, step.first_argument) for each in step.leaves if each.is_pointer)
            yield Wanted(pointers, variables, counts)

    @property
    def conditions(self) -> list[str]:
        """Under which it is tested, and which its stub will test."""
        names = (size for geometry in self.launcher.geometries for size in geometry.block if not size.isdigit())
        return [f"{name} in {tuple(sorted({each.block[0] for each in self.launches}))}" for name in names]

    def args(self, snapshot: Snapshot) -> dict[str, object]:
        launch = snapshot.launch
        args: dict[str, object] = {**self.launcher.shape(launch)}
        for leaf in self.leaves:
            args[leaf.name] = self._buffer(leaf, snapshot) if leaf.is_pointer else leaf.value(launch)
        variables = {_variable_name(symbol): _mapped(file) for symbol, file in snapshot.variables.items()}
        return args | variables | self._cut_short(launch, {n: v for n, v in args.items() if isinstance(v, int)})

    def repeats(self, snapshots: Sequence[Snapshot]) -> dict[str, tuple[int, int]]:
        """For each buffer of which only a part was saved, the bytes of that and of the longest whole."""
        found = [
            (piece.nbytes, _mapped(piece.file).nbytes, leaf.name)
            for snapshot in snapshots
            for leaf in self.leaves
            for piece in snapshot.pieces
            if leaf.is_pointer and piece.address == leaf.address(snapshot.launch)
        ]
        return {name: (part, whole) for whole, part, name in sorted(found) if part < whole}

    def _cut_short(self, launch: Launched, numbers: dict[str, int]) -> dict[str, int]:
        """A slow launch that fills the GPU many times over is searched on a part of its grid."""
        excess = min(launch.ms / _QUICK_MS, math.prod((*launch.grid, *launch.block)) / _FILLING_THREADS)
        if excess < 2 or launch.parts:
            return {}
        axis = launch.grid.index(max(launch.grid))
        if formula := self.launcher.geometries[0].grid[axis]:
            names = list(names_in(formula) - self.launcher.blocks.keys())
        else:  # fewer blocks would only share the same work, if the kernel knows their number
            is_free = "gridDim" not in self.kernels[0].reach.words
            names = [name for name, (_, own) in self.launcher.blocks.items() if own == axis and is_free]
        if not names:
            return {}
        name = max(sorted(names), key=numbers.__getitem__)
        unit = math.gcd(numbers[name], _ALIGNMENT)
        return {name: math.ceil(numbers[name] / excess / unit) * unit}

    def _buffer(self, leaf: Leaf, snapshot: Snapshot) -> np.ndarray:
        """It reaches to the next pointer in its allocation. Pointers that are only read may interleave."""
        pieces = {piece.address: piece for piece in snapshot.pieces}
        written = {each.address(snapshot.launch) for each in self.leaves if each.may_be_written}
        if (piece := pieces.get(leaf.address(snapshot.launch))) is None:
            raise LeftAlone("its launches are not the same from run to run")
        parts = [_mapped(piece.file)]
        while not leaf.may_be_written and (following := pieces.get(piece.address + piece.nbytes)):
            more = _mapped(following.file)
            is_whole = (parts[-1].nbytes, more.nbytes) == (piece.nbytes, following.nbytes)
            if following.allocation != piece.allocation or following.address in written or not is_whole:
                break
            piece = following
            parts.append(more)
        data = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return data[: data.size // leaf.element_bytes * leaf.element_bytes]


def with_origin(problem: Problem) -> Problem:
    """A target's problem, with what the search must know of where it comes from."""
    program, context = Program(problem.files, MAIN, "", problem.options.flags), problem.files.keys() - {MAIN}
    words = {word for name in context for word in re.findall(r"[A-Za-z_]\w*", problem.files[name])}
    opening = program.with_source(program.source.partition("\n")[0])
    frozen = {name: text for name, text in freeze(opening, words).items() if text}
    buffers = frozenset(name for name, value in problem.workloads[0].items() if isinstance(value, np.ndarray))
    origin = replace(problem.origin, frozen=frozen, groups=(buffers,), keeps_values=problem.keeps_values)
    return replace(problem, origin=origin)


def launcher_of(row: Row, units: Units, *, lean: bool = True) -> tuple[Launcher, list[Launched]]:
    """With the launches that it stands for, which are those of the commonest kind. Raises LeftAlone."""
    steps = steps_of(row.kernels)
    leaves, taken = leaves_of(steps), names_in_use(steps)
    if not row.launches:
        raise LeftAlone("its launches could not be observed")
    alike = samples.commonest(row.launches, lambda each: (each.block[1:], samples.pointers_of(each, leaves)))
    launches = samples.commonest(alike, lambda each: tuple(step.block for step in each.steps))
    if len(steps) == 1 and samples.weight(launches) < _COMMON * samples.weight(alike):
        launches = alike
    if len(steps) > 1 or shared_formula(launches, leaves) is None:
        launches = samples.commonest(launches, lambda each: tuple(step.shared_bytes for step in each.steps))
    copies = {claim(f"{kernel.definition.name}_tuned", taken, ()): kernel for kernel in row.kernels}
    return launcher_for(steps, own_code(copies, units, lean=lean), launches), launches


def target_for(row: Row, units: Units, namespace: str, arch: str) -> Target:
    """Raises LeftAlone."""

    def target(*, lean: bool) -> Target:
        (launcher, launches), stub = launcher_of(row, units, lean=lean), stub_for(row.kernels, units)
        patch, program = patch_for(launcher, row, stub, units, namespace), launcher.program
        program = replace(program, flags=(*program.flags, f"-arch=sm_{row.kernels[0].unit.compiled.newest_arch}"))
        return Target(launcher, program, build(program, arch), stub, patch, tuple(launches))

    try:
        return target(lean=True)
    except BuildError:
        try:
            return target(lean=False)
        except BuildError as error:
            first = next((line for line in str(error).splitlines() if "error" in line), str(error))
            raise LeftAlone(f"it does not compile apart from the application: {first[:300]}") from None


def _wanted(leaf: Leaf, first_argument: int) -> WantedPointer:
    numbers = lanes(leaf.layout.element) if leaf.layout.element else []
    has_integers = not numbers or not all(each.is_float for each in numbers)
    return WantedPointer(leaf.argument - first_argument, leaf.offset, leaf.element_bytes, has_integers)


def _variable_name(symbol: str) -> str:
    return source_name(re.sub(r"^__nv_static_\w+?_(?=_Z)", "", symbol))


def _mapped(path: str) -> np.ndarray:
    mapped: np.ndarray = np.load(path, mmap_mode="r").view(_BYTE)
    return mapped
