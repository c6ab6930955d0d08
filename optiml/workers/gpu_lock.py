"""Taking turns on a GPU, with this user's other runs too. A time means nothing unless the GPU does nothing else."""

import contextlib
import fcntl
from collections.abc import Iterator

from optiml.toolchain.cache import cache_root
from optiml.workers.detect import Place


@contextlib.contextmanager
def gpu_lock(place: Place, *, alone: bool) -> Iterator[None]:
    """Checks may share the GPU; timing and profiling have it alone. The lock goes with the process that holds it."""
    if not place.is_gpu:
        yield
        return
    folder = cache_root().parent / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{place.uuid}.queue").open("a") as gate, (folder / place.uuid).open("a") as lock:
        fcntl.flock(gate, fcntl.LOCK_EX)  # so that a stream of sharers cannot keep one that waits out for ever
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(gate, fcntl.LOCK_UN)
        yield
