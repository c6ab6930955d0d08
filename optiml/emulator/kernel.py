"""A kernel's layout and limits, and one launch of it."""

import functools
import math
import re
from dataclasses import dataclass

import numpy as np

from optiml.core.records import Card, Dim3
from optiml.emulator.memory import SHARED_START, Buffer
from optiml.emulator.ptx import Function, Unit, Variable, align
from optiml.toolchain.build import source_name

DEFAULT_SHARED_LIMIT = 48 << 10
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_CLUSTER_BLOCKS = 16
GRID_WORKSPACE = "%grid_workspace"  # among the symbols of a cooperative launch: where it keeps its barrier


class Kernel:
    def __init__(self, unit: Unit, function: Function) -> None:
        self.unit = unit
        self.function = function
        self.name = source_name(function.name)
        self.registers = 0  # a thread's, as ptxas reports them; 0 if unknown
        self.spill_bytes = 0  # as ptxas reports them
        self.dynamic_limit: int | None = None  # once raised by cudaFuncSetAttribute
        self.parameter_offsets, self.parameter_bytes = _lay_out(function.parameters)

    @functools.cached_property
    def _shared_variables(self) -> list[Variable]:
        functions = [self.function]
        variables: dict[str, Variable] = {}
        for function in functions:
            variables |= {variable.name: variable for variable in function.body.shared}
            for name in sorted(function.body.symbols):
                if name in self.unit.variables and self.unit.variables[name].space == "shared":
                    variables[name] = self.unit.variables[name]
                elif name in self.unit.functions and self.unit.functions[name] not in functions:
                    functions.append(self.unit.functions[name])
        return sorted(variables.values(), key=lambda variable: not variable.nbytes)  # dynamic arrays come last

    @functools.cached_property
    def shared_offsets(self) -> dict[str, int]:
        return _lay_out(self._shared_variables)[0]

    @functools.cached_property
    def shared_extents(self) -> dict[str, range]:
        offsets, unlimited = self.shared_offsets, 1 << 24
        return {
            each.name: range(offsets[each.name], offsets[each.name] + (each.nbytes or unlimited))
            for each in self._shared_variables
        }

    @functools.cached_property
    def static_shared_bytes(self) -> int:
        return _lay_out(self._shared_variables)[1]

    @property
    def dynamic_shared_limit(self) -> int:
        usual = max(0, DEFAULT_SHARED_LIMIT - self.static_shared_bytes)
        return usual if self.dynamic_limit is None else self.dynamic_limit

    def shared_variable_at(self, offset: int) -> tuple[str, int]:
        """The source name of the shared variable at or before an offset, and the offset within it."""
        before = [(start, name) for name, start in self.shared_offsets.items() if start <= max(offset, 0)]
        start, name = max(before, default=(0, "shared memory"))
        return variable_name(name), offset - start

    def directive(self, name: str) -> tuple[int, ...]:
        found = re.search(rf"\.{name}\s+([\d, ]+)", self.function.directives)
        return tuple(map(int, found[1].split(","))) if found else ()

    @functools.cached_property
    def cluster(self) -> Dim3:
        """Its __cluster_dims__."""
        x, y, z, *_ = (*self.directive("reqnctapercluster"), 1, 1, 1)
        return x, y, z

    def max_threads(self, card: Card) -> int:
        bound = math.prod(self.directive("maxntid") or (1024,))
        return min(bound, self._warps_by_registers(card) * 32, 1024)

    def resident_blocks(self, card: Card, threads: int, dynamic_bytes: int) -> int:
        """How many blocks fit on one SM."""
        warps = max(-(-threads // 32), 1)
        reserved = SHARED_START if card.capability >= (8, 0) else 0
        shared = align(self.static_shared_bytes + dynamic_bytes + reserved, 128)
        by_shared = card.shared_bytes_per_sm // max(shared, 1)
        by_warps = min(card.threads_per_sm // 32, self._warps_by_registers(card)) // warps
        return min(card.blocks_per_sm, by_shared, by_warps)

    def _warps_by_registers(self, card: Card) -> int:
        # Each of an SM's four schedulers has a quarter of the registers, and hands them out 256 at a time.
        return card.registers_per_sm // 4 // align((self.registers or 32) * 32, 256) * 4


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: Dim3
    block: Dim3
    dynamic_bytes: int
    parameters: Buffer
    symbols: dict[str, int]  # the addresses of the module's variables and functions
    overlapping: bool  # it may start before the previous kernel ends (programmatic dependent launch)
    cluster: Dim3 = (1, 1, 1)

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @functools.cached_property
    def cluster_blocks(self) -> int:
        return math.prod(self.cluster)

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def width(self) -> int:
        """The lanes of a block: its threads, padded to whole warps."""
        return align(self.threads, 32)

    @property
    def shared_bytes(self) -> int:
        return self.kernel.static_shared_bytes + self.dynamic_bytes

    @property
    def clusters(self) -> Dim3:
        x, y, z = (size // side for size, side in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    def blocks_of(self, cluster_ids: np.ndarray) -> np.ndarray:
        """Cluster after cluster, each in the order of its blocks' ranks."""
        if self.cluster_blocks == 1:
            return cluster_ids
        outer = np.unravel_index(cluster_ids[:, None], self.clusters, order="F")
        inner = np.unravel_index(np.arange(self.cluster_blocks), self.cluster, order="F")
        position = [far * side + near for far, near, side in zip(outer, inner, self.cluster, strict=True)]
        return np.ravel_multi_index(position, self.grid, order="F").reshape(-1)

    def address_of(self, name: str) -> int | None:
        if name in self.kernel.shared_offsets:
            return SHARED_START + self.kernel.shared_offsets[name]
        if name in self.kernel.parameter_offsets:
            return self.parameters.address + self.kernel.parameter_offsets[name]
        return self.symbols.get(name)

    def objection(self, card: Card) -> str:
        """Why CUDA would refuse this launch, or ""."""
        kernel = self.kernel
        if not self.blocks or not self.threads:
            return "an empty grid or block is an error in CUDA, so return before the launch when there is no work"
        for what, shape, limit in (("grid", self.grid, MAX_GRID), ("block", self.block, MAX_BLOCK)):
            if any(size > most for size, most in zip(shape, limit, strict=True)):
                return f"a {what} can be at most {limit}"
        if self.cluster_blocks > _MAX_CLUSTER_BLOCKS or any(
            not side or size % side for size, side in zip(self.grid, self.cluster, strict=True)
        ):
            return f"clusters of {self.cluster} must divide the grid, and have at most {_MAX_CLUSTER_BLOCKS} blocks"
        if self.threads > kernel.max_threads(card):
            return (
                f"its blocks have {self.threads} threads, and the hardware, its registers and its __launch_bounds__ "
                f"allow {kernel.max_threads(card)}"
            )
        if self.dynamic_bytes > kernel.dynamic_shared_limit:
            return (
                f"it asks for {self.dynamic_bytes} bytes of dynamic shared memory and may have "
                f"{kernel.dynamic_shared_limit}. cudaFuncSetAttribute can raise a block's total to "
                f"{card.shared_bytes_per_block} bytes on the {card.name}"
            )
        return ""


def coordinates(linear: int, shape: Dim3) -> Dim3:
    return linear % shape[0], linear // shape[0] % shape[1], linear // (shape[0] * shape[1])


def variable_name(symbol: str) -> str:
    """A variable's name in the source: `_ZZ6kernelPfE4tile` is `tile`."""
    if not symbol.startswith("_ZZ"):
        return source_name(symbol)
    for found in reversed(list(re.finditer(r"E(\d+)", symbol))):
        rest, length = symbol[found.end() :], int(found[1])
        if len(rest) >= length and re.fullmatch(r"(_+\d+_?)?", rest[length:]):
            return rest[:length]
    return symbol


def _lay_out(variables: list[Variable]) -> tuple[dict[str, int], int]:
    """Offsets and the total size. Arrays without a size come last, and all start at one place."""
    dynamic_alignment = max([16, *(variable.alignment for variable in variables if not variable.nbytes)])
    offsets, end = {}, 0
    for variable in variables:
        offsets[variable.name] = align(end, variable.alignment if variable.nbytes else dynamic_alignment)
        end = offsets[variable.name] + variable.nbytes
    return offsets, end
