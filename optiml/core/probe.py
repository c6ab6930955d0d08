"""What inference may ask of the emulator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from optiml.core.records import Calls, Profile
from optiml.core.workload import Workload


@dataclass(frozen=True)
class Sighting:
    """What one emulated call of the original did. Extents are in elements, by allocation."""

    fault: str = ""
    refused: bool = False  # the fault is only that a launch was refused
    unsupported: str = ""
    races: tuple[tuple[str, str], ...] = ()
    read: dict[str, int] = field(default_factory=dict)
    written: dict[str, int] = field(default_factory=dict)
    instructions: int = 0
    emulated_seconds: float = 0.0  # estimated from counts, so it is the same on every machine
    covered: frozenset[tuple[str, int]] = frozenset()
    calls: Calls = ()
    profile: Profile | None = None
    cut_short: bool = False  # the trace did not follow every launch to its end
    strays: bool = False  # the fault is an access out of bounds
    suspect: bool = False  # the trace met a fault, which may come from its own garbage
    undefined: tuple[tuple[str, str], ...] = ()  # like `races`, by kind: what else the PTX ISA leaves undefined
    reads_uninitialised: bool = False  # which is harmless if the value is discarded
    firsts: dict[str, float] = field(default_factory=dict)  # the first number of each buffer that it wrote
    repeated: frozenset[tuple[str, int]] = frozenset()  # the loops that made a second trip

    @property
    def problem(self) -> str:
        return self.fault or self.unsupported

    @property
    def extents(self) -> dict[str, int]:
        return {name: max(self.read[name], self.written[name]) for name in self.read}


Mode = Literal[
    "run",  # every block
    "races",  # the same, looking for races
    "sampled races",  # the same, on a few blocks, up to a small limit of work
    "sampled",  # the same, without looking for races
    "counters",  # a few blocks, fast-forwarded
    "glance",  # the same without the counters, up to a small limit of work
    "trace",  # the same, and then run properly if they seemed to fault
]
Probe = Callable[[Workload, Mode], Sighting]
Map = Callable[..., Iterator[Any]]  # `map`, or an executor's: probes may run side by side
