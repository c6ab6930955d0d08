"""Types, and the closures that read and write operands."""

import functools
import struct
from collections.abc import Callable

import numpy as np

from optiml.emulator.instructions.special import special_register
from optiml.emulator.ptx import SINK, Immediate, Instruction, Local, Operand, Register, Symbol, Vector
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Group

Step = Callable[[Group], None]
Reader = Callable[[Group], np.ndarray]
Function = Callable[..., np.ndarray]

BOOL, U8, U16, U32, U64, S32, S64, F16, F32, F64 = map(np.dtype, "? u1 u2 u4 u8 i4 i8 f2 f4 f8".split())  # noqa: SIM905

TYPES: dict[str, np.dtype] = {
    **{f"{kind}{8 * n}": np.dtype(f"{code}{n}") for kind, code in ("bu", "uu", "si") for n in (1, 2, 4, 8)},
    "pred": BOOL,
    "f16": F16,
    "f32": F32,
    "f64": F64,
}
_ML_DTYPES = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


def dtype_of(name: str) -> np.dtype:
    """The type of a value, or of each half of a packed one such as f16x2."""
    name = name.removesuffix("x2")
    if name in _ML_DTYPES:
        import ml_dtypes  # only now, because it takes longer to load than most checks take

        return np.dtype(getattr(ml_dtypes, _ML_DTYPES[name]))
    if name not in TYPES:
        raise CannotRunError
    return TYPES[name]


def limits_of(dtype: np.dtype) -> np.finfo:
    """Of a floating-point type."""
    if dtype in (F16, F32, F64):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def is_floating(name: str) -> bool:
    return name.startswith(("f", "bf", "tf", "e"))


def unsigned(bits: int) -> np.dtype:
    if bits > 64:
        raise CannotRunError
    return BOOL if bits == 1 else TYPES[f"u{bits}"]


def expect(instruction: Instruction, *known: str) -> set[str]:
    """The instruction's modifiers. One that is not known could change its meaning, so it cannot be ignored."""
    modifiers = set(instruction.modifiers)
    if not modifiers.issubset(known):
        raise CannotRunError
    return modifiers


@functools.lru_cache(maxsize=4096)
def constant(text: str, dtype: np.dtype) -> np.ndarray:
    prefix = text[:2].lower()
    if prefix in ("0f", "0d") and dtype.itemsize != (4 if prefix == "0f" else 8):
        return np.array(struct.unpack(">" + prefix[1], bytes.fromhex(text[2:])), dtype)
    if prefix not in ("0f", "0d") and dtype.kind not in "biu" and "x" not in text.lower():
        return np.array([float(text)], dtype)
    try:
        number = int(text[2:], 16) if prefix in ("0f", "0d") else int(text.rstrip("Uu"), 0)
    except ValueError:
        raise CannotRunError from None
    return np.array([number % 2**64], U64).astype(BOOL if dtype == BOOL else f"u{dtype.itemsize}").view(dtype)


def integer_of(operand: Operand) -> int:
    if not isinstance(operand, Immediate):
        raise CannotRunError
    return int(constant(operand.text, S32)[0])


def reader(operand: Operand, dtype: np.dtype) -> Reader:
    """Reads an operand's bits as `dtype`. A wider register is cut to its low bits."""
    if isinstance(operand, Register):
        slot = operand.slot
        if operand.negated:
            return lambda group: ~group.registers[slot]
        if operand.bits > 8 * dtype.itemsize:
            wide, narrow = unsigned(operand.bits), unsigned(8 * dtype.itemsize)
            return lambda group: group.registers[slot].view(wide).astype(narrow).view(dtype)

        def read(group: Group) -> np.ndarray:
            value = group.registers[slot]
            return value if value.dtype is dtype else value.view(dtype)

        return read
    if isinstance(operand, Immediate):
        value = constant(operand.text, dtype)
        return lambda group: value
    if isinstance(operand, Local):
        offset = operand.offset
        return lambda group: np.array([group.frame + offset], dtype)
    if isinstance(operand, Symbol):
        return _symbol_reader(operand.name, dtype)
    if isinstance(operand, Vector) and len(operand.items) == 1:
        return reader(operand.items[0], dtype)
    raise CannotRunError


