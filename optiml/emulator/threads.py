"""The threads of some blocks of a launch, and their shared memory."""

import numpy as np

from optiml.emulator.kernel import Launch, coordinates
from optiml.emulator.lanes import Lanes
from optiml.emulator.memory import SHARED_START, WINDOWS, Buffer
from optiml.emulator.ptx import Site, align
from optiml.emulator.results import Fault, FaultError, FaultKind, Findings


class Threads:
    """Each block is padded to whole warps. Shared memory starts filled with the word `unset`."""

    def __init__(self, launch: Launch, block_ids: np.ndarray, findings: Findings, unset: int) -> None:
        self.launch = launch
        self.block_ids = block_ids
        self.findings = findings
        self.width = launch.width
        self.size = len(block_ids) * self.width
        self.lane_ids = np.arange(self.size)
        self.block_of = np.arange(len(block_ids)).repeat(self.width)
        self.thread_of = self.lane_ids - self.block_of * self.width
        self.live = Lanes(self.thread_of < launch.threads)
        self.shared_stride = align(max(launch.shared_bytes, 1), 32)
        data = np.full(len(block_ids) * self.shared_stride // 4, unset, np.uint32).view(np.uint8)
        self.shared = Buffer("shared memory", "shared", WINDOWS["shared"] + SHARED_START, launch.shared_bytes, data)
        if len(block_ids) > 1:
            self.shared.bases = self.block_of * self.shared_stride

    def expand(self, values: np.ndarray) -> np.ndarray:
        """A register's value with an element for every lane, even if it is uniform."""
        return values.repeat(self.size) if values.size == 1 else values

    def retire(self, lanes: Lanes) -> None:
        self.live = Lanes(self.live.mask ^ lanes.mask, self.live.count - lanes.count)

    def who(self, lane: int | np.integer) -> str:
        return describe_thread(self.launch, int(self.block_ids[lane // self.width]), int(lane % self.width))

    def fault(self, kind: FaultKind, site: Site, text: str) -> Fault:
        return Fault(kind, f"In {self.launch.kernel.name} at {site}, {text}.", *site)

    def stop(self, kind: FaultKind, site: Site, text: str) -> FaultError:
        return FaultError(self.fault(kind, site, text))

    def note_undefined(self, kind: FaultKind, site: Site, text: str) -> None:
        self.findings.undefined.setdefault((kind, site), self.fault(kind, site, text))


def describe_thread(launch: Launch, block: int, thread: int) -> str:
    def spell(linear: int, shape: tuple[int, int, int]) -> str:
        position = coordinates(linear, shape)
        return str(position if shape[2] > 1 else position[:2] if shape[1] > 1 else position[0])

    return f"thread {spell(thread, launch.block)} of block {spell(block, launch.grid)}"
