"""Loads, stores, atomics, asynchronous copies and fences."""

from collections.abc import Callable

import numpy as np

from optiml.emulator.access import Access, Addresses, Kind
from optiml.emulator.flow import STRONG, Graph
from optiml.emulator.instructions.operands import (
    BOOL,
    S32,
    S64,
    U8,
    U32,
    U64,
    Reader,
    Step,
    dtype_of,
    integer_of,
    is_floating,
    items,
    reader,
    unsigned,
    writer,
)
from optiml.emulator.lanes import Lanes
from optiml.emulator.load_store import load, store, update
from optiml.emulator.memory import Buffer
from optiml.emulator.pointers import is_strong, local_array_of, unused_ends, variable_of
from optiml.emulator.ptx import Address, Instruction, Local, Operand, Register, Symbol
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Group
from optiml.emulator.ufuncs import atomic

_SPACES = {"shared::cta": "shared", "shared::cluster": "shared", "param::entry": "param", "param::func": "param"}
_SPACES |= {space: space for space in ("global", "shared", "local", "const", "param")}
_HINTS = {
    "weak",
    "nc",
    "ca",
    "cg",
    "cs",
    "lu",
    "cv",
    "wb",
    "wt",
    "cta",
    "cluster",
    "gpu",
    "sys",
    "noftz",
    "v2",
    "v4",
    "v8",
}
ATOMICS = {"add", "and", "or", "xor", "exch", "cas", "inc", "dec", "min", "max"}


def space_of(instruction: Instruction) -> str:
    return next((_SPACES[modifier] for modifier in instruction.modifiers if modifier in _SPACES), "")


def address_reader(operand: Operand) -> tuple[Reader, int]:
    """The base as 64-bit integers, and the constant offset."""
    if not isinstance(operand, Address):
        raise CannotRunError
    if isinstance(operand.base, Register) and operand.base.bits == 32:
        read = reader(operand.base, S32)  # signed, because the sum with the offset wraps at 32 bits
        return lambda group: read(group).astype(S64), operand.offset
    return reader(operand.base, S64), operand.offset


def lanes_addresses(operand: Operand) -> tuple[Callable[[Group], Addresses], int]:
    """The base for a group's lanes, and the constant offset."""
    read, offset = address_reader(operand)
    assert isinstance(operand, Address)
    if not isinstance(operand.base, Register):
        return lambda group: Addresses(group.lanes.index, read(group)), offset
    slot = operand.base.slot

    def remembered(group: Group) -> Addresses:
        register, lanes, known = group.registers[slot], group.lanes, group.batch.pointers.get(slot)
        if known is None or known[0] is not register or known[1] is not lanes:
            known = group.batch.pointers[slot] = register, lanes, Addresses(lanes.index, lanes.pick(read(group)))
        return known[2]

    return remembered, offset


def _expect_plain(instruction: Instruction, *also: str) -> None:
    for modifier in instruction.modifiers:
        is_known = modifier in _SPACES or modifier in _HINTS or modifier in STRONG or modifier in also
        if not is_known and not modifier.startswith(("L1::", "L2::")):
            raise CannotRunError


def _space(instruction: Instruction, address: Operand) -> str:
    in_frame = isinstance(address, Address) and isinstance(address.base, Local)
    return "local" if in_frame else space_of(instruction)


def _element(instruction: Instruction) -> tuple[np.dtype, np.dtype]:
    """The type of one register's worth, and the unsigned type in which it is moved."""
    kind = instruction.types[0]
    dtype = U32 if kind.endswith("x2") else dtype_of(kind)
    return dtype, unsigned(8 * dtype.itemsize)


def _access(instruction: Instruction, graph: Graph, kind: Kind, space: str, dtype: np.dtype, count: int) -> Access:
    strong = kind == "update" or is_strong(instruction, graph)
    variable = variable_of(instruction, graph) if space in ("shared", "") else ""
    array = local_array_of(instruction, graph) if space == "local" else None
    return Access(instruction, kind, space, dtype, count, strong, variable=variable, local_array=array)


