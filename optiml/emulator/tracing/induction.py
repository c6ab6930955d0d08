"""Which registers of a loop can move by constant steps, and which comparisons end it."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from optiml.emulator.flow import Block, Loop
from optiml.emulator.instructions.operands import is_floating
from optiml.emulator.ptx import Immediate, Instruction, Register

_LINEAR = frozenset({"add", "sub", "mov", "cvt", "cvta", "mad"})
_SYNONYMS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_OPPOSITES = {"lt": "ge", "ge": "lt", "le": "gt", "gt": "le", "eq": "ne", "ne": "eq"}


@dataclass(frozen=True, eq=False)
class Condition:
    """An integer comparison that must hold for the loop to go on."""

    comparison: Instruction
    relation: str
    inputs: frozenset[int]  # the carried registers that it depends on
    loaded: tuple[bool, ...]  # whether each side depends on memory
    widened: tuple[Instruction, ...]  # the conversions that make its sides from narrower integers


class Induction:
    def __init__(self, loop: Loop) -> None:
        self._definitions: dict[int, list[Instruction]] = defaultdict(list)
        self._blocks: dict[Instruction, Block] = {}
        for block in loop.blocks:
            for instruction in block.instructions:
                self._blocks[instruction] = block
                for slot in instruction.writes:
                    self._definitions[slot].append(instruction)
        self._loop, self._carried = loop, set(loop.carried)
        self.counters = [slot for slot in loop.carried if self._is_counter(slot)]
        self.conditions: dict[Block, list[Condition]] = defaultdict(list)  # by the block that evaluates them
        self.has_other_exits = False
        for block in loop.blocks:
            if block.terminator and block.terminator.guard and not loop.blocks.issuperset(block.successors):
                guard = block.terminator.guard
                self._require(guard, holds=block.next not in loop.blocks)

    def _is_counter(self, slot: int) -> bool:
        """Whether it changes by sums alone. A ring index also goes 0, 1, 2, but through a select or a remainder."""
        seen, stack = {slot}, [slot]
        while stack:
            for instruction in self._definitions[stack.pop()]:
                if any(is_floating(kind) or kind == "pred" for kind in instruction.types):
                    return False
                is_reset = instruction.opcode == "mov" and isinstance(instruction.operands[1], Immediate)
                if instruction.opcode not in _LINEAR:
                    if slot in self._ancestors(instruction.reads):
                        return False
                elif is_reset and slot in instruction.writes:
                    return False
                else:
                    stack += set(instruction.reads) - seen
                    seen.update(instruction.reads)
        return True

    def _ancestors(self, slots: tuple[int, ...]) -> set[int]:
        seen, stack = set(slots), list(slots)
        while stack:
            for instruction in self._definitions[stack.pop()]:
                stack += set(instruction.reads) - seen
                seen.update(instruction.reads)
        return seen

    def _require(self, predicate: Register, holds: bool) -> None:
        holds ^= predicate.negated
        sources = self._definitions[predicate.slot]
        if not sources:  # the same on every trip
            return
        source = sources[0]
        operands = [operand for operand in source.operands[1:] if isinstance(operand, Register)]
        if len(sources) > 1 or predicate.slot in self._carried:
            self.has_other_exits = True
        elif source.opcode in ("not", "mov", "and" if holds else "or"):
            for operand in operands:
                self._require(operand, holds ^ (source.opcode == "not"))
        elif condition := self._condition(source, holds):
            self.conditions[self._blocks[source]].append(condition)
        else:
            self.has_other_exits = True

    def _condition(self, source: Instruction, holds: bool) -> Condition | None:
        if source.opcode != "setp" or len(source.operands) != 3 or is_floating(source.types[0]):
            return None
        sides = [self._ancestors((side.slot,) if isinstance(side, Register) else ()) for side in source.operands[1:]]
        inputs = frozenset().union(*sides) & self._carried
        loaded = tuple(
            any(
                each.opcode in ("ld", "atom") and "param" not in each.modifiers
                for slot in side
                for each in self._definitions[slot]
            )
            for side in sides
        )
        moves = any(side & self._carried and not from_memory for side, from_memory in zip(sides, loaded, strict=True))
        if self._blocks[source].loop is not self._loop or not moves or not inputs.issubset(self.counters):
            return None
        relation = _SYNONYMS.get(source.modifiers[0], source.modifiers[0])
        compared = (side.slot for side in source.operands[1:] if isinstance(side, Register))
        widened = (each for slot in compared for each in self._definitions[slot] if each.opcode == "cvt")
        widened = (each for each in widened if each.types[0] in ("s64", "u64") and each.types[1] in ("s32", "u32"))
        return Condition(source, relation if holds else _OPPOSITES[relation], inputs, loaded, tuple(widened))


@functools.lru_cache(maxsize=1024)
def induction_of(loop: Loop) -> Induction:
    return Induction(loop)
