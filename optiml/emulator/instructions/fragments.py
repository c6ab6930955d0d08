"""Where the elements of a tensor-core matrix lie among the registers of a warp, as on Ampere and later.

A layout is an array [lane, element] of positions `row * columns + column`.
"""

import functools
from itertools import product

import numpy as np

_GROUP, _MEMBER = np.divmod(np.arange(32)[:, None], 4)


def _tiled(columns: int, run: int, corners: list[tuple[int, int]], transposed: bool = False) -> np.ndarray:
    """Every layout is a list of tiles of 8 rows, in which four lanes share a row and each holds `run` elements."""
    across = _MEMBER * run + np.arange(run)
    rows, cols = (across, _GROUP) if transposed else (_GROUP, across)
    return np.concatenate([(rows + row) * columns + cols + column for row, column in corners], axis=1)


@functools.cache
def layout(matrix: str, m: int, n: int, k: int, bits: int) -> np.ndarray:
    """Of matrix "a" (m x k), "b" (k x n) or "c" (m x n), with elements of `bits` bits."""
    run = max(32 // bits, 1)
    if m < 16 < n and matrix != "a":  # the hardware computes the transposed product
        rows, columns = np.divmod(
            *((layout("a", n, m, k, bits), k) if matrix == "b" else (layout("c", n, m, k, bits), m))
        )
        return columns * n + rows
    if matrix == "b":
        corners = [(row, column) for column in range(0, n, 8) for row in range(0, k, 4 * run)]
        return _tiled(n, run, corners, transposed=True)
    width, run = (k, run) if matrix == "a" else (n, 2)
    blocks = product(range(0, m, 16), range(0, width, 4 * run), range(0, min(m, 16), 8))
    return _tiled(width, run, [(top + row, column) for top, column, row in blocks])


@functools.cache
def wmma_layout(matrix: str, m: int, n: int, k: int, kind: str) -> np.ndarray:
    positions = layout(matrix, m, n, k, {"f16": 16, "bf16": 16, "s8": 8, "u8": 8, "f64": 64}.get(kind, 32))
    # Half-precision operands have 16 elements whatever their shape, as Volta needed; the later ones are copies.
    return np.tile(positions, 16 // positions.shape[1]) if kind == "f16" and matrix != "c" else positions