def _load(instruction: Instruction, graph: Graph) -> Step:
    _expect_plain(instruction)
    targets, address = items(instruction.operands[0]), instruction.operands[1]
    dtype, space = _element(instruction)[0], _space(instruction, address)
    writers = [writer(target, dtype) for target in targets]
    if space == "param" and isinstance(address, Address) and isinstance(address.base, Symbol):
        name, start = address.base.name, address.offset

        def load_parameter(group: Group) -> None:
            launch = group.batch.launch
            at = (launch.kernel.parameter_offsets[name] + start) // dtype.itemsize
            values = launch.parameters.rows(dtype, 1)
            for step, write in enumerate(writers, at):
                write(group, values[step : step + 1])

        return load_parameter
    access = _access(instruction, graph, "read", space, dtype, len(targets))
    before, after = unused_ends(instruction, graph)
    access.unused = before * dtype.itemsize, after * dtype.itemsize
    base, offset = lanes_addresses(address)

    def step(group: Group) -> None:
        values = group.lanes.spread(load(group.batch, access, base(group), offset))
        if values.ndim == 1:
            writers[0](group, values)
        else:
            for write, column in zip(writers, values.T.copy(), strict=True):
                write(group, column)

    return step


def columns(values: list[np.ndarray]) -> np.ndarray:
    """Registers side by side, as a row for each lane."""
    rows = np.empty((max(map(len, values)), len(values)), values[0].dtype)
    for at, value in enumerate(values):
        rows[:, at] = value
    return rows


def _release(instruction: Instruction) -> Callable[[Group], None] | None:
    return _fence(instruction) if {"release", "acq_rel"} & {*instruction.modifiers} else None


def _store(instruction: Instruction, graph: Graph) -> Step:
    _expect_plain(instruction)
    address, bits, release = instruction.operands[0], _element(instruction)[1], _release(instruction)
    sources = [reader(source, bits) for source in items(instruction.operands[1])]
    access = _access(instruction, graph, "write", _space(instruction, address), bits, len(sources))
    base, offset = lanes_addresses(address)

    def step(group: Group) -> None:
        lanes = group.lanes
        if release:
            release(group)
        values = sources[0](group) if len(sources) == 1 else columns([read(group) for read in sources])
        store(group.batch, access, base(group), offset, lanes.pick(values))

    return step


def atomic_loops(operation: str, kind: str) -> tuple[np.ufunc, np.ufunc]:
    """For shared memory, and for global memory, where sums of floats flush subnormals."""
    keeps_type = is_floating(kind) or (kind[0] == "s" and operation in ("min", "max"))
    name, element = kind.removesuffix("x2") if keeps_type else f"u{kind[1:]}", unsigned(8 * dtype_of(kind).itemsize)
    in_shared = atomic(operation, name, element)
    return in_shared, atomic("add_ftz", name, element) if (operation, name) == ("add", "f32") else in_shared


def _atomic(instruction: Instruction, graph: Graph) -> Step:
    _expect_plain(instruction, *ATOMICS)
    returns = instruction.opcode == "atom"
    address, *sources = instruction.operands[returns:]
    operation, kind = (ATOMICS & {*instruction.modifiers}).pop(), instruction.types[0]
    register, element = _element(instruction)[1], unsigned(8 * dtype_of(kind).itemsize)
    in_shared, in_global = atomic_loops(operation, kind)
    first = [reader(item, register) for item in items(sources[0])]
    second = reader(sources[1], register) if operation == "cas" else first[0]
    count = len(first) * register.itemsize // element.itemsize
    access = _access(instruction, graph, "update", space_of(instruction), element, count)
    base, offset = lanes_addresses(address)
    writers = [writer(target, register) for target in items(instruction.operands[0])] if returns else []
    access.observed = any(slot in graph.read_slots for slot in instruction.writes)
    release, steps = _release(instruction), np.arange(count) * element.itemsize

    def step(group: Group) -> None:
        batch, lanes = group.batch, group.lanes
        if release:
            release(group)
        b = lanes.pick(columns([batch.expand(read(group)) for read in first])).view(element)
        c = lanes.pick(batch.expand(second(group))) if operation == "cas" else None

        def apply(buffer: Buffer, pointers: np.ndarray, positions: np.ndarray) -> np.ndarray:
            function, values = in_shared if buffer is batch.shared else in_global, b[positions].reshape(-1)
            old = function((pointers[:, None] + steps).reshape(-1), values, values if c is None else c[positions])
            return old.reshape(-1, count) if count > 1 else old

        old = update(batch, access, base(group), offset, apply)
        if access.observed:
            for write, column in zip(writers, lanes.spread(old.reshape(lanes.count, -1).view(register)).T, strict=True):
                write(group, column)

    return step


