"""A function's basic blocks, loops and live registers.

Blocks are numbered so that always running the lowest-numbered one brings divergent lanes back together: each
comes after its predecessors, and a loop's blocks come before whatever follows the loop.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from optiml.emulator.ptx import Function, Instruction

TERMINATORS = frozenset({"bra", "brx", "ret", "exit", "call", "bar", "barrier"})
COLLECTIVES = frozenset(
    {"shfl", "vote", "match", "redux", "elect", "mma", "wmma", "ldmatrix", "stmatrix", "movmatrix", "wgmma"}
)
STRONG = frozenset({"volatile", "relaxed", "acquire", "release", "acq_rel", "mmio"})
_JOINING = ("and.pred", "or.pred")
_HEAVY_STEPS = 100  # what a warpgroup's product or a bulk copy costs the emulator, in ordinary instructions


@dataclass(eq=False)
class Block:
    instructions: list[Instruction]  # without the terminator
    terminator: Instruction | None = None
    targets: list["Block"] = field(default_factory=list)
    next: "Block | None" = None  # where lanes go that do not branch
    number: int = 0
    loop: "Loop | None" = None  # the innermost one around it
    enters: "Loop | None" = None  # set on the empty block through which a loop is entered
    repeats: "Loop | None" = None  # set on the empty block in which a loop's back edges meet
    live: int = 0  # a bit for each register that is live on entry
    steps: list[Callable[[Any], None]] | None = None  # decoded on first use

    @property
    def successors(self) -> list["Block"]:
        return [*self.targets, self.next] if self.next else self.targets

    @functools.cached_property
    def code(self) -> list[Instruction]:
        return [*self.instructions, self.terminator] if self.terminator else self.instructions

    @functools.cached_property
    def work(self) -> int:
        heavy = ("mma_async" in each.modifiers or ("bulk" in each.modifiers and each.reads) for each in self.code)
        return sum(_HEAVY_STEPS if is_heavy else 1 for is_heavy in heavy)

    @functools.cached_property
    def live_slots(self) -> list[int]:
        return [slot for slot, bit in enumerate(reversed(bin(self.live))) if bit == "1"]

    @functools.cached_property
    def collectives(self) -> frozenset[str]:
        return COLLECTIVES.intersection(instruction.opcode for instruction in self.instructions)

    @functools.cached_property
    def only_returns(self) -> bool:
        last = self.terminator
        return not self.instructions and last is not None and last.opcode == "ret" and last.guard is None

    def reaches(self, other: "Block") -> bool:
        """Without going round a loop."""
        seen, stack = {self}, [self]
        while stack:
            block = stack.pop()
            found = [] if block.repeats else [successor for successor in block.successors if successor not in seen]
            seen.update(found)
            stack += found
        return other in seen


@dataclass(eq=False)
class Loop:
    header: Block
    blocks: set[Block]
    outermost: bool

    @functools.cached_property
    def code(self) -> list[Instruction]:
        return [each for block in sorted(self.blocks, key=lambda block: block.number) for each in block.code]

    @functools.cached_property
    def carried(self) -> list[int]:
        """The registers whose values pass from one trip to the next."""
        written = {slot for instruction in self.code for slot in instruction.writes}
        return [slot for slot in self.header.live_slots if slot in written]

    @functools.cached_property
    def polls(self) -> list[Instruction]:
        """The instructions with which it might be waiting for another thread."""
        fenced = any(each.opcode in ("fence", "membar") for each in self.code)
        loads = [each for each in self.code if each.opcode == "ld" and (fenced or STRONG & {*each.modifiers})]
        return loads + [each for each in self.code if each.opcode == "atom" or is_mbarrier_wait(each)]

    @functools.cached_property
    def awaits_mbarrier(self) -> bool:
        return any(is_mbarrier_wait(each) for block in self.blocks if block.loop is self for each in block.instructions)


class Graph:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.blocks = _order(_split(function.body.instructions))
        _find_live_registers(self.blocks)

    @functools.cached_property
    def read_slots(self) -> set[int]:
        return {slot for instruction in self.function.body.instructions for slot in instruction.reads}

    @functools.cached_property
    def definitions(self) -> dict[int, list[Instruction]]:
        found = defaultdict(list)
        for instruction in self.function.body.instructions:
            for slot in instruction.writes:
                found[slot].append(instruction)
        return found

    @functools.cached_property
    def users(self) -> dict[int, list[Instruction]]:
        found = defaultdict(list)
        for instruction in self.function.body.instructions:
            for slot in instruction.reads:
                found[slot].append(instruction)
        return found

    @functools.cached_property
    def choices(self) -> dict[Block, list[int]]:
        """The predicates that the parameters alone decide. nvcc turns many a size guard into a select, not a branch."""
        fixed: set[int] = set()
        found: dict[Block, list[int]] = defaultdict(list)
        for block in self.blocks:
            for each in block.instructions:
                is_parameter = each.opcode == "ld" and "param" in each.modifiers and self.function.is_kernel
                is_derived = each.opcode not in ("ld", "atom") and each.reads and fixed.issuperset(each.reads)
                if (is_parameter or is_derived) and all(len(self.definitions[slot]) == 1 for slot in each.writes):
                    fixed.update(each.writes)
                    found[block] += each.writes[:1] if each.opcode == "setp" or each.name in _JOINING else ()
        return {block: slots for block, slots in found.items() if slots}


@functools.lru_cache(maxsize=256)
def graph_of(function: Function) -> Graph:
    return Graph(function)


def is_mbarrier_wait(instruction: Instruction) -> bool:
    return "try_wait" in instruction.modifiers or "test_wait" in instruction.modifiers


def _split(instructions: list[Instruction]) -> Block:
    """The entry block, linked to all the others."""
    leaders = {0} | {target for instruction in instructions for target in instruction.targets}
    leaders |= {at + 1 for at, instruction in enumerate(instructions[:-1]) if instruction.opcode in TERMINATORS}
    starts = sorted(leaders)
    ends = [*starts[1:], len(instructions)]
    blocks = {start: Block(instructions[start:end]) for start, end in zip(starts, ends, strict=True)}
    for block, end in zip(blocks.values(), ends, strict=True):
        last = block.instructions[-1]
        if last.opcode in TERMINATORS:
            block.terminator = block.instructions.pop()
            block.targets = [blocks[target] for target in last.targets]
        if last.guard or last.opcode not in ("bra", "brx", "ret", "exit"):
            block.next = blocks[end]
    return Block([], next=blocks[0])


def _reverse_postorder(entry: Block) -> list[Block]:
    seen, finished, stack = {entry}, [], [(entry, iter(entry.successors))]
    while stack:
        block = next((block for block in stack[-1][1] if block not in seen), None)
        if block is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(block)
            stack.append((block, iter(block.successors)))
    return finished[::-1]


def _order(entry: Block) -> list[Block]:
    blocks = _reverse_postorder(entry)
    rank: dict[Block, float] = {block: at for at, block in enumerate(blocks)}
    predecessors = defaultdict(list)
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    nest: dict[Block, tuple[float, ...]] = dict.fromkeys(blocks, ())  # the headers around a block, outermost first
    loops: dict[float, Loop] = {}
    for header in blocks:
        stack = [block for block in predecessors[header] if rank[block] >= rank[header]]
        if not stack:
            continue
        loop = loops[rank[header]] = Loop(header, {header}, outermost=not nest[header])
        while stack:
            block = stack.pop()
            if block not in loop.blocks and rank[block] > rank[header]:
                loop.blocks.add(block)
                stack += predecessors[block]
        for block in loop.blocks:
            nest[block] += (rank[header],)
            block.loop = loop
    for loop in loops.values():
        header = loop.header
        door, latch = Block([], next=header, enters=loop), Block([], next=header, loop=loop, repeats=loop)
        for block in predecessors[header]:
            detour = latch if block in loop.blocks else door
            block.targets = [detour if target is header else target for target in block.targets]
            block.next = detour if block.next is header else block.next
        nest[door] = nest[latch] = nest[header]
        rank[door], rank[latch] = -1, math.inf
        loop.blocks.add(latch)
        for outer in nest[header][:-1]:
            loops[outer].blocks |= {door, latch}
    ordered = sorted(rank, key=lambda block: (*nest[block], rank[block]))
    for number, block in enumerate(ordered):
        block.number = number
    return ordered


def _find_live_registers(blocks: list[Block]) -> None:
    kept = {}
    for block in blocks:
        read: set[int] = set()
        written: set[int] = set()
        for instruction in reversed(block.code):
            read.difference_update(instruction.writes)
            read.update(instruction.reads)
            written.update(instruction.writes)
        block.live = sum(1 << slot for slot in read)
        kept[block] = ~sum(1 << slot for slot in written)
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            live = block.live
            for successor in block.successors:
                live |= successor.live & kept[block]
            changed |= live != block.live
            block.live = live
