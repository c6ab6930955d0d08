"""The calls on which a kernel and its rewritten form are compared, and the comparison."""

import ctypes
import mmap
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import ml_dtypes
import numpy as np

from benchmarks.chains.generator import Kernel
from optiml.emulator import Execution, Machine, Region
from optiml.emulator.module import Module

_NO_RESERVE = 0x4000  # mmap's MAP_NORESERVE
_DTYPES = {"float": np.float32, "half": np.float16, "__nv_bfloat16": ml_dtypes.bfloat16}
_LAST_PLACE = {"float": 0, "half": 2**-10, "__nv_bfloat16": 2**-7}  # results that are close may round apart
_SPECIAL = (np.nan, np.inf, -np.inf, -np.inf, -0.0, 1e-41)
_SHAPES = ((8, 24), (12, 48), (4, 64), (24, 8), (36, 16))  # whole vectors
_ODD_SHAPES = ((1, 1), (3, 37), (7, 70), (33, 5), (1, 45), (19, 1))
_HUGE, _TAIL = (65540, 65540), 8192  # over 2^32 elements, of which the last are looked at


@dataclass(frozen=True)
class Call:
    rows: int
    cols: int
    values: Literal["whole", "normal", "special", "special_lines", "magnitudes"] = "whole"
    gap: int = 0  # between rows
    k: int = 1
    mode: int = 1
    alpha: float = 2.0
    offset: int = 0  # of every pointer, in elements
    in_place: bool = False
    inputs: str = "float"  # the types in memory, as the kernel has them
    output: str = "float"


def calls_for(kernel: Kernel, draw: random.Random) -> list[Call]:
    return [replace(call, inputs=kernel.inputs, output=kernel.output) for call in _calls(kernel, draw)]


def _calls(kernel: Kernel, draw: random.Random) -> Iterator[Call]:
    """Most of them take the fast path, which the timed scalars and whole vectors lead to."""
    fast = Call(*draw.choice(_SHAPES), gap=0 if kernel.is_dense else draw.choice((0, 8)))
    yield fast
    yield replace(fast, values="special_lines")
    yield replace(fast, values="normal", offset=1, mode=draw.randrange(4))
    if not kernel.is_ordered:
        yield replace(fast, values="special", alpha=draw.choice((2.0, 2.0, 0.0, np.inf)))
    if "for (" not in kernel.text and "atomic" not in kernel.text:
        yield replace(fast, values="magnitudes", mode=draw.randrange(4))
    yield Call(
        *draw.choice(_ODD_SHAPES), "normal", 0 if kernel.is_dense else 3, draw.randrange(3), draw.randrange(4), 1.5
    )
    yield Call(*draw.choice(((0, 8), (8, 0))))
    if kernel.in_place:
        yield replace(fast, in_place=True)
    if kernel.is_wide and not kernel.is_dense:  # addresses beyond 2^32 elements
        yield Call(12, 16, gap=2**29 - 16)


def difference(machine: Machine, module: Module, names: tuple[str, str], call: Call) -> str | None:
    """How the second program differs from the first: "" if it does not, and None if the first is not defined here."""
    expected, execution = _run(machine, module, names[0], call)
    if _findings(execution):
        return None
    found, execution = _run(machine, module, names[1], call)
    if findings := _findings(execution):
        return findings
    for name, wanted in expected.items():
        finite = np.abs(wanted[np.isfinite(wanted)])
        typical = 1.0 if call.values == "magnitudes" or not finite.size else max(1.0, min(float(finite.max()), 1e4))
        last_place = _LAST_PLACE[call.output] if name == "out" or call.in_place else 0
        is_close = np.isclose(found[name], wanted, rtol=1e-4 + last_place, atol=2e-5 * typical, equal_nan=True)
        if not is_close.all():
            at = np.unravel_index(np.argmin(is_close), wanted.shape)
            return f"{name}{list(map(int, at))} is {found[name][at]}, not {wanted[at]}"
    return ""


