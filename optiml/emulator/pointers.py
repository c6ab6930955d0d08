"""What the code of a function shows of its accesses: which are signals between threads, and what they point into."""

import functools
from collections import defaultdict
from typing import TypeVar

from optiml.emulator.flow import STRONG, Graph, Loop
from optiml.emulator.ptx import Address, Immediate, Instruction, Local, Operand, Register, Symbol, Vector

T = TypeVar("T")
_CARRIERS = frozenset({"mov", "cvta", "cvt", "add", "sub", "mad", "selp", "and", "or", "xor"})  # of a pointer


def is_strong(access: Instruction, graph: Graph) -> bool:
    """Whether a load or store may meet another thread's with nothing to order them.

    `volatile` is as often a charm against missing barriers, so it counts only where some loop waits for a value.
    """
    if access.opcode == "st" and "volatile" in access.modifiers:
        has_calls = any(each.opcode == "call" for each in graph.function.body.instructions)
        return bool(_polls(graph)) or has_calls or not graph.function.is_kernel
    if "volatile" in access.modifiers:
        return access in _polls(graph) or access in _peeks(graph)
    return bool({*STRONG, "cv"} & {*access.modifiers}) or access in _peeks(graph)


def unused_ends(load: Instruction, graph: Graph) -> tuple[int, int]:
    """How many elements at the start and the end of a vector are never read. nvcc widens three floats to four."""
    used = [at for at, slot in enumerate(load.writes) if slot in graph.read_slots]
    return (used[0], len(load.writes) - 1 - used[-1]) if used and isinstance(load.operands[0], Vector) else (0, 0)


def variable_of(access: Instruction, graph: Graph) -> str:
    """The symbol that an address derives from, if there is just one."""
    base = _address(access).base
    if isinstance(base, Symbol):
        return base.name
    origins = _origins(graph).get(base.slot, ()) if isinstance(base, Register) else ()
    return next(iter(origins)) if len(origins) == 1 else ""


def local_array_of(access: Instruction, graph: Graph) -> range | None:
    """The bytes of a kernel's stack frame that an address must stay in, if it derives from just one array."""
    base = _address(access).base
    arrays = _local_arrays(graph).get(base.slot, ()) if isinstance(base, Register) else ()
    return next(iter(arrays)) if len(arrays) == 1 and graph.function.is_kernel else None


@functools.lru_cache(maxsize=256)
def _local_arrays(graph: Graph) -> dict[int, set[range]]:
    """PTX has one variable for them all, and finds each by adding a constant to its address."""
    starts: dict[Instruction, int] = {}
    ends = set()
    for move in (each for each in graph.function.body.instructions if each.opcode == "mov"):
        if isinstance(depot := move.operands[1], Local):
            ends.add(depot.offset + depot.nbytes)
            for user in (each for each in graph.users.get(move.writes[0], ()) if each.opcode == "add"):
                if isinstance(constant := user.operands[2], Immediate):
                    starts[user] = depot.offset + int(constant.text, 0)
    ends.update(starts.values())
    arrays = [(each, range(at, min((end for end in ends if end > at), default=at))) for each, at in starts.items()]
    return _carried(arrays, graph)


@functools.lru_cache(maxsize=256)
def _origins(graph: Graph) -> dict[int, set[str]]:
    symbols = [
        (instruction, operand.name)
        for instruction in graph.function.body.instructions
        for operand in instruction.operands
        if isinstance(operand, Symbol) and not operand.name.startswith("%")
    ]
    return _carried(symbols, graph)


def _carried(stack: list[tuple[Instruction, T]], graph: Graph) -> dict[int, set[T]]:
    """For each register, the origins of the pointers that may reach it from these instructions."""
    origins: dict[int, set[T]] = defaultdict(set)
    while stack:
        instruction, name = stack.pop()
        for slot in instruction.writes if instruction.opcode in _CARRIERS else ():
            if name not in origins[slot]:
                origins[slot].add(name)
                stack += [(user, name) for user in graph.users.get(slot, ())]
    return origins


@functools.lru_cache(maxsize=256)
def _polls(graph: Graph) -> set[Instruction]:
    """What the waiting loops read, and the same reads before them, where the compiler peels a trip."""
    loops = (block.enters for block in graph.blocks if block.enters)
    polls = {poll for loop in loops if _waits(loop, graph) for poll in loop.polls}
    places = {place for poll in polls for place in (poll.site, _pointer(poll, graph))}
    loads = (each for each in graph.function.body.instructions if each.opcode == "ld" and "volatile" in each.modifiers)
    return polls | {load for load in loads if places & {load.site, _pointer(load, graph)}}


def _waits(loop: Loop, graph: Graph) -> bool:
    """Whether its end depends on what it polls. A loop with a barrier has no need to wait for its own block."""
    has_barrier = any(each.opcode in ("bar", "barrier") and "warp" not in each.modifiers for each in loop.code)
    polls, code = {poll for poll in loop.polls if not (has_barrier and "shared" in poll.modifiers)}, set(loop.code)
    seen = {
        block.terminator for block in loop.blocks if block.terminator and not loop.blocks.issuperset(block.successors)
    }
    stack = list(seen) if polls else []
    while stack:
        sources = {source for slot in stack.pop().reads for source in graph.definitions.get(slot, ())} & code - seen
        seen |= sources
        stack += sources
    return not polls.isdisjoint(seen)


@functools.lru_cache(maxsize=256)
def _peeks(graph: Graph) -> set[Instruction]:
    """Loads that only guess for an atomic on the same address, as before a loop of atomicCAS."""
    guessed, loads = set(), set()
    for instruction in reversed([each for block in graph.blocks for each in block.instructions]):
        if instruction.opcode in ("atom", "red") and not {"add", "inc", "dec"} & {*instruction.modifiers}:
            guessed.add(_pointer(instruction, graph))
        elif guessed and instruction.opcode == "ld" and _pointer(instruction, graph) in guessed:
            loads.add(instruction)
    return loads


def _address(access: Instruction) -> Address:
    return next(operand for operand in access.operands if isinstance(operand, Address))


def _pointer(access: Instruction, graph: Graph) -> object:
    address = _address(access)
    return _expression(address.base, graph, depth=4), address.offset


def _expression(operand: Operand, graph: Graph, depth: int) -> object:
    sources = graph.definitions.get(operand.slot, []) if isinstance(operand, Register) else []
    if len(sources) != 1 or not depth or sources[0].opcode not in ("mov", "cvta", "add"):
        return operand
    parts = tuple(_expression(part, graph, depth - 1) for part in sources[0].operands[1:])
    return parts[0] if len(parts) == 1 else parts
