"""Running a kernel and its rewritten form on the emulator, at sizes that a test picks to reach each path."""

import contextlib
import ctypes
from pathlib import Path

import numpy as np

from optiml.emulator import Machine, Region, runtime_library
from optiml.toolchain.build import build, link
from optiml.toolchain.cards import card_named
from tests.rewrites.support import program_of

KERNELS = Path(__file__).with_name("kernels")


def kernel(name):
    return (KERNELS / f"{name}.cu").read_text()


def normal(count, dtype=np.float32):
    return np.random.default_rng(count).standard_normal(count).astype(dtype)


def blank(count, dtype=np.float32):
    return np.full(count, 77, dtype)


def assert_agree(original, candidate, *calls):
    """Both leave the same in every array, for each list of arguments, aligned and offset by one element.

    An array that stands twice in a list is one buffer.
    """
    machine = Machine(card_named("H100"))
    with _loaded(machine, original) as old, _loaded(machine, candidate) as new:
        for arguments in calls:
            expected = _run(machine, old, arguments, 0)
            for offset in (0, 1):
                for got, wanted in zip(_run(machine, new, arguments, offset), expected, strict=True):
                    tolerance = 1e-4 if wanted.dtype.kind == "f" else 0
                    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 10)


def _loaded(machine, text):
    built = build(program_of(text), "90a")
    return contextlib.closing(machine.load(link(built, runtime_library()), built.ptx, built.resources))


def _run(machine, module, arguments, offset):
    copies = {id(each): _placed(each, offset) for each in arguments if isinstance(each, np.ndarray)}
    values = [ctypes.c_int64(copies[id(each)].ctypes.data if id(each) in copies else each) for each in arguments]
    regions = [Region(f"array {at}", array.ctypes.data, array.nbytes) for at, array in enumerate(copies.values())]
    execution = machine.run(module, lambda: module.library.solve(*values), regions)
    assert not (execution.fault or execution.races or execution.unsupported), execution
    return list(copies.values())


def _placed(array, offset):
    """A copy that starts `offset` elements past a multiple of 16 bytes."""
    room = np.zeros(array.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 16 + offset * array.itemsize
    copy = room[start : start + array.nbytes].view(array.dtype)
    copy[:] = array
    return copy
