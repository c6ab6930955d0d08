"""Turns instructions into closures that advance a group of lanes. Branches and barriers are the scheduler's."""

from optiml.emulator.flow import Graph
from optiml.emulator.instructions import (
    bitwise,
    bulk,
    compare,
    convert,
    floating,
    integer,
    mbarrier,
    tensor,
    transfer,
    warp,
    wgmma,
)
from optiml.emulator.instructions.operands import Step, is_floating
from optiml.emulator.lanes import select
from optiml.emulator.ptx import SINK, Instruction, Register
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Group

_WITHOUT_EFFECT = frozenset(
    {"griddepcontrol", "nanosleep", "prefetch", "prefetchu", "createpolicy", "applypriority", "setmaxnreg", "pmevent"}
)
_UNTYPED = bitwise.DECODERS | compare.DECODERS | convert.DECODERS | warp.DECODERS | tensor.DECODERS
_UNTYPED |= {"mbarrier": mbarrier.decode, "wgmma": wgmma.decode}


def decode(instruction: Instruction, graph: Graph) -> Step:
    """An instruction that cannot be run becomes a step that says so, if any lane ever reaches it."""
    try:
        step = _decode(instruction, graph)
    except (CannotRunError, LookupError, ValueError, StopIteration):  # the others: operands of an unknown form
        step = _refusal(instruction)
    if not wgmma.accumulators(graph).isdisjoint(instruction.reads + instruction.writes):
        step = _following_accumulators(step, instruction)
    return _guarded(step, instruction, instruction.guard) if instruction.guard else step


def _decode(instruction: Instruction, graph: Graph) -> Step:
    opcode = instruction.opcode
    if opcode in _UNTYPED:
        return _UNTYPED[opcode](instruction)
    if opcode == "cp" and "bulk" in instruction.modifiers:
        return bulk.decode(instruction)
    if opcode == "cp" and "mbarrier" in instruction.modifiers:
        return mbarrier.arrive_after_copies(instruction)
    if opcode in transfer.DECODERS:
        return transfer.DECODERS[opcode](instruction, graph)
    family = floating.DECODERS if instruction.types and is_floating(instruction.types[0]) else integer.DECODERS
    if opcode in family:
        return family[opcode](instruction)
    if instruction.name == "griddepcontrol.wait":
        return _await_previous_kernel
    if opcode in _WITHOUT_EFFECT:
        return lambda group: None
    if opcode in ("trap", "brkpt"):
        return _trap(instruction)
    raise CannotRunError


def _await_previous_kernel(group: Group) -> None:
    """It has always finished here, so only the race check cares."""
    if group.batch.races:
        group.batch.races.await_previous_kernel(group.lanes)


def _following_accumulators(step: Step, instruction: Instruction) -> Step:
    def followed(group: Group) -> None:
        step(group)
        if (races := group.batch.races) and (races.engines.accumulators or instruction.opcode == "wgmma"):
            races.engines.follow_accumulators(instruction, group.lanes)

    return followed


def _trap(instruction: Instruction) -> Step:
    def step(group: Group) -> None:
        raise group.batch.stop("trap", instruction.site, f"{group.batch.who(group.lanes.index[0])} executes a trap")

    return step


def _refusal(instruction: Instruction) -> Step:
    def step(group: Group) -> None:
        kernel = group.batch.launch.kernel.name
        raise CannotRunError(f"The emulator cannot run {instruction.name} in {kernel} at {instruction.site}.")

    return step


def _guarded(step: Step, instruction: Instruction, guard: Register) -> Step:
    slots = [slot for slot in instruction.writes if slot != SINK]

    def guarded(group: Group) -> None:
        everyone, registers = group.lanes, group.registers
        holding, failing = everyone.split(registers[guard.slot])
        chosen = failing if guard.negated else holding
        if chosen is everyone:
            step(group)
        elif chosen:
            before = [registers[slot] for slot in slots]
            group.lanes = chosen
            step(group)
            group.lanes = everyone
            for slot, old in zip(slots, before, strict=True):
                registers[slot] = select(chosen.mask, registers[slot], old)

    return guarded
