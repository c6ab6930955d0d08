"""The constants that a program's code compares with. Tests take sizes, modes and values from them."""

import contextlib
import math
import re
import struct
from dataclasses import dataclass, fields

from optiml.core.errors import UnsupportedError
from optiml.device.python_build import PythonBuild
from optiml.emulator.flow import Graph, graph_of
from optiml.emulator.kernel import DEFAULT_SHARED_LIMIT
from optiml.emulator.ptx import Function, Immediate, Instruction, Symbol, parse
from optiml.toolchain.build import Build
from optiml.toolchain.native import run_tool
from optiml.verify import inspection

_COMPARING = ("setp", "set", "min", "max")
_AFFINE = ("mov", "cvt", "add", "mad", "mul", "shl", "shr", "or")
_WIDEST_ELEMENT = 8  # bytes
_TO_WHOLE = frozenset({"rni", "rzi", "rmi", "rpi"})
_LARGE = 1 << 12  # from here on, a constant that host code merely loads is more likely a bound than a block's size
_HOST_IMMEDIATE = re.compile(r"(?m)\t(cmp|test|tst|and|mov)\w*\s.*?[$#](0x[0-9a-f]+|\d+)")
_FLOAT_BYTES = {"0f": ">f", "0d": ">d"}  # by PTX's prefixes


@dataclass(frozen=True)
class Constants:
    scalars: frozenset[int] = frozenset()  # compared with what the launcher's arguments alone decide
    integers: frozenset[int] = frozenset()  # compared with anything else
    floats: frozenset[float] = frozenset()
    divisors: frozenset[float] = frozenset()
    rounds: bool = False  # floats to whole numbers
    narrows: bool = False  # an index or a count to 16 bits
    narrows_grid: bool = False  # a thread's whole index along x, which is then wrong in any large grid

    def __or__(self, other: "Constants") -> "Constants":
        return Constants(*(getattr(self, each.name) | getattr(other, each.name) for each in fields(self)))


def constants_of(built: Build) -> Constants:
    """As the compilers folded them, so that macros and `1 << 24` count too."""
    found = _of_host(built)
    if ".extern .shared" in built.ptx:  # more than this is refused, unless the launcher asks for it
        found |= Constants(frozenset({DEFAULT_SHARED_LIMIT + _WIDEST_ELEMENT}))
    with contextlib.suppress(UnsupportedError):  # a GPU runs code that the emulator cannot read
        for function in parse(built.ptx).functions.values():
            found |= _of_function(function)
    return found


def _of_host(built: Build) -> Constants:
    if isinstance(built, PythonBuild):
        integers, floats = built.host_constants
        return Constants(integers, floats=floats)
    listing = inspection.host_listing(built)
    operands = [(opcode, _signed(int(text, 0))) for opcode, text in _HOST_IMMEDIATE.findall(listing)]
    scalars = frozenset(value for opcode, value in operands if opcode != "mov" or _LARGE <= value < 1 << 30)
    return Constants(scalars, floats=_host_floats(built))


def _host_floats(built: Build) -> frozenset[float]:
    """The host compiler keeps them in sections of their own, by size."""
    floats: set[float] = set()
    dump = run_tool(["objdump", "-s", built.object_file.name], built.object_file.parent)
    for size, rows in re.findall(r"section \.rodata\.cst([48]):\n((?: .*\n)*)", dump):
        data = bytes.fromhex("".join(row[6:41] for row in rows.splitlines()))
        floats.update(value for (value,) in struct.iter_unpack("f" if size == "4" else "d", data))
    return frozenset(value for value in floats if math.isfinite(value) and abs(value) > 1e-30)