def writer(operand: Operand, dtype: np.dtype) -> Callable[[Group, np.ndarray], None]:
    """Writes values of `dtype`, extended by their sign or by zeros if the register is wider."""
    register = items(operand)[0]
    if not isinstance(register, Register):
        raise CannotRunError
    slot = register.slot
    if register.bits > 8 * dtype.itemsize and slot != SINK:
        source, wide = dtype if dtype.kind == "i" else unsigned(8 * dtype.itemsize), unsigned(register.bits)

        def extend(group: Group, value: np.ndarray) -> None:
            group.registers[slot] = value.view(source).astype(wide)

        return extend

    def write(group: Group, value: np.ndarray) -> None:
        group.registers[slot] = value

    return write


def assign(group: Group, operand: Operand, value: np.ndarray) -> None:
    writer(operand, value.dtype)(group, value)


def items(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Vector) else (operand,)


def compute(instruction: Instruction, function: Function, *dtypes: np.dtype) -> Step:
    """`d = function(a, b, ...)`, whose result is as wide as `d`. The last of `dtypes` serves all further sources."""
    target, *sources = instruction.operands
    if not isinstance(target, Register):
        raise CannotRunError
    slot = target.slot
    kinds = [dtypes[min(at, len(dtypes) - 1)] for at in range(len(sources))]
    if isinstance(function, np.ufunc) and (quick := _on_registers(function, slot, sources, dtypes[0])):
        return quick
    readers = list(map(reader, sources, kinds))
    # The common arities are spelled out: this is the interpreter's inner loop.
    match readers:
        case [a]:

            def step(group: Group) -> None:
                group.registers[slot] = function(a(group))
        case [a, b]:

            def step(group: Group) -> None:
                group.registers[slot] = function(a(group), b(group))
        case [a, b, c]:

            def step(group: Group) -> None:
                group.registers[slot] = function(a(group), b(group), c(group))
        case _:

            def step(group: Group) -> None:
                group.registers[slot] = function(*[read(group) for read in readers])

    return step


def _on_registers(function: np.ufunc, slot: int, sources: list[Operand], dtype: np.dtype) -> Step | None:
    """The forms that make up most of any kernel, with no call but that of numpy."""
    bits = 8 * dtype.itemsize
    match [each.slot if isinstance(each, Register) and each.bits == bits else each for each in sources]:
        case [int(x), Immediate(text)]:
            b = constant(text, dtype).reshape(())  # numpy takes twice as long to broadcast an axis

            def step(group: Group) -> None:
                a = group.registers[x]
                group.registers[slot] = function(a if a.dtype is dtype else a.view(dtype), b)
        case [int(x), int(y)]:

            def step(group: Group) -> None:
                a, b = group.registers[x], group.registers[y]
                if a.dtype is not dtype or b.dtype is not dtype:
                    a, b = a.view(dtype), b.view(dtype)
                group.registers[slot] = function(a, b)
        case [int(x), int(y), int(z)]:

            def step(group: Group) -> None:
                registers = group.registers
                a, b, c = registers[x], registers[y], registers[z]
                if a.dtype is not dtype or b.dtype is not dtype or c.dtype is not dtype:
                    a, b, c = a.view(dtype), b.view(dtype), c.view(dtype)
                registers[slot] = function(a, b, c)
        case _:
            return None
    return step


def packed(function: Function, half: np.dtype) -> Function:
    """`function` applied to both halves of each register."""
    whole = unsigned(16 * half.itemsize)

    def on_halves(*values: np.ndarray) -> np.ndarray:
        halves = [np.ascontiguousarray(value).view(half).reshape(-1, 2) for value in values]
        return np.ascontiguousarray(function(*halves)).view(whole).reshape(-1)

    return on_halves


def _symbol_reader(name: str, dtype: np.dtype) -> Reader:
    if name.startswith(("%clock", "%globaltimer")):

        def read_clock(group: Group) -> np.ndarray:
            group.batch.memory.changes += 1  # a loop that watches the clock is not stuck
            return np.array([group.batch.run.steps * 100]).astype(dtype)

        return read_clock
    key = (name, dtype)

    def read(group: Group) -> np.ndarray:
        batch = group.batch
        value = batch.constants.get(key)
        if value is None:
            address = batch.launch.address_of(name)
            value = np.atleast_1d(special_register(batch, name) if address is None else address).astype(dtype)
            batch.constants[key] = value
        return value

    return read
