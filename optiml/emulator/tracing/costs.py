"""What the hardware issues for a basic block. The figures are estimates of what ptxas makes of each instruction."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from optiml.emulator.flow import Block, Graph
from optiml.emulator.instructions.operands import is_floating
from optiml.emulator.instructions.tensor import shape_of
from optiml.emulator.instructions.transfer import space_of
from optiml.emulator.ptx import Address, Immediate, Instruction, Register, Site, Vector

Cost = dict[str, float]  # instructions by pipe; "other" is loads, stores and control

_FREE = frozenset({"mov", "cvta", "createpolicy"})
_SPECIAL = frozenset({"ex2", "lg2", "sin", "cos", "tanh", "rsqrt", "rcp", "sqrt", "div"})
_MOVEMENT = frozenset(
    {"ld", "ldu", "st", "atom", "red", "cp", "ldmatrix", "stmatrix", "movmatrix", "prefetch", "bra", "brx", "call"}
    | {"ret", "exit", "bar", "barrier", "fence", "membar", "shfl", "vote", "match", "redux", "griddepcontrol"}
    | {"wmma", "wgmma", "mbarrier", "elect", "setmaxnreg"}
)
_FLOPS = {"add": 1, "sub": 1, "mul": 1, "fma": 2, "mad": 2}
_WIDE_INTEGER = {"mul": 3, "mad": 4, "add": 1.5, "div": 60, "rem": 60}  # on 64 bits; others take 2
_TENSOR_COST = {"tf32": 2, "f64": 16, "s8": 0.5, "u8": 0.5, "e4m3": 0.5, "e5m2": 0.5}  # beside half precision
_WGMMA_SPEEDUP = 1.5  # over mma.sync, in whose terms `tensor_work` counts
_RESULT_CYCLES = {"fp32": 4, "integer": 5, "fp64": 8, "sfu": 18, "tensor": 18, "other": 2}
_SHORT_LOOP = 40  # instructions
_ON_CHIP_CYCLES = 25  # a shared load or a shuffle


@dataclass(frozen=True)
class BlockCost:
    per_warp: dict[str, float]
    per_thread: dict[str, float]
    by_site: dict[Site, float]


@dataclass(frozen=True)
class Latency:
    """How a block waits for global loads."""

    round_trips: int  # for its own
    needs: frozenset[int]  # registers from earlier blocks that it uses
    addresses: frozenset[int]  # those of them that its loads' addresses depend on
    pending: frozenset[int]  # registers whose loads it leaves in flight


def _floating(instruction: Instruction) -> Cost:
    opcode, pipe = instruction.opcode, "fp64" if instruction.types[-1] == "f64" else "fp32"
    if opcode in ("neg", "abs"):  # they become modifiers of an operand
        return {}
    if opcode not in _SPECIAL:
        return {pipe if opcode in _FLOPS or pipe == "fp64" else "integer": 1}
    if not {"approx", "full"} & {*instruction.modifiers}:
        return {"sfu": 1, pipe: 8 if pipe == "fp64" else 5, "other": 3}
    scales = opcode in ("sin", "cos", "div")
    guards_subnormals = "ftz" not in instruction.modifiers and opcode not in ("sin", "cos", "tanh")
    return {"sfu": 1, "fp32": scales + 2 * guards_subnormals, "integer": guards_subnormals}


def _conversion(instruction: Instruction) -> Cost:
    target, source = instruction.types[0], instruction.types[-1]
    if not is_floating(target) and not is_floating(source):
        return {"integer": 1} if target == "s64" else {}
    if "f64" in (target, source):
        return {"fp64": 1}
    rounds_to_integer = any(name in instruction.modifiers for name in ("rni", "rzi", "rmi", "rpi"))
    return {"sfu" if rounds_to_integer else "fp32": 1}


def _integer(instruction: Instruction) -> Cost:
    opcode, kind = instruction.opcode, instruction.types[0] if instruction.types else ""
    if kind == "pred":  # it mostly folds into a comparison
        return {}
    if opcode in ("div", "rem") and isinstance(instruction.operands[2], Immediate):
        return {"integer": 4}
    if kind.endswith("64"):
        return {"integer": _WIDE_INTEGER.get(opcode, 2)}
    if opcode in ("div", "rem"):
        return {"integer": 17, "sfu": 3}
    return {"sfu" if opcode in ("popc", "clz", "bfind", "brev") else "integer": 1}


def _pipes(instruction: Instruction) -> Cost:
    opcode = instruction.opcode
    if opcode in _FREE or (opcode in ("ld", "st") and space_of(instruction) == "param"):
        return {}
    if opcode == "bra" and not instruction.guard:
        return {"other": 0.5}
    if opcode == "mma" or {"mma", "mma_async"} & {*instruction.modifiers}:
        return {"tensor": 2 if opcode == "wmma" else 1}
    if opcode in _MOVEMENT:
        return {"other": 1}
    if opcode == "cvt":
        return _conversion(instruction)
    return _floating(instruction) if instruction.types and is_floating(instruction.types[-1]) else _integer(instruction)


@functools.lru_cache(maxsize=256)
def _fused(graph: Graph) -> set[Instruction]:
    """Products and shifts that only a sum uses, and which so become part of it."""
    return {
        instruction
        for instruction in graph.function.body.instructions
        if instruction.opcode in ("mul", "shl")
        and not {"rn", "hi"} & {*instruction.modifiers}
        and all(user.opcode in ("add", "sub") for user in graph.users.get(instruction.writes[0], ()))
    }


@functools.lru_cache(maxsize=1 << 14)
def cost_of(graph: Graph, block: Block) -> BlockCost:
    cost, fused = BlockCost(defaultdict(float), defaultdict(float), defaultdict(float)), _fused(graph)
    per_warp = cost.per_warp
    for instruction in block.code:
        opcode, pipes = instruction.opcode, {} if instruction in fused else _pipes(instruction)
        for pipe, count in pipes.items():
            per_warp["instructions"] += count
            per_warp[f"{pipe}_instructions"] += count
            cost.by_site[instruction.site] += count
        if opcode in _FLOPS and is_floating(instruction.types[0]):
            cost.per_thread["fp64_flops" if instruction.types[0] == "f64" else "fp32_flops"] += _FLOPS[opcode]
        elif "tensor" in pipes:
            m, n, k = shape_of(instruction)
            flops, efficiency = 2 * m * n * k, 1.0
            if opcode == "wgmma":  # a warp has a quarter of the product, and of the operands' 32 bytes a row
                rows = n if isinstance(instruction.operands[1], Vector) else m + n
                per_warp["shared_wavefronts"] += rows * 32 / 128 / 4
                flops, efficiency = flops // 4, _WGMMA_SPEEDUP
            per_warp["tensor_flops"] += flops
            cost_of_type = max(_TENSOR_COST.get(name, 0) for name in instruction.types)
            per_warp["tensor_work"] += flops * (cost_of_type or 1) / efficiency
        elif opcode in ("bar", "barrier") and "warp" not in instruction.modifiers:
            per_warp["barriers"] += 1
        elif opcode == "shfl":
            per_warp["shuffles"] += 1
        elif opcode == "bra":
            per_warp["branches"] += 1
        elif opcode == "cvt" and ("fp32" in pipes or "fp64" in pipes):
            per_warp["conversions"] += not {"f16", "bf16", "f16x2", "bf16x2"} & {*instruction.types}
        elif opcode in ("mul", "mad"):
            per_warp["integer_multiplies"] += pipes.get("integer", 0)
        elif opcode == "cp" and any(isinstance(operand, Address) for operand in instruction.operands):
            per_warp["async_copies"] += 1
        elif opcode == "ld" and "const" in instruction.modifiers:
            per_warp["constant_requests"] += 1
    return cost


@functools.lru_cache(maxsize=1 << 14)
def chain_cycles(graph: Graph, block: Block) -> float:
    """The block's longest chain of dependent instructions, waits for global memory aside."""
    fused, longest = _fused(graph), 0.0
    ready: dict[int, float] = {}
    for instruction in block.code:
        pipes = {} if instruction in fused else _pipes(instruction)
        done = max([ready.get(slot, 0.0) for slot in instruction.reads], default=0.0)
        done += sum(_RESULT_CYCLES[pipe] * count for pipe, count in pipes.items())
        if instruction.opcode in ("shfl", "ldmatrix") or (instruction.writes and "shared" in instruction.modifiers):
            done += _ON_CHIP_CYCLES * bool(pipes)
        ready |= dict.fromkeys(instruction.writes, done)
        longest = max(longest, done)
    return longest


