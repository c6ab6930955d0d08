"""Finds races between launches and copies on streams that nothing orders."""

from collections import defaultdict

from optiml.emulator.footprint import Footprint
from optiml.emulator.results import Race

LEGACY = 0
_LEGACY_HANDLE = 1
_NON_BLOCKING = 1 << 40  # runtime.cpp sets this bit in the handle of such a stream
_CONFLICTS = (("write", ("read", "write", "update")), ("update", ("read", "write")), ("read", ("write", "update")))


class Streams:
    """Each stream, each event and the host has a set of the work that it is known to follow, as bits."""

    def __init__(self) -> None:
        self.several = False  # the program has made a stream of its own
        self.current = LEGACY  # of the next work
        self._follows: dict[int, int] = defaultdict(int)
        self._events: dict[int, int] = defaultdict(int)
        self._host = 0
        self._work: list[tuple[str, Footprint]] = []

    def record(self, event: int, stream: int) -> None:
        self._events[event] = self._view(stream)

    def wait(self, stream: int, event: int) -> None:
        self._follows[stream] |= self._events[event]

    def synchronise_event(self, event: int) -> None:
        self._host |= self._events[event]

    def synchronise(self, stream: int | None = None) -> None:
        """The host waits for one stream, or for all."""
        self._host |= (1 << len(self._work)) - 1 if stream is None else self._view(stream)

    def submit(self, name: str, footprint: Footprint) -> Race | None:
        stream, self.current = self.current, LEGACY
        if not self.several or not footprint.exact:
            return None
        known, earlier = self._view(stream), len(self._work)
        self._follows[stream] = known | 1 << earlier
        self._work.append((name, footprint))
        unordered = ~known & (1 << earlier) - 1
        while unordered:
            index = unordered.bit_length() - 1
            unordered ^= 1 << index
            if race := _conflict(*self._work[index], name, footprint):
                return race
        return None

    def _view(self, stream: int) -> int:
        """The legacy stream and the blocking ones wait for each other."""
        known = self._host | self._follows[stream]
        is_legacy = stream <= _LEGACY_HANDLE
        for other, work in self._follows.items():
            if (is_legacy or other <= _LEGACY_HANDLE) and not (stream | other) & _NON_BLOCKING:
                known |= work
        return known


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
