"""What Kernel Tuner is given for each kernel. The sources and the spaces are model-written.

`knobs/` keeps each kernel's algorithm, and adds block shapes, work per thread, unrolling and a few switches.
`rewritten/` has the kernel as someone who knows the usual fast design would rewrite it, with that design's parameters.
"""

from dataclasses import dataclass
from pathlib import Path

KERNELS = ("matmul", "transpose", "reduce_sum", "softmax", "conv2d", "nbody")
LEVELS = ("knobs", "rewritten")
_TILES = (("block_size_x", "tile_x"), ("block_size_y", "tile_y"))
_THREADS = "block_size_x * block_size_y"


@dataclass(frozen=True)
class Space:
    problem_size: tuple[int, ...]
    grid_divisors: tuple[tuple[str, ...], ...]
    parameters: dict[str, list[int]]
    restrictions: tuple[str, ...] = ()


def source(level: str, name: str, configuration: dict[str, int] | None = None) -> str:
    """With a configuration, a whole file that nvcc builds."""
    defines = "".join(f"#define {parameter} {value}\n" for parameter, value in (configuration or {}).items())
    return defines + (Path(__file__).parent / level / f"{name}.cu").read_text()


def _powers(**ranges: tuple[int, int]) -> dict[str, list[int]]:
    return {name: [2**i for i in range(12) if low <= 2**i <= high] for name, (low, high) in ranges.items()}


SPACES = {
    ("knobs", "matmul"): Space(
        (4096, 4096),
        _TILES,
        _powers(block_size_x=(16, 64), block_size_y=(2, 16), tile_x=(2, 8), tile_y=(2, 16), unroll_by=(2, 8)),
        (f"64 <= {_THREADS} <= 256", "tile_x * tile_y <= 64"),
    ),
    ("rewritten", "matmul"): Space(
        (4096, 4096),
        _TILES,
        _powers(block_size_x=(8, 32), block_size_y=(8, 16), tile_x=(4, 8), tile_y=(8, 16), tile_k=(8, 32))
        | {"min_blocks": [1, 2]},
        (
            f"128 <= {_THREADS} <= 256",
            "tile_k * (block_size_x * tile_x + block_size_y * tile_y + 4) <= 12288",
            f"tile_x * tile_y * {_THREADS} * min_blocks <= 32768",
            "tile_k * tile_x >= block_size_y",
        ),
    ),
    ("knobs", "transpose"): Space(
        (8192, 8192),
        _TILES,
        _powers(block_size_x=(2, 32), block_size_y=(4, 64), tile_x=(1, 8), tile_y=(1, 8)),
        (f"64 <= {_THREADS} <= 512",),
    ),
    ("rewritten", "transpose"): Space(
        (8192, 8192),
        _TILES,
        _powers(block_size_x=(32, 64), block_size_y=(4, 16), tile_x=(1, 4), tile_y=(2, 16)),
        ("block_size_y * tile_y >= 32", f"{_THREADS} * tile_x * tile_y <= 8192"),
    ),
    ("knobs", "reduce_sum"): Space(
        (1 << 24,), _TILES[:1], _powers(block_size_x=(32, 512), tile_x=(32, 2048), unroll_by=(8, 32))
    ),
    ("rewritten", "reduce_sum"): Space(
        (1 << 24,),
        (("block_size_x", "tile_x", "vector_width"),),
        _powers(block_size_x=(128, 1024), tile_x=(2, 32), vector_width=(1, 4)),
    ),
    ("knobs", "softmax"): Space(
        (16384,), (("block_size_x",),), _powers(block_size_x=(4, 256), unroll_by=(2, 32)) | {"recompute": [0, 1]}
    ),
    ("rewritten", "softmax"): Space(
        (16384,),
        ((),),
        _powers(block_size_x=(64, 1024), kept=(1, 64), unroll_by=(1, 4)),
        ("block_size_x * kept <= 4096",),
    ),
    ("knobs", "conv2d"): Space(
        (8186, 8186),
        _TILES,
        _powers(block_size_x=(32, 128), block_size_y=(1, 8), tile_x=(1, 2), tile_y=(1, 16)) | {"fixed_size": [0, 7]},
        (f"64 <= {_THREADS} <= 256", "tile_x * tile_y <= 16"),
    ),
    ("rewritten", "conv2d"): Space(
        (8186, 8186),
        _TILES,
        _powers(block_size_x=(32, 128), block_size_y=(1, 8), tile_x=(1, 2), tile_y=(4, 16)),
        (f"64 <= {_THREADS} <= 256", "tile_x * tile_y <= 16"),
    ),
    ("knobs", "nbody"): Space(
        (16384,), _TILES[:1], _powers(block_size_x=(32, 256), tile_x=(1, 4), unroll_by=(4, 32)) | {"use_rsqrt": [0, 1]}
    ),
    ("rewritten", "nbody"): Space(
        (16384,),
        _TILES[:1],
        _powers(block_size_x=(32, 128), block_size_y=(4, 32), tile_x=(1, 4), unroll_by=(4, 32)),
        (f"{_THREADS} <= 1024", "block_size_x * tile_x <= 128"),
    ),
}
