"""The loops of loops.cpp as numpy ufuncs, made through numpy's C API so that no Python headers are needed."""

import ctypes
import functools
import importlib
from pathlib import Path
from typing import Any

import numpy as np

from optiml.emulator.results import CannotRunError
from optiml.toolchain.native import host_binary

ROUNDINGS = ("rn", "rz", "rm", "rp")

_NO_IDENTITY = -1
_borrowed: list[object] = []  # numpy keeps pointers to these and copies nothing


@functools.cache
def rounded(operation: str, kind: str, rounding: str, arity: int) -> np.ufunc:
    """An IEEE operation on "f32" or "f64" with one rounding."""
    dtype = np.dtype(np.float32 if kind == "f32" else np.float64)
    return _ufunc(f"{operation}_{kind}", [dtype] * (arity + 1), ROUNDINGS.index(rounding))


@functools.cache
def atomic(operation: str, kind: str, bits: np.dtype) -> np.ufunc:
    """(host pointers, b, c) -> the old values, with values passed as the unsigned type `bits`."""
    return _ufunc(f"atom_{operation}_{kind}", [np.dtype(np.int64), bits, bits, bits], 0)


@functools.cache
def _library() -> ctypes.CDLL:
    options = ("-O3", "-frounding-math", "-fno-math-errno", "-fno-strict-aliasing")
    return ctypes.CDLL(str(host_binary(Path(__file__).with_name("loops.cpp"), *options)))


@functools.cache
def _constructor() -> Any:
    """PyUFunc_FromFuncAndData, which is entry 1 of the table that numpy exports to extensions."""
    pointer, text, integer = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, text)(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsule = importlib.import_module("numpy._core._multiarray_umath")._UFUNC_API
    table = ctypes.cast(unwrap(capsule, None), ctypes.POINTER(pointer))
    arguments = (pointer, pointer, text, integer, integer, integer, integer, text, text, integer)
    return ctypes.PYFUNCTYPE(ctypes.py_object, *arguments)(table[1])


def _ufunc(name: str, dtypes: list[np.dtype], data: int) -> np.ufunc:
    if not hasattr(_library(), name):
        raise CannotRunError
    loops = (ctypes.c_void_p * 1)(ctypes.cast(getattr(_library(), name), ctypes.c_void_p))
    extras = (ctypes.c_void_p * 1)(data)
    types, label = bytes(dtype.num for dtype in dtypes), name.encode()
    _borrowed.extend((loops, extras, types, label))
    return _constructor()(loops, extras, types, 1, len(dtypes) - 1, 1, _NO_IDENTITY, label, None, 0)