def _of_function(function: Function) -> Constants:
    graph, code = graph_of(function), function.body.instructions
    by_parameters = {graph.definitions[slot][0] for slots in graph.choices.values() for slot in slots}
    # `flags & 8` and `mode - 3 < 2` keep their constants one step before the comparison.
    before = {each for test in by_parameters for slot in test.reads for each in graph.definitions[slot]}
    scalars = {value for each in by_parameters for value in _constants(each, graph)}
    scalars |= {abs(value) for each in before if each.opcode in ("and", "add") for value in _immediates(each)}
    comparisons = (each for each in code if each.opcode in _COMPARING)
    others = [value for each in comparisons for value in _constants(each, graph)]
    # A clamp of a parameter is no choice, so the integers of `min` and `max` count for both.
    clamps = (each for each in code if each.opcode in ("min", "max"))
    scalars |= {value for each in clamps for value in _constants(each, graph)}
    return Constants(
        frozenset(value for value in scalars if isinstance(value, int)),
        frozenset(value for value in others if isinstance(value, int)),
        frozenset(value for value in others if isinstance(value, float) and math.isfinite(value)),
        frozenset(value for each in code if each.opcode == "div" for value in _immediates(each)),
        any(each.opcode == "cvt" and not _TO_WHOLE.isdisjoint(each.modifiers) for each in code),
        any(_is_narrowing(each) and _is_counted(each, graph) for each in code),
        any(_is_narrowing(each) and _is_grid_index(each, graph) for each in code),
    )


def _is_narrowing(instruction: Instruction) -> bool:
    if instruction.opcode == "and":
        return any(0xF000 <= value <= 0xFFFF for value in _immediates(instruction))
    kinds = set(instruction.types)
    return instruction.opcode == "cvt" and bool(kinds & {"s16", "u16"}) and not any("f" in each for each in kinds)


def _is_counted(instruction: Instruction, graph: Graph) -> bool:
    """Whether its operand grows with the grid or with a loop, and does not come from memory."""
    seen, stack, grows = {instruction}, [instruction], False
    while stack:
        each = stack.pop()
        if (each.opcode == "ld" and "param" not in each.modifiers) or any("f" in kind for kind in each.types):
            return False
        grows |= any(isinstance(operand, Symbol) and "ctaid" in operand.name for operand in each.operands)
        for slot in (slot for slot in each.reads if graph.function.body.register_bits[slot] > 1):
            grows |= len(graph.definitions[slot]) > 1
            stack += [source for source in graph.definitions[slot] if source not in seen]
            seen.update(graph.definitions[slot])
    return grows


def _is_grid_index(instruction: Instruction, graph: Graph) -> bool:
    """Whether its operand is `blockIdx.x`, scaled and shifted."""
    steps = [instruction]
    for each in steps:
        sources = (source for slot in each.reads for source in graph.definitions[slot] if source.opcode in _AFFINE)
        steps += [source for source in dict.fromkeys(sources) if source not in steps]
    return any(Symbol("%ctaid.x") in each.operands for each in steps)


def _constants(instruction: Instruction, graph: Graph) -> list[int | float]:
    """With those that it reads from a register, as nvcc has `fminf(x, 6.0f)` do."""
    moves = (found[0] for slot in instruction.reads if len(found := graph.definitions[slot]) == 1)
    return [value for each in (instruction, *(m for m in moves if m.opcode == "mov")) for value in _immediates(each)]


def _immediates(instruction: Instruction) -> list[int | float]:
    texts = (each.text.lower() for each in instruction.operands if isinstance(each, Immediate))
    return [value for text in texts if (value := _number(text)) is not None]


def _number(text: str) -> int | float | None:
    with contextlib.suppress(ValueError, struct.error):
        if text[:2] in _FLOAT_BYTES:
            return float(struct.unpack(_FLOAT_BYTES[text[:2]], bytes.fromhex(text[2:]))[0])
        return int(text.rstrip("u"), 0)
    return None


def _signed(bits: int) -> int:
    width = 32 if bits < 1 << 32 else 64
    return bits - (1 << width) if bits >> (width - 8) == 0xFF else bits