@functools.lru_cache(maxsize=1 << 14)
def latency_of(graph: Graph, block: Block) -> Latency:
    """ptxas hoists a block's independent loads, but not past a store that they might alias."""
    depth: dict[int, int] = {}  # round trips until a register is ready
    roots: dict[int, frozenset[int]] = {}  # the registers from earlier blocks that it depends on
    waited = stored = 0
    addresses: set[int] = set()
    needs: set[int] = set()
    for instruction in block.code:
        ready = max([depth.get(slot, 0) for slot in instruction.reads], default=0)
        needs.update(slot for slot in instruction.reads if slot not in depth)
        is_global = instruction.opcode in ("ld", "st", "atom") and space_of(instruction) in ("global", "")
        origin: frozenset[int] = frozenset()
        if not instruction.types or not is_floating(instruction.types[0]) or is_global:
            origin = origin.union(*[roots.get(slot, (slot,)) for slot in instruction.reads])
        if instruction.opcode != "mov":
            waited = max(waited, ready)
        if instruction.opcode == "cp":
            drains = "wait_all" in instruction.modifiers or instruction.operands == (Immediate("0"),)
            waited = max(waited, drains)
        elif is_global and instruction.opcode == "st":
            stored = max(stored, ready)
        elif is_global and graph.read_slots.intersection(instruction.writes):
            ready = 1 + (ready if "nc" in instruction.modifiers else max(ready, stored))
            addresses |= origin
        for slot in instruction.writes:
            depth[slot], roots[slot] = ready, origin
    pending = frozenset(slot for slot, ready in depth.items() if ready > waited)
    return Latency(waited, frozenset(needs), frozenset(addresses), pending)