def difference_when_huge(machine: Machine, module: Module, names: tuple[str, str]) -> str | None:
    """For a kernel that `counts_wide`: the last blocks of the second compute what the first does for one element."""
    count = _HUGE[0] * _HUGE[1]
    results = []
    for name, shape, length in ((names[0], (1, 1), 1), (names[1], _HUGE, count)):
        buffers = {"a": _lazy(length), "b": _lazy(shape[1]), "ids": _lazy(1), "out": _lazy(length), "sums": _lazy(8)}
        buffers["a"][-_TAIL:], buffers["b"][:] = 1.5, 0.5
        execution = _launch(machine, module, name, buffers, Call(*shape), is_sampled=True)
        if execution.unsupported:  # its threads still loop over millions of points
            return None
        results.append(execution.fault.message if execution.fault else buffers["out"][-_TAIL:])
    if isinstance(results[1], str):
        return results[1]
    return "" if np.isclose(results[1], results[0], rtol=1e-4).any() else "the last elements were not computed"


def _findings(execution: Execution) -> str:
    found = [each.message for each in (execution.fault, *execution.races, *execution.undefined) if each]
    return execution.unsupported or next(iter(found), "")


def _lazy(count: int, offset: int = 0, type: str = "float") -> np.ndarray:
    flags = mmap.MAP_PRIVATE | _NO_RESERVE
    return np.frombuffer(mmap.mmap(-1, 4 * (count + 4), flags=flags), _DTYPES[type])[offset : offset + count]


def _values(shape: tuple[int, int], call: Call, draw: np.random.Generator) -> np.ndarray:
    """Whole numbers have ties, and sums that are exact in any order."""
    if call.values == "magnitudes":
        return draw.choice((-1, 1), shape) * 10 ** draw.uniform(-42, 38, shape)
    values = draw.standard_normal(shape) if call.values == "normal" else draw.integers(-4, 5, shape).astype(float)
    if call.values == "special":
        values = np.where(draw.random(shape) < 0.02, draw.choice(_SPECIAL, shape), values)
    return values


def _run(machine: Machine, module: Module, name: str, call: Call) -> tuple[dict[str, np.ndarray], Execution]:
    draw, pitch, lines = (
        np.random.default_rng(call.rows + call.cols),
        call.cols + call.gap,
        max(call.rows, call.cols, 8),
    )
    shapes = {
        "a": (call.rows, call.cols),
        "b": (call.cols, call.cols),
        "out": (call.rows, call.cols),
        "sums": (1, lines),
    }
    buffers, views = {"ids": _lazy(lines + 1, call.offset).view(np.int32)}, {}
    buffers["ids"][:] = np.sort(draw.integers(0, call.cols + 1, lines + 1))
    for own, (rows, cols) in shapes.items():
        type = {"out": call.output, "sums": "float"}.get(own, call.inputs)
        buffers[own] = flat = _lazy((rows - 1) * pitch + cols if rows else 0, call.offset, type)
        views[own] = np.ndarray(
            (rows, cols), flat.dtype, flat.view(np.uint8), 0, (flat.itemsize * pitch, flat.itemsize)
        )
        with np.errstate(over="ignore"):
            views[own][...] = _values((rows, cols), call, draw)
    if call.values == "special_lines":
        views["a"][...] = np.nan if call.cols % 16 else -np.inf
    if call.in_place:
        buffers["out"], views["out"] = buffers["a"], views["a"]
    execution = _launch(machine, module, name, buffers, call)
    return {own: (buffers if call.gap < 100 else views)[own].astype(np.float32) for own in shapes}, execution


def _launch(
    machine: Machine, module: Module, name: str, buffers: dict[str, np.ndarray], call: Call, is_sampled: bool = False
) -> Execution:
    pointers = [ctypes.c_void_p(buffers[own].ctypes.data) for own in ("a", "b", "ids", "out", "sums")]
    sizes = (call.rows, call.cols, ctypes.c_int64(call.cols + call.gap), call.k, call.mode, ctypes.c_float(call.alpha))
    regions = {each.ctypes.data: Region(own, each.ctypes.data, each.nbytes) for own, each in buffers.items()}
    return machine.run(
        module,
        lambda: getattr(module.library, name)(*pointers, *sizes),
        regions.values(),
        races=not is_sampled and call.gap < 100,
        sampled=is_sampled,
        seconds=1.0 if is_sampled else 60.0,
    )
