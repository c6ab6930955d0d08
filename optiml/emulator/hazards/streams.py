"""The order of work on streams, and races between launches and copies that nothing orders."""

from collections import defaultdict
from collections.abc import Callable

from optiml.emulator.footprint import Footprint
from optiml.emulator.results import Race

LEGACY = 0
_LEGACY_HANDLE = 1
_NON_BLOCKING = 1 << 40  # runtime.cpp sets this bit in the handle of such a stream
_CONFLICTS = (("write", ("read", "write", "update")), ("update", ("read", "write")), ("read", ("write", "update")))


class StreamOrder:
    """Each stream, each event and the host has a set of the work that it is known to follow, as bits."""

    def __init__(self, is_blocking: Callable[[int], bool]) -> None:
        self._is_blocking = is_blocking
        self._follows: dict[int, int] = defaultdict(int)
        self._events: dict[int, int] = defaultdict(int)
        self._host = self._count = 0

    def add_work(self, stream: int) -> int:
        """The earlier work that it does not follow."""
        unordered = self.unordered(stream)
        self._follows[stream] = self._view(stream) | 1 << self._count
        self._count += 1
        return unordered

    def unordered(self, stream: int) -> int:
        """The work that may still be running when the stream's next begins."""
        return ~self._view(stream) & (1 << self._count) - 1

    def record(self, event: int, stream: int) -> None:
        self._events[event] = self._view(stream)

    def wait(self, stream: int, event: int) -> None:
        self._follows[stream] |= self._events[event]

    def synchronise_event(self, event: int) -> None:
        self._host |= self._events[event]

    def synchronise(self, stream: int | None = None) -> None:
        """The host waits for one stream, or for all."""
        self._host |= (1 << self._count) - 1 if stream is None else self._view(stream)

    def _view(self, stream: int) -> int:
        """The legacy stream and the blocking ones wait for each other."""
        known = self._host | self._follows[stream]
        for other, work in self._follows.items():
            low, high = sorted((stream, other))
            if low <= _LEGACY_HANDLE and (high <= _LEGACY_HANDLE or self._is_blocking(high)):
                known |= work
        return known


class Streams(StreamOrder):
    """Those of an emulated program."""

    def __init__(self) -> None:
        super().__init__(lambda stream: not stream & _NON_BLOCKING)
        self.several = False  # the program has made a stream of its own
        self.current = LEGACY  # of the next work
        self._work: list[tuple[str, Footprint]] = []

    def submit(self, name: str, footprint: Footprint) -> Race | None:
        stream, self.current = self.current, LEGACY
        if not self.several or not footprint.exact:
            return None
        unordered = self.add_work(stream)
        self._work.append((name, footprint))
        while unordered:
            index = unordered.bit_length() - 1
            unordered ^= 1 << index
            if race := _conflict(*self._work[index], name, footprint):
                return race
        return None


def _conflict(first_name: str, first: Footprint, second_name: str, second: Footprint) -> Race | None:
    for kind, rivals in _CONFLICTS:
        for buffer in sorted(first.buffers(kind) & second.buffers(*rivals), key=lambda buffer: buffer.name):
            offset = first.spans(buffer, kind).first_shared_with(second.spans(buffer, *rivals))
            if offset is not None:
                message = (
                    f"{first_name} and {second_name} both use byte {offset - buffer.start} of `{buffer.name}`, and one "
                    "changes it, on streams that nothing orders. Record an event after the first, and wait for it."
                )
                return Race("global", buffer.name, message)
    return None
