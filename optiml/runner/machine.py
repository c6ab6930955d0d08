"""The workers of one call of the library, on this machine."""

import contextlib
import importlib
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from optiml.device.arrays import arrays_library
from optiml.device.calls import recorder
from optiml.device.cuda import timing_library
from optiml.errors import InputError, UnsupportedError
from optiml.gpu import resident
from optiml.gpu.detect import Place, has_driver, present_gpus
from optiml.gpu.worker import Pool
from optiml.records import Card
from optiml.toolchain import cache
from optiml.toolchain.cards import card_named
from optiml.toolchain.find import toolchain
from optiml.verify.examiner import Workers

DEFAULT_CARD = "H100"
_MOST_WORKERS = 24


@dataclass
class Machine:
    workers: Workers
    spare: Pool  # a second GPU worker, which has met no candidate before the confirmation
    threads: ThreadPoolExecutor

    def use_fresh_process(self) -> None:
        if self.workers.place.is_gpu and self.workers.device is not self.spare:
            used, self.workers.device = self.workers.device, self.spare
            used.close()


def cores() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


@contextlib.contextmanager
def open_machine(device: str, gpu: str | None, *, with_spare: bool) -> Iterator[Machine]:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"device={device!r} is not known. Use 'auto', 'cpu', 'cuda', or 'cuda:1' for a second GPU.")
    toolchain()
    cpu, first, spare = Pool(cores()), Pool(1), Pool(1)
    threads = ThreadPoolExecutor(4 * cores())
    try:
        for worker in cpu.workers:
            worker.start()
        place = _place(device, gpu, first)
        threads.submit(cache.prune)
        threads.submit(_warm_up, place, cpu, [first, spare][: 1 + with_spare] if place.is_gpu else [], threads)
        yield Machine(Workers(place, first if place.is_gpu else cpu, cpu), spare, threads)
    finally:
        for pool in (cpu, first, spare):
            pool.close()
        threads.shutdown(wait=False, cancel_futures=True)


def _place(device: str, gpu: str | None, pool: Pool) -> Place:
    named = card_named(gpu) if gpu else None
    present = pool.run(present_gpus) if has_driver() and not (device == "cpu" and named) else []
    cards = [place.card for place in present]
    ordinal = int(device.partition(":")[2] or 0)
    if device.startswith("cuda") and ordinal >= len(cards):
        raise UnsupportedError(
            f"device={device!r}, but {len(cards) or 'no'} GPUs were found. Run `optiml doctor`, or use device='cpu'."
        )
    if device == "cpu" or not cards:
        return Place(named or (cards[0] if cards else card_named(DEFAULT_CARD)))
    if named and named.name not in cards[ordinal].name.replace(" ", ""):
        raise InputError(
            f"gpu={gpu!r} is not the {cards[ordinal].name} that is present. To forecast for it, add device='cpu'."
        )
    return present[ordinal]


def _warm_up(place: Place, cpu: Pool, gpus: list[Pool], threads: ThreadPoolExecutor) -> None:
    """Build the native helpers once, and open the devices, while the original compiles."""
    from optiml.emulator import runtime_library

    threads.submit(recorder)
    on_gpu = [threads.submit(make, place.card.arch) for make in (arrays_library, timing_library) if gpus]
    wait([threads.submit(arrays_library, None), threads.submit(runtime_library)])
    for _ in cpu.workers:
        threads.submit(cpu.run, _load_modules, place.card)
    wait(on_gpu)
    for pool in gpus:
        threads.submit(pool.run, resident.warm_up, place)


def _load_modules(card: Card) -> None:
    resident.warm_up(Place(card))
    importlib.import_module("optiml.runner.rewriting")
