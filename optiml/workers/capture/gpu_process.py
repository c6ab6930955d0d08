"""Serving a process that runs on a GPU."""

import struct
from collections import Counter

from optiml.core.errors import UnsupportedError
from optiml.workers.capture.channel import Channel
from optiml.workers.capture.recorder import Recorder
from optiml.workers.capture.records import Launched

_KERNEL_FAULTS = {700, 702, 710, *range(714, 720)}  # of CUresult: bad addresses and instructions, timeouts, assertions


class GpuProcess:
    """A method `on_x` answers cupti.cpp's `ask("x", ...)`."""

    def __init__(self, channel: Channel, recorder: Recorder) -> None:
        self.channel, self.recorder = channel, recorder
        self._calls: dict[tuple[str, int], int] = {}  # CUPTI's number for the call that made each launch
        self._call_ms: dict[tuple[str, int], float] = {}
        self._counts: Counter[str] = Counter()

    def on_refuse(self, problem: int) -> None:
        raise UnsupportedError(f"CUPTI cannot watch it: {self.channel.text(problem)}.")

    def on_other_rank(self) -> None:
        self.recorder.seen.other_ranks += 1

    def on_allocate(self, address: int, nbytes: int) -> bool:
        return self.recorder.allocated(address, nbytes)

    def on_free(self, address: int) -> None:
        self.recorder.freeing(address)

    def on_free_all(self) -> None:
        self.recorder.freeing_all()

    def on_launch(self, name: int, ordinal: int, call: int, shape: int, table: int, words: int) -> int:
        symbol, read = self.channel.text(name), self.channel.read
        gx, gy, gz, bx, by, bz, shared_bytes = struct.unpack("7I", read(shape, 28))
        arguments = tuple(read(*each) for each in struct.iter_unpack("2Q", read(table, 8 * words)))
        self._calls[symbol, ordinal] = call
        launch = Launched(self.recorder.process, symbol, ordinal, (gx, gy, gz), (bx, by, bz), shared_bytes, arguments)
        return self.recorder.launching(launch)

    def on_time(self, name: int, call: int, launches: int, nanoseconds: int) -> None:
        symbol = self.channel.text(name)
        self.recorder.timed(symbol, launches, nanoseconds / 1e6)
        self._counts[symbol] += launches
        self._call_ms[symbol, call] = nanoseconds / 1e6 / launches

    def on_finish(self, fault: int, gpus: int) -> None:
        self.recorder.seen.gpus = max(self.recorder.seen.gpus, gpus)
        times = {key: self._call_ms.get((key[0], call), 0.0) for key, call in self._calls.items()}
        self.recorder.finish(self._counts, times)
        if fault in _KERNEL_FAULTS:
            self.recorder.seen.fault = f"a kernel faulted (CUDA error {fault})"
