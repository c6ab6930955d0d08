"""Special registers, such as %tid.x."""

import math
from collections.abc import Callable

import numpy as np

from optiml.core.records import Dim3
from optiml.emulator.kernel import GRID_WORKSPACE
from optiml.emulator.results import CannotRunError
from optiml.emulator.state import Batch

_SCALARS: dict[str, Callable[[Batch], np.ndarray | int]] = {
    "%laneid": lambda batch: batch.lane_ids & 31,
    "%warpid": lambda batch: batch.thread_of >> 5,
    "%nwarpid": lambda batch: batch.run.card.threads_per_sm // 32,
    "%smid": lambda batch: batch.block_ids.repeat(batch.width) % batch.run.card.sm_count,
    "%nsmid": lambda batch: batch.run.card.sm_count,
    "%lanemask_eq": lambda batch: 1 << (batch.lane_ids & 31),
    "%lanemask_lt": lambda batch: (1 << (batch.lane_ids & 31)) - 1,
    "%lanemask_le": lambda batch: (2 << (batch.lane_ids & 31)) - 1,
    "%lanemask_ge": lambda batch: -(1 << (batch.lane_ids & 31)),
    "%lanemask_gt": lambda batch: -(2 << (batch.lane_ids & 31)),
    "%dynamic_smem_size": lambda batch: batch.launch.dynamic_bytes,
    "%total_smem_size": lambda batch: batch.launch.shared_bytes,
    "%cluster_ctarank": lambda batch: _cluster_rank(batch).repeat(batch.width),
    "%cluster_nctarank": lambda batch: batch.launch.cluster_blocks,
    "%is_explicit_cluster": lambda batch: batch.launch.cluster_blocks > 1,
    "%envreg1": lambda batch: batch.launch.symbols.get(GRID_WORKSPACE, 0) >> 32,
    "%envreg2": lambda batch: batch.launch.symbols.get(GRID_WORKSPACE, 0),
}


def special_register(batch: Batch, name: str) -> np.ndarray | int:
    if name in _SCALARS:
        return _SCALARS[name](batch)
    family, _, letter = name.partition(".")
    axis, launch = "xyz".find(letter), batch.launch
    match family:
        case "%ntid":
            return launch.block[axis]
        case "%nctaid":
            return launch.grid[axis]
        case "%cluster_nctaid":
            return launch.cluster[axis]
        case "%nclusterid":
            return launch.clusters[axis]
        case "%cluster_ctaid":
            return special_register(batch, f"%ctaid.{letter}") % launch.cluster[axis]
        case "%clusterid":
            return special_register(batch, f"%ctaid.{letter}") // launch.cluster[axis]
        case "%tid":
            threads = _coordinate(np.minimum(np.arange(batch.width), launch.threads - 1), launch.block, axis)
            return threads if threads.size == 1 else np.tile(threads, len(batch.block_ids))
        case "%ctaid":
            blocks = _coordinate(batch.block_ids, launch.grid, axis)
            return blocks if blocks.size == 1 else blocks.repeat(batch.width)
    raise CannotRunError(f"The emulator does not know {name}, which {launch.kernel.name} uses.")


def _cluster_rank(batch: Batch) -> np.ndarray:
    position = np.unravel_index(batch.block_ids, batch.launch.grid, order="F")
    return np.ravel_multi_index(position, batch.launch.cluster, mode="wrap", order="F")


def _coordinate(linear: np.ndarray, shape: Dim3, axis: int) -> np.ndarray:
    values = linear // math.prod(shape[:axis]) % shape[axis]
    return values[:1] if (values == values[0]).all() else values
