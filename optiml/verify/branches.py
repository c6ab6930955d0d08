"""From the basic blocks that ran to the branches of the source that did not.

The compiler copies and splits code, so a block that never ran says little. A place in the source counts as reached
once any copy of it has run.
"""

import contextlib
import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from optiml.core.errors import UnsupportedError
from optiml.core.records import Program
from optiml.device.python_build import PythonBuild
from optiml.emulator.flow import Block, graph_of
from optiml.emulator.ptx import Function, Immediate, Instruction, Site, Unit, parse
from optiml.toolchain.build import Build, source_name
from optiml.verify import inspection

Covered = Collection[tuple[str, int]]  # functions, each with the number of a block
_ACCESSES = frozenset({"ld", "st", "atom", "red", "cp", "mma", "wmma", "wgmma", "ldmatrix", "stmatrix"})
_STORES = frozenset({"st", "atom", "red"})
_MOVES = frozenset({"mov", "setp", "selp"})
_ERROR_EXITS = frozenset({"__assertfail", "vprintf"})


class Place(NamedTuple):
    site: Site
    store: str  # its opcode, or nothing for the rest of the line: nvcc gives all of a line one column


Work = tuple[Place, str]  # with an opcode, or a floating-point constant that is used there


@dataclass(frozen=True)
class Branches:
    """The places at which a program computes results, in the kernels that its entry point may launch."""

    blocks: dict[tuple[str, int], frozenset[Work]]
    sites: dict[str, set[Site]] = field(default_factory=dict)  # of all of each function's code

    @functools.cached_property
    def all_work(self) -> set[tuple[str, Work]]:
        return self.work(self.blocks)

    def work(self, covered: Covered) -> set[tuple[str, Work]]:
        """With its functions, so that the instances of a template count apart."""
        return {(block[0], work) for block in covered for work in self.blocks.get(block, ())}

    def missing(self, covered: Covered) -> frozenset[tuple[str, int]]:
        """The blocks of the functions that never ran, and those with a place that nothing reached."""
        unreached, functions = self.unreached(covered), {function for function, _ in covered}
        blocks = ((block, {place for place, _ in work}) for block, work in self.blocks.items() if work)
        return frozenset(block for block, places in blocks if block[0] not in functions or places & unreached)

    def unreached(self, covered: Covered) -> set[Place]:
        """In any instance."""
        return {place for _, (place, _) in self.all_work} - {place for _, (place, _) in self.work(covered)}

    def operations(self, places: Collection[Place]) -> set[str]:
        return {operation for _, (place, operation) in self.all_work if place in places}


def branches_of(built: Build) -> Branches:
    if isinstance(built, PythonBuild):
        return Branches({each: frozenset({(Place(Site(*each), ""), "branch")}) for each in built.new_branches})
    found, launchable = Branches({}), inspection.names_reached(built)
    with contextlib.suppress(UnsupportedError):  # a GPU runs code that the emulator cannot read
        unit = parse(built.ptx)
        kernels = (each for each in unit.functions.values() if each.is_kernel and source_name(each.name) in launchable)
        for name in {name for kernel in kernels for name in _with_callees(unit, kernel)}:
            code = unit.functions[name].body.instructions
            found.sites[name] = {each.site for each in code if "param" not in each.modifiers}
            for block in graph_of(unit.functions[name]).blocks:
                computing = [] if _is_error_exit(block) else list(filter(_computes, block.code))
                work = ((_place(each), operation) for each in computing for operation in _operations(each))
                found.blocks[name, block.number] = frozenset(work)
    return found


def changed(sites: Collection[Site], original: Program, program: Program) -> list[Site]:
    """Those whose line the original does not have."""
    kept = {"".join(line.split()) for text in original.files.values() for line in text.splitlines()}
    lines = ((site, program.files.get(site.file, "").splitlines()[site.line - 1 : site.line]) for site in sorted(sites))
    return [site for site, found in lines if found and "".join(found[0].split()) not in kept]


def _with_callees(unit: Unit, kernel: Function) -> list[str]:
    names = [kernel.name]
    for name in names:
        names += sorted(unit.functions[name].body.symbols.intersection(unit.functions).difference(names))
    return names


def _place(instruction: Instruction) -> Place:
    return Place(instruction.site, instruction.opcode if instruction.opcode in _STORES else "")


def _computes(instruction: Instruction) -> bool:
    """Integer arithmetic is left out: most of it finds addresses, for loads and stores that count themselves."""
    if not instruction.site.line or {"param", "local"} & {*instruction.modifiers}:
        return False
    is_float = any("f" in each for each in instruction.types)
    return instruction.opcode in _ACCESSES or (is_float and instruction.opcode not in _MOVES)


def _operations(instruction: Instruction) -> Iterator[str]:
    yield instruction.opcode
    texts = (each.text for each in instruction.operands if isinstance(each, Immediate))
    yield from (text for text in texts if text[:2] in ("0f", "0d"))


def _is_error_exit(block: Block) -> bool:
    names = {getattr(operand, "name", "") for each in block.code for operand in each.operands}
    return any(each.opcode == "trap" for each in block.code) or not _ERROR_EXITS.isdisjoint(names)
