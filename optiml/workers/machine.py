"""The workers of one call of the library, on this machine."""

import contextlib
import importlib
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.records import Card
from optiml.device.arrays import arrays_library
from optiml.device.calls import recorder
from optiml.device.cuda import timing_library
from optiml.toolchain import cache
from optiml.toolchain.cards import card_named, known_card, names_card
from optiml.toolchain.find import require_suitable
from optiml.workers import resident
from optiml.workers.detect import Place, has_driver, present_gpus
from optiml.workers.exclusive import GpuPool
from optiml.workers.sanitizer import Sanitizer
from optiml.workers.worker import Pool

DEFAULT_CARD = "H100"
_MOST_WORKERS = 24
Closable = TypeVar("Closable", bound=Pool | Sanitizer)


@dataclass
class Workers:
    place: Place
    device: Pool  # runs tests; on the CPU this is `cpu` itself
    cpu: Pool
    sanitizer: Sanitizer | None  # on a GPU


@dataclass
class Machine:
    workers: Workers
    spare: Pool  # a second GPU worker, which has met no candidate before the confirmation
    threads: ThreadPoolExecutor
    others: list["Machine"] = field(default_factory=list)  # further GPUs, which share its CPU workers and threads

    def use_fresh_process(self) -> None:
        if self.workers.place.is_gpu and self.workers.device is not self.spare:
            used, self.workers.device = self.workers.device, self.spare
            used.close()


def cores() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


@contextlib.contextmanager
def open_machine(
    device: str,
    gpu: str | None,
    *,
    with_spare: bool,
    every_gpu: bool = False,
    workers: Pool | int | None = None,
    preload: Sequence[str] = (),
) -> Iterator[Machine]:
    """`workers` are the CPU's, or their number. They import the modules in `preload` while they would else wait."""
    _require_known(device)
    with contextlib.ExitStack() as stack:
        threads = ThreadPoolExecutor(4 * cores() + 32)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)

        def opened(closable: Closable) -> Closable:
            stack.callback(closable.close)
            return closable

        def machine(place: Place, device: Pool) -> Machine:
            sanitizer = opened(Sanitizer(place)) if place.is_gpu else None
            return Machine(Workers(place, device, cpu, sanitizer), opened(GpuPool(place)), threads)

        cpu = opened(workers if isinstance(workers, Pool) else Pool(min(workers or cores(), cores())))
        first = opened(GpuPool())
        for worker in cpu.workers:
            worker.start()
        places = _places(device, gpu, first)[: None if every_gpu else 1]
        require_suitable([places[0].card.arch], on_gpu=places[0].is_gpu)
        first.place = places[0]
        devices: list[Pool] = [first, *(opened(GpuPool(place)) for place in places[1:])] if places[0].is_gpu else [cpu]
        machines = list(map(machine, places, devices))
        machines[0].others = machines[1:]
        threads.submit(cache.prune_now_and_then)
        threads.submit(_warm_up, machines, with_spare, preload)
        yield machines[0]


def place_for(device: str, gpu: str | None) -> Place:
    """Where a machine that is opened with these would work."""
    _require_known(device)
    with contextlib.closing(Pool(1)) as pool:
        return _places(device, gpu, pool)[0]


def _require_known(device: str) -> None:
    if device == "ray":
        raise InputError("device='ray' spreads a search over a cluster. For this, use 'auto', 'cpu' or 'cuda'.")
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"device={device!r} is not known. Use 'auto', 'cpu', 'cuda', 'cuda:1' for one GPU, or 'ray'.")


def _places(device: str, gpu: str | None, pool: Pool) -> list[Place]:
    """Without an ordinal, the first GPU and all others of its model."""
    is_forecast = device == "cpu" and gpu and known_card(gpu)
    present = _present(pool) if has_driver() and not is_forecast else []
    cards = [place.card for place in present]
    ordinal = int(device.partition(":")[2] or 0)
    if device.startswith("cuda") and ordinal >= len(cards):
        raise UnsupportedError(
            f"device={device!r}, but {len(cards) or 'no'} GPUs were found. Run `optiml doctor`, or use device='cpu'."
        )
    if device == "cpu" or not cards:
        is_present = cards and (not gpu or names_card(gpu, cards[0].name))
        return [Place(cards[0] if is_present else card_named(gpu or DEFAULT_CARD))]
    if gpu and not names_card(gpu, cards[ordinal].name):
        raise InputError(
            f"gpu={gpu!r} is not the {cards[ordinal].name} that is present. To forecast for it, add device='cpu'."
        )
    return [present[ordinal]] if ":" in device else [place for place in present if place.card.name == cards[0].name]


def _present(pool: Pool) -> list[Place]:
    return pool.run(present_gpus)


def build_helpers(place: Place, threads: ThreadPoolExecutor) -> tuple[list[Future[Path]], list[Future[Path]]]:
    """Begin to build the native libraries that the CPU's workers need, and those of the GPU's."""
    from optiml.emulator import runtime_library

    threads.submit(recorder)
    on_gpu = [threads.submit(make, place.card.arch) for make in (arrays_library, timing_library) if place.is_gpu]
    return [threads.submit(arrays_library, None), threads.submit(runtime_library)], on_gpu


def _warm_up(machines: list[Machine], with_spare: bool, preload: Sequence[str]) -> None:
    """Build the native helpers once, and open the devices, while the original compiles."""
    threads, cpu, place = machines[0].threads, machines[0].workers.cpu, machines[0].workers.place
    on_cpu, on_gpu = build_helpers(place, threads)
    _await(on_cpu)
    for _ in cpu.workers:
        threads.submit(cpu.run, _load_modules, place.card, preload)
    _await(on_gpu)
    for machine in machines:
        held = machine.workers
        if held.sanitizer and not held.place.is_exclusive:
            threads.submit(held.device.run, resident.warm_up, held.place)
            if with_spare:
                threads.submit(machine.spare.run, resident.warm_up, held.place)
                held.sanitizer.start_ahead()


def _await(futures: Sequence[Future[Path]]) -> None:
    """Raises if closing the machine cancelled one, for which `concurrent.futures.wait` would never return."""
    for future in futures:
        future.exception()


def _load_modules(card: Card, modules: Sequence[str]) -> None:
    resident.warm_up(Place(card))
    for module in modules:
        importlib.import_module(module)
