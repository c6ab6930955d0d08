"""Calls of device functions. Arguments and results are copied between stack frames in local memory."""

import ctypes
import functools

import numpy as np

from optiml.emulator.flow import Graph, graph_of
from optiml.emulator.instructions.operands import U64, reader, unsigned
from optiml.emulator.memory import FUNCTION_WINDOW
from optiml.emulator.ptx import Function, Instruction, Local, Operand, Symbol, Vector
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Batch, Caller, Group

MAX_DEPTH = 64


@functools.lru_cache(maxsize=256)
def _blank_registers(graph: Graph, word: int) -> list[np.ndarray]:
    blanks = {bits: np.full(2, word, np.uint32).view(unsigned(bits))[:1] for bits in (8, 16, 32, 64)}
    blanks[1] = np.zeros(1, bool)
    return [blanks.get(bits, blanks[64]) for bits in graph.function.body.register_bits]


def blank_registers(batch: Batch, graph: Graph) -> list[np.ndarray]:
    """Zeros would let a sum that nothing starts come out right. A trace judges no values, and keeps them."""
    return _blank_registers(graph, 0 if batch.recorder else batch.run.undefined()).copy()


def call(group: Group, instruction: Instruction) -> list[Group]:
    """The group's lanes, at the start of what they call, or after the call if there is nothing to run."""
    _, target, arguments = _parts(instruction)
    functions = group.batch.launch.kernel.unit.functions
    if isinstance(target, Symbol):
        if target.name in functions:
            return [_enter(group, functions[target.name], arguments)]
        _call_builtin(group, instruction, target.name, arguments)
        assert group.block.next
        group.block = group.block.next
        return [group]
    pointers, by_pointer = reader(target, U64)(group), dict(enumerate(functions.values(), FUNCTION_WINDOW))
    groups = []
    for pointer in np.unique(group.lanes.pick(pointers)).tolist():
        lanes = group.lanes.split(pointers == pointer)[0]
        assert lanes
        if pointer not in by_pointer:
            text = f"{group.batch.who(lanes.index[0])} calls {pointer:#x}, which is not a device function"
            raise group.batch.stop("out_of_bounds", instruction.site, text)
        groups.append(_enter(group.fork(lanes), by_pointer[pointer], arguments))
    return groups


def leave(group: Group) -> None:
    caller = group.callers[-1]
    assert caller.block.terminator and caller.block.next
    results = _parts(caller.block.terminator)[0]
    _copy(group, group.graph.function.body.results, group.frame, results, caller.frame)
    group.graph, group.block, group.frame = caller.graph, caller.block.next, caller.frame
    group.registers, group.callers, group.path = caller.registers.copy(), group.callers[:-1], group.path[:-2]


def _parts(instruction: Instruction) -> tuple[list[Local], Operand, list[Local]]:
    def places(operands: tuple[Operand, ...]) -> list[Local]:
        items = operands[0].items if operands and isinstance(operands[0], Vector) else ()
        if not all(isinstance(item, Local) for item in items):
            raise CannotRunError(f"The call at {instruction.site} passes registers, which the emulator cannot do.")
        return [item for item in items if isinstance(item, Local)]

    at = int(isinstance(instruction.operands[0], Vector))
    return places(instruction.operands[:at]), instruction.operands[at], places(instruction.operands[at + 1 :])


def _enter(group: Group, function: Function, arguments: list[Local]) -> Group:
    if len(group.callers) >= MAX_DEPTH:
        raise CannotRunError(f"Calls of {function.name} nest more than {MAX_DEPTH} deep.")
    batch, graph = group.batch, graph_of(function)
    frame = group.frame + group.graph.function.body.frame_bytes
    batch.reserve_stack(frame + function.body.frame_bytes)
    _copy(group, arguments, group.frame, function.body.parameters, frame)
    callers = (*group.callers, Caller(group.graph, group.block, group.registers, group.frame))
    path = (*group.path, group.block.number, batch.launch.symbols[function.name])
    return Group(batch, graph, graph.blocks[0], group.lanes, blank_registers(batch, graph), callers, path, frame)


def _copy(group: Group, sources: list[Local], source_frame: int, targets: list[Local], target_frame: int) -> None:
    stacks, lanes = group.batch.stacks, group.lanes.index
    for source, target in zip(sources, targets, strict=False):
        start, to, nbytes = (
            source_frame + source.offset,
            target_frame + target.offset,
            min(source.nbytes, target.nbytes),
        )
        stacks[lanes, to : to + nbytes] = stacks[lanes, start : start + nbytes]


def _call_builtin(group: Group, instruction: Instruction, name: str, arguments: list[Local]) -> None:
    batch, lane = group.batch, group.lanes.index[0]
    if name == "__assertfail":
        start = group.frame + arguments[0].offset
        pointer = int(batch.stacks[lane, start : start + 8].view(U64)[0])
        condition = ctypes.string_at(pointer).decode(errors="replace") if batch.memory.find(pointer) else "?"
        raise batch.stop("trap", instruction.site, f"{batch.who(lane)} fails the assertion `{condition}`")
    if name != "vprintf":
        raise CannotRunError(f"The emulator cannot run the device function {name}, called at {instruction.site}.")
