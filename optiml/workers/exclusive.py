"""Handing a GPU in exclusive-process mode, which admits one process, from one of ours to the next."""

import contextlib
import threading
from collections.abc import Iterator

from optiml.workers.detect import Place
from optiml.workers.worker import Pool, Worker

_turns: dict[str, threading.Lock] = {}  # by the GPU's UUID
_holders: dict[str, Worker | None] = {}  # the worker that may still have it open


@contextlib.contextmanager
def sole_process(place: Place, worker: Worker | None = None) -> Iterator[None]:
    """While this worker uses the GPU or, with none, some process that ends within. Other GPUs need nothing."""
    if not place.is_exclusive:
        yield
        return
    with _turns.setdefault(place.uuid, threading.Lock()):
        last, _holders[place.uuid] = _holders.get(place.uuid), worker
        if last is not None and last is not worker:
            last.stop()
        yield


class GpuPool(Pool):
    """The one worker of a GPU."""

    def __init__(self, place: Place | None = None) -> None:
        super().__init__(1)
        self.place = place  # None while it only asks which GPUs there are

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Worker]:
        with super().borrow() as worker, sole_process(self.place, worker) if self.place else contextlib.nullcontext():
            yield worker