@functools.lru_cache(maxsize=1 << 14)
def unrolls_further(block: Block) -> bool:
    """Whether it is a short loop that only loads and computes, whose trips ptxas overlaps by unrolling it again."""
    if block.loop is None or len(block.loop.code) > _SHORT_LOOP:
        return False
    opcodes = [instruction.opcode for instruction in block.loop.code]
    branches = sum(instruction.opcode == "bra" and bool(instruction.guard) for instruction in block.loop.code)
    return branches == 1 and not {"st", "atom", "red", "bar", "barrier", "call", "cp"}.intersection(opcodes)


@functools.lru_cache(maxsize=1 << 14)
def vector_runs(block: Block) -> dict[Instruction, tuple[int, int]]:
    """Scalar shared loads that ptxas would merge if they are aligned, with their run's bytes and their place in it."""
    loads: dict[Register, dict[int, Instruction]] = defaultdict(dict)
    for instruction in block.instructions:
        address = instruction.operands[-1] if instruction.opcode == "ld" else None
        is_scalar = instruction.modifiers == ("shared",) and instruction.types[0].endswith("32")
        if is_scalar and isinstance(address, Address) and isinstance(address.base, Register):
            loads[address.base][address.offset] = instruction
    runs: dict[Instruction, tuple[int, int]] = {}
    for by_offset in loads.values():
        for nbytes in (8, 16):
            for start in by_offset:
                offsets = range(start, start + nbytes, 4)
                if start % nbytes == 0 and all(offset in by_offset for offset in offsets):
                    runs |= {by_offset[offset]: (nbytes, offset - start) for offset in offsets}
    return runs
