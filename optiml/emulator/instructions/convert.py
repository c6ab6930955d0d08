"""Moves, and conversions between types and between address spaces."""

from collections.abc import Callable

import numpy as np

from optiml.emulator.instructions.operands import (
    F32,
    F64,
    S64,
    U8,
    U16,
    U32,
    U64,
    Function,
    Step,
    compute,
    dtype_of,
    expect,
    is_floating,
    items,
    limits_of,
    reader,
    unsigned,
    writer,
)
from optiml.emulator.instructions.rounding import flush, narrow, rectify, rounding_of, saturate
from optiml.emulator.memory import PEER_SHIFT, WINDOWS
from optiml.emulator.ptx import Instruction, Register, Vector
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Group
from optiml.emulator.ufuncs import ROUNDINGS

_TO_INTEGRAL: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_SPACES = ("global", "const", "param", "param::entry", "local", "shared", "shared::cta", "shared::cluster")


def _move(instruction: Instruction) -> Step:
    expect(instruction)
    target, source = instruction.operands
    dtype = dtype_of(instruction.types[0])
    if isinstance(target, Register) and isinstance(source, Register) and not source.negated:
        to, origin = target.slot, source.slot

        def copy(group: Group) -> None:
            group.registers[to] = group.registers[origin]

        return copy
    if not isinstance(target, Vector) and not isinstance(source, Vector):
        return compute(instruction, np.asarray, dtype)
    whole, bits = unsigned(8 * dtype.itemsize), 8 * dtype.itemsize // max(len(items(target)), len(items(source)))
    part = unsigned(bits)
    if isinstance(source, Vector):
        parts, write = [reader(item, part) for item in source.items], writer(target, whole)
        return lambda group: write(group, _pack([read(group) for read in parts], whole))
    read, writers = reader(source, whole), [writer(item, part) for item in items(target)]

    def unpack(group: Group) -> None:
        parts = np.ascontiguousarray(read(group)).view(part).reshape(-1, len(writers)).T.copy()
        for write, each in zip(writers, parts, strict=True):
            write(group, each)

    return unpack


def _pack(parts: list[np.ndarray], whole: np.dtype) -> np.ndarray:
    """The first part is the lowest."""
    result = parts[0].astype(whole)
    for at, part in enumerate(parts[1:], 1):
        result = result | part.astype(whole) << at * 8 * part.itemsize
    return result


def _between_integers(source: np.dtype, target: np.dtype, clamp: bool) -> Function:
    if not clamp:
        return lambda a: a.astype(target)
    low, high = max(np.iinfo(source).min, np.iinfo(target).min), min(np.iinfo(source).max, np.iinfo(target).max)
    return lambda a: a.clip(low, high).astype(target)


def _to_integer(source: np.dtype, target: np.dtype, integral: Function) -> Function:
    limits = np.iinfo(target)
    of_nan = np.array([1 << limits.bits - 1 if 8 in (source.itemsize, target.itemsize) else 0], U64).astype(target)

    def function(a: np.ndarray) -> np.ndarray:
        whole = integral(a.astype(F64))
        result = np.maximum(whole, float(limits.min)).astype(target)
        if not (whole < float(limits.max)).all():
            result = np.where(whole >= float(limits.max), target.type(limits.max), result)
            result = np.where(np.isnan(whole), of_nan, result)
        return result

    return function


def _from_integer(source: np.dtype, target: np.dtype, rounding: str) -> Function:
    if rounding == "rn" and target.itemsize >= 4:
        return lambda a: a.astype(target)
    exact = np.dtype(np.longdouble) if source.itemsize == 8 else F64
    return lambda a: narrow(a.astype(exact), target, rounding)


def _to_tf32(modifiers: set[str]) -> Function:
    def function(a: np.ndarray) -> np.ndarray:
        bits = a.view(U32)
        half = 0x1000 if "rna" in modifiers else 0 if "rz" in modifiers else 0xFFF + (bits >> 13 & 1)
        return np.where(np.isnan(a), U32.type(0x7FFFE000), bits + half & 0xFFFFE000).view(F32)

    return function


def _between_floats(source: np.dtype, target: np.dtype, modifiers: set[str]) -> Function:
    integral = next((_TO_INTEGRAL[name] for name in modifiers if name in _TO_INTEGRAL), None)
    rounding, largest = rounding_of(modifiers), float(limits_of(target).max)

    def function(a: np.ndarray) -> np.ndarray:
        if integral:
            return integral(a.astype(F64)).astype(target)
        a = a.astype(F32) if source.itemsize < 4 else a
        a = a.clip(-largest, largest) if "satfinite" in modifiers else a
        result = narrow(a, target, rounding) if target.itemsize < a.itemsize else a.astype(target)
        return np.where(np.isnan(a), U8.type(0x7F), result.view(U8)).view(target) if target.itemsize == 1 else result

    return function