def _fence(instruction: Instruction) -> Step:
    modifiers = set(instruction.modifiers)
    is_for_engines = "proxy" in modifiers and bool({"async", "async::generic"} & modifiers)

    def step(group: Group) -> None:
        races = group.batch.races
        if races and is_for_engines:
            races.engines.fence_proxy(group.lanes)
        elif races and not {"proxy", "mbarrier_init"} & modifiers:
            races.ordering.fence(group.lanes.warps, device_wide="cta" not in modifiers)

    return step


def _copy_groups(instruction: Instruction) -> Step:
    """A copy is made at once; only the race check knows that it is still in flight."""
    action = instruction.modifiers[1]
    allowed = integer_of(instruction.operands[0]) if instruction.operands else 0

    def step(group: Group) -> None:
        if races := group.batch.races:
            if action != "wait_group":
                races.commit_copies(group.lanes)
            if action != "commit_group":
                races.await_copies(group.lanes, allowed)

    return step


def _copy_async(instruction: Instruction, graph: Graph) -> Step:
    if instruction.modifiers[1] in ("commit_group", "wait_group", "wait_all"):
        return _copy_groups(instruction)
    _expect_plain(instruction, "async")
    target, source, size, *rest = instruction.operands[: -1 if "L2::cache_hint" in instruction.modifiers else None]
    nbytes = integer_of(size)
    word = U32 if nbytes == 4 else U64
    reading = Access(instruction, "read", "global", word, nbytes // word.itemsize)
    reading_byte = Access(instruction, "read", "global", U8)
    writing = Access(instruction, "write", "shared", word, reading.count, asynchronous=True)
    (to, to_offset), (origin, origin_offset) = lanes_addresses(target), address_reader(source)
    wanted = _copied_bytes(rest[0], nbytes) if rest else lambda group: np.array([nbytes])

    def fetch(group: Group, access: Access, lanes: Lanes, extra: int = 0) -> np.ndarray:
        values = load(group.batch, access, Addresses(lanes.index, lanes.pick(origin(group))), origin_offset + extra)
        return values.reshape(len(values), -1)

    def step(group: Group) -> None:
        lanes, counts = group.lanes, wanted(group)
        whole, short = lanes.split(counts >= nbytes)
        if short is None:
            values = fetch(group, reading, lanes)
        else:  # what is not read is filled with zeros
            values = np.zeros((group.batch.size, reading.count), word)
            if whole:
                values[whole.index] = fetch(group, reading, whole)
            for at in range(int(short.pick(counts).max())):
                some = short.split(counts > at)[0]
                assert some
                values.view(U8)[some.index, at : at + 1] = fetch(group, reading_byte, some, at)
            values = lanes.pick(values)
        rows = values if reading.count > 1 else values[:, 0]
        store(group.batch, writing, to(group), to_offset, rows)

    return step


def _copied_bytes(operand: Operand, nbytes: int) -> Reader:
    if isinstance(operand, Register) and operand.bits == 1:
        ignored = reader(operand, BOOL)
        return lambda group: np.where(ignored(group), 0, nbytes)
    return reader(operand, U32)


DECODERS: dict[str, Callable[[Instruction, Graph], Step]] = {
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "cp": _copy_async,
    "fence": lambda instruction, graph: _fence(instruction),
    "membar": lambda instruction, graph: _fence(instruction),
}
