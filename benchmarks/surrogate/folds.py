"""Models that have not seen the operations that they are scored on."""

import functools
import hashlib
from pathlib import Path

from benchmarks.workloads import RESULTS
from optiml import surrogate
from optiml.surrogate.data import SHIPPED, Measurement, read_measurements
from optiml.surrogate.learned import Model

FOLDS = 8
# Variants of one computation, and the kernels of one application, are left out together,
# so that none gives another away.
_FAMILIES = (
    ("matmul", "matmul_tiled", "gemm_inplace", "batched_matmul"),
    ("hgemm", "wmma_matmul"),
    ("transpose", "tile_transpose"),
    ("attention", "causal_attention"),
)


@functools.cache
def measurements() -> list[Measurement]:
    return read_measurements()


@functools.cache
def fold_of(operation: str) -> int:
    def family(name: str) -> str:
        return next((each[0] for each in _FAMILIES if name in each), name.partition("/")[0])

    return sorted({family(row.operation) for row in measurements()}).index(family(operation)) % FOLDS


def model_file(fold: int) -> Path:
    """Trained on first use, and again whenever the data or the code changes."""
    inputs = [SHIPPED / "measurements.jsonl.xz", Path(__file__), *sorted(Path(surrogate.__file__).parent.glob("*.py"))]
    version = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:12]
    path = RESULTS / "surrogate" / version / f"without-{fold}.npz"
    if not path.exists():
        from optiml.surrogate.training import train

        path.parent.mkdir(parents=True, exist_ok=True)
        train([row for row in measurements() if fold_of(row.operation) != fold]).save(path)
    return path


def model_without(operation: str) -> Model:
    return _loaded(fold_of(operation))


@functools.cache
def _loaded(fold: int) -> Model:
    return Model.load(model_file(fold))
