"""Rounding to narrower floating-point types, and the clamps that modifiers ask for."""

import functools

import numpy as np

from optiml.emulator.instructions.operands import F16, F32, F64, U32, limits_of
from optiml.emulator.ufuncs import ROUNDINGS


def rounding_of(modifiers: set[str]) -> str:
    return next((rounding for rounding in ROUNDINGS if rounding in modifiers), "rn")


def narrow(exact: np.ndarray, dtype: np.dtype, rounding: str = "rn") -> np.ndarray:
    """Values of a wider floating-point type, rounded once."""
    if dtype.itemsize == 2 and dtype != F16 and exact.itemsize > 4:
        # bfloat16 is reached through float32. Rounding that step to odd keeps it from rounding twice.
        cut = narrow(exact, F32, "rz")
        exact = (cut.view(U32) | (cut != exact)).view(F32)
    nearest = exact.astype(dtype)
    if rounding == "rn":
        return nearest
    back = nearest.astype(F64).astype(exact.dtype)
    outward, inward = np.abs(back) > np.abs(exact), np.abs(back) < np.abs(exact)
    grows = np.signbit(exact) == (rounding == "rm") if rounding != "rz" else np.zeros(1, bool)
    bits = nearest.view(f"u{dtype.itemsize}")  # the next value in magnitude has the next bits
    return (bits + (inward & grows) - (outward & ~grows)).view(dtype)


@functools.cache
def smallest_normal(dtype: np.dtype) -> np.ndarray:
    return np.array(limits_of(dtype).smallest_normal)


def flush(values: np.ndarray) -> np.ndarray:
    """Subnormals become zeros of the same sign."""
    tiny = np.abs(values) < smallest_normal(values.dtype)
    if not np.count_nonzero(tiny):
        return values
    return np.where(tiny, np.copysign(np.zeros(1, values.dtype), values), values)


def saturate(values: np.ndarray) -> np.ndarray:
    """Clamps to [0, 1]; NaN becomes 0."""
    return np.where(values > 0, np.minimum(values, np.ones(1, values.dtype)), np.zeros(1, values.dtype))


def rectify(values: np.ndarray) -> np.ndarray:
    return np.where(values <= 0, np.zeros(1, values.dtype), values)
