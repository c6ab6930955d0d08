"""Counters and hot lines from the executed machine instructions.

ncu counts per instruction in one instrumented pass, under names that are the same on every chip. The hardware's
counters for the same totals would name no source line.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from optiml.core.records import HotLine

Cost = Literal["stalls", "excess_sectors", "bank_conflicts", "atomics", "instructions"]

OPCODES = {
    "fp32_instructions": "FADD FADD32I FMUL FMUL32I FFMA FFMA32I FMNMX FSEL FSET FSETP FCHK FSWZADD",
    "fp64_instructions": "DADD DMUL DFMA DSETP DMNMX",
    "integer_instructions": "IADD IADD3 IADD32I IMAD IMUL IABS IMNMX ISETP IDP LEA LOP LOP3 SHF SHL SHR SEL PRMT SGXT "
    "BMSK VIADD VIMNMX VIADDMNMX VABSDIFF",
    "sfu_instructions": "MUFU",
    "barriers": "BAR",
    "shuffles": "SHFL",
}
CLASS_OF = {opcode: counter for counter, opcodes in OPCODES.items() for opcode in opcodes.split()}
FLOPS_PER_LANE = {
    **dict.fromkeys(["FADD", "FADD32I", "FMUL", "FMUL32I"], ("fp32_flops", 1)),
    **dict.fromkeys(["FFMA", "FFMA32I"], ("fp32_flops", 2)),
    **dict.fromkeys(["DADD", "DMUL"], ("fp64_flops", 1)),
    "DFMA": ("fp64_flops", 2),
}
TENSOR_SHAPE = re.compile(r"\.(\d+(?=x)|16|8)x?(\d+(?=x)|8)x?(\d+)")  # m, n, k of ".64x128x16" or ".16816"
ATOMICS = {"ATOM", "ATOMG", "RED", "REDG"}
COUNTERS = [
    *OPCODES,
    *("instructions", "active_lanes", "tensor_instructions", "fp32_flops", "fp64_flops", "tensor_flops"),
    *("global_load_requests", "global_load_sectors", "global_store_requests", "global_store_sectors"),
    *("global_ideal_sectors", "global_lines", "local_requests", "atomic_requests", "atomic_sectors", "atomic_lanes"),
    *("shared_requests", "shared_wavefronts", "bank_conflicts", "shared_atomic_requests"),
]
HOT_SHARE = 0.1
HOT_LINES_PER_COST = INSTRUCTIONS_PER_LINE = 3


@dataclass(frozen=True)
class Instruction:
    """One machine instruction, with its totals over the grid."""

    mnemonic: str  # with modifiers: "HMMA.16816.F32"
    place: tuple[str, int] | None  # file and line
    executed: float = 0  # per warp, whatever its predicate
    lanes: float = 0  # whose predicate was true
    lines: float = 0
    sectors: float = 0
    ideal_sectors: float = 0
    wavefronts: float = 0
    ideal_wavefronts: float = 0
    stall_samples: float = 0
    text: str = ""  # with its operands

    @property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]


def count(instructions: Sequence[Instruction]) -> dict[str, float]:
    if not any(instruction.executed for instruction in instructions):
        return {}  # the kernel was only sampled
    totals = dict.fromkeys(COUNTERS, 0.0)
    for instruction in instructions:
        for counter, amount in (*_arithmetic(instruction), *_memory(instruction)):
            totals[counter] += amount
    if totals["tensor_instructions"] and not totals["tensor_flops"]:
        del totals["tensor_flops"]  # some tensor instructions take their shape from a descriptor
    return totals


def hot_lines(instructions: Sequence[Instruction]) -> tuple[HotLine, ...]:
    costs: dict[Cost, list[float]] = {
        "stalls": [each.stall_samples for each in instructions],
        "excess_sectors": [max(0, each.sectors - each.ideal_sectors) for each in instructions],
        "bank_conflicts": [max(0, each.wavefronts - each.ideal_wavefronts) for each in instructions],
        "atomics": [each.lanes * (each.opcode in {*ATOMICS, "ATOMS"}) for each in instructions],
        "instructions": [each.executed for each in instructions],
    }
    found = []
    for cost, amounts in costs.items():
        total = sum(amounts)
        by_place: Counter[tuple[str, int]] = Counter()
        for instruction, amount in zip(instructions, amounts, strict=True):
            if instruction.place and amount:
                by_place[instruction.place] += round(amount)
        costliest = sorted(zip(amounts, instructions, strict=True), key=lambda pair: -pair[0])
        for place, amount in by_place.most_common(HOT_LINES_PER_COST):
            texts = [each.text for own, each in costliest if own and each.place == place][:INSTRUCTIONS_PER_LINE]
            found += [HotLine(*place, cost, amount / total, tuple(texts))] if amount >= HOT_SHARE * total else []
    return tuple(found)


def _arithmetic(instruction: Instruction) -> Iterator[tuple[str, float]]:
    opcode = instruction.opcode
    yield "instructions", instruction.executed
    yield "active_lanes", instruction.lanes
    if opcode in CLASS_OF:
        yield CLASS_OF[opcode], instruction.executed
    if opcode in FLOPS_PER_LANE:
        counter, flops = FLOPS_PER_LANE[opcode]
        yield counter, flops * instruction.lanes
    if opcode.endswith("MMA"):
        yield "tensor_instructions", instruction.executed
        if shape := TENSOR_SHAPE.search(instruction.mnemonic):
            warps = 4 if opcode.endswith("GMMA") else 1  # a warpgroup shares one product
            yield "tensor_flops", 2 * int(shape[1]) * int(shape[2]) * int(shape[3]) / warps * instruction.executed


def _memory(instruction: Instruction) -> Iterator[tuple[str, float]]:
    # A warp whose lanes are all predicated off executes the instruction, but makes no request.
    opcode = instruction.opcode
    if instruction.sectors:
        requests = min(instruction.executed, instruction.lines)
        if opcode in ATOMICS:
            yield "atomic_requests", requests
            yield "atomic_sectors", instruction.sectors
            yield "atomic_lanes", instruction.lanes
        else:
            kind = "store" if opcode.startswith("ST") else "load"
            yield f"global_{kind}_requests", requests
            yield f"global_{kind}_sectors", instruction.sectors
            yield "global_ideal_sectors", instruction.ideal_sectors
            yield "global_lines", instruction.lines
    if instruction.wavefronts:
        requests = min(instruction.executed, instruction.ideal_wavefronts)
        yield "shared_requests", requests
        yield "shared_wavefronts", instruction.wavefronts
        yield "bank_conflicts", max(0, instruction.wavefronts - instruction.ideal_wavefronts)
        if opcode == "ATOMS" or opcode in ATOMICS:
            yield "shared_atomic_requests", requests
    if opcode in {"LDL", "STL"}:
        yield "local_requests", min(instruction.executed, instruction.lanes)
