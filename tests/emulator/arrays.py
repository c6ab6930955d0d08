"""Arrays that lie as device memory does, and what tests ask of a run."""

import mmap

import numpy as np

from optiml.emulator import Execution


def zeros(length: int, dtype: type = np.float32) -> np.ndarray:
    """Aligned to a page, and free until it is touched."""
    return np.frombuffer(mmap.mmap(-1, length * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE), dtype)


def device(values: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    array = zeros(values.size, dtype).reshape(values.shape)
    array[...] = values
    return array


def findings(execution: Execution) -> list[object]:
    """Empty for a clean run."""
    return [each for each in (execution.fault, execution.unsupported, *execution.races, *execution.undefined) if each]