def _scalar_conversion(target_kind: str, source_kind: str, modifiers: set[str]) -> Function:
    source = dtype_of(source_kind)
    target = F32 if target_kind == "tf32" else dtype_of(target_kind)
    if not is_floating(source_kind) and not is_floating(target_kind):
        return _between_integers(source, target, "sat" in modifiers)
    stages: list[Function] = [flush] if "ftz" in modifiers and source == F32 else []
    if not is_floating(target_kind):
        stages.append(_to_integer(source, target, next(_TO_INTEGRAL[name] for name in modifiers & {*_TO_INTEGRAL})))
    elif not is_floating(source_kind):
        stages.append(_from_integer(source, target, rounding_of(modifiers)))
    elif target_kind == "tf32":
        if "satfinite" in modifiers:
            raise CannotRunError
        stages.append(_to_tf32(modifiers))
    else:
        stages.append(_between_floats(source, target, modifiers))
    stages += [flush] if "ftz" in modifiers and target == F32 else []
    stages += [saturate] if "sat" in modifiers and is_floating(target_kind) else []
    stages += [rectify] if "relu" in modifiers else []

    def function(value: np.ndarray) -> np.ndarray:
        for stage in stages:
            value = stage(value)
        return value

    return function if len(stages) > 1 else stages[0]


def _convert(instruction: Instruction) -> Step:
    modifiers = expect(instruction, *ROUNDINGS, *_TO_INTEGRAL, "rna", "ftz", "sat", "relu", "satfinite")
    if len(instruction.types) != 2:
        raise CannotRunError
    (target_kind, source_kind), (target, *sources) = instruction.types, instruction.operands
    function, source = _scalar_conversion(target_kind, source_kind, modifiers), dtype_of(source_kind)
    if not target_kind.endswith("x2"):
        read, write = (
            reader(sources[0], source),
            writer(target, F32 if target_kind == "tf32" else dtype_of(target_kind)),
        )
        return lambda group: write(group, function(read(group)))
    half, whole = (U8, U16) if target_kind.startswith("e") else (U16, U32)
    if len(sources) == 2:
        return compute(instruction, lambda a, b: _pack([function(b).view(half), function(a).view(half)], whole), F32)
    pair = unsigned(16 * source.itemsize)
    return compute(instruction, lambda a: function(np.ascontiguousarray(a).view(source)).view(whole), pair)


def _window(instruction: Instruction) -> int:
    """Global, constant and parameter addresses are generic already."""
    space = (expect(instruction, "to", *_SPACES) - {"to"}).pop()
    return WINDOWS.get(space.split("::")[0], 0)


def _convert_address(instruction: Instruction) -> Step:
    shift = -_window(instruction) if "to" in instruction.modifiers else _window(instruction)
    if instruction.types != ("u64",):
        raise CannotRunError
    return compute(instruction, (lambda address: address + shift) if shift else np.asarray, S64)


def _is_in_space(instruction: Instruction) -> Step:
    window = _window(instruction)
    shift = PEER_SHIFT if {"shared", "shared::cta"} & {*instruction.modifiers} else 56
    return compute(instruction, lambda address: address >> shift == window >> shift, S64)


def _map_address(instruction: Instruction) -> Step:
    """mapa: the same place in the shared memory of another block of the cluster."""
    expect(instruction, "shared::cluster")
    dtype, (target, *sources) = dtype_of(instruction.types[0]), instruction.operands
    address, rank, write = reader(sources[0], dtype), reader(sources[1], U32), writer(target, dtype)

    def step(group: Group) -> None:
        batch, ranks = group.batch, rank(group).astype(dtype)
        own_rank = batch.block_of % batch.launch.cluster_blocks
        peers = np.where((ranks == own_rank) | bool(batch.recorder), 0, ranks + 1)  # a trace runs blocks alone
        write(group, address(group) & ~dtype.type(0xFF << PEER_SHIFT) | peers << PEER_SHIFT)

    return step


DECODERS: dict[str, Callable[[Instruction], Step]] = {
    "mov": _move,
    "cvt": _convert,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "mapa": _map_address,
}
