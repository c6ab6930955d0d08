"""The tests of a task, and what is known of the original's behaviour on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from optiml.core.probe import Sighting
from optiml.core.records import Property
from optiml.core.signature import Signature
from optiml.core.task import Task
from optiml.core.workload import Distribution, Generated, Workload
from optiml.device.base import Outcome
from optiml.toolchain.build import Build

# A difference fails a required test, and on the others costs the property of that name.
Purpose = Literal["required", "nonfinite", "alignment", "aliasing"]
SLOW_SECONDS = 0.04


@dataclass(frozen=True)
class Test:
    __test__ = False

    workload: Workload
    values: str  # what is special about it, in words
    purpose: Purpose = "required"
    quick: bool = False  # part of the screening of every candidate
    dirty: bool = False  # outputs start with ordinary values instead of poison
    seconds: float = 0.0  # what it costs the emulator
    alias: tuple[str, str] | None = None  # the input and the output that are one buffer
    apart: Workload | None = None  # the same call with those two apart
    sampled: bool = False  # only a few blocks run
    leftovers: int | None = None  # the byte in the candidate's uninitialised memory, which otherwise holds NaNs
    unusual: bool = False  # the user's reference= and compare= need not expect such inputs

    @property
    def generated(self) -> list[Generated]:
        return [each.contents for each in self.workload.allocations if isinstance(each.contents, Generated)]

    @property
    def label(self) -> str:
        bytes_left = "" if self.leftovers is None else f", and bytes of {self.leftovers:#04x} in uninitialised memory"
        structs = (f"{name}={value}" for name, value in self.workload.arguments.items() if isinstance(value, tuple))
        return ", ".join([self.workload.label, *structs, self.values + bytes_left])


def first_at_each_size(tests: Sequence[Test]) -> dict[str, Test]:
    """By the label of its workload."""
    return {test.workload.label: test for test in reversed(tests)}


@dataclass(frozen=True)
class Exam:
    task: Task
    original: Build
    tests: tuple[Test, ...]
    timed: tuple[tuple[Test, Test], ...]  # each timed workload with two sets of values
    wide: tuple[Build, Signature] | None = None  # the original in double precision
    outputs: frozenset[str] = frozenset()  # allocations that the original writes
    overwritten: frozenset[str] = frozenset()  # those of them whose old values do not matter
    holds: frozenset[Property] = frozenset()
    is_ordered: bool = False  # all its work follows the caller's on the caller's stream
    uses_stream: bool = False
    races: frozenset[str] = frozenset()  # where it has races of its own
    undefined: frozenset[str] = frozenset()  # the kinds of undefined behaviour that it has
    call_seconds: float = 30.0  # how long one call may take on the GPU before it counts as a hang
    timed_seconds: float = 0.0  # about what its call of the first timed workload takes, on a GPU
    dropped: frozenset[str] = frozenset()  # the labels of tests on which it took a worker down
    notes: tuple[str, ...] = ()
    ordinary: Distribution = "normal"  # positive instead, if it gives NaN on negative values
    covered: frozenset[tuple[str, int]] = frozenset()  # what of its code ran while the tests were planned

    def of(self, purpose: str, *, quick: bool = False) -> list[Test]:
        chosen = (test for test in self.tests if test.purpose == purpose and (test.quick or not quick))
        return [test for test in chosen if test.label not in self.dropped]

    def new_hazard(self, seen: Outcome | Sighting) -> str:
        """A race, or other undefined behaviour, of a kind that the original is not known to have."""
        found = (*seen.races, *seen.undefined)
        return next((message for kind, message in found if kind not in self.races | self.undefined), "")

    @property
    def is_slow(self) -> bool:
        """Whether its calls at the timed size must be few."""
        return self.timed_seconds > SLOW_SECONDS

    @property
    def aliases(self) -> tuple[tuple[str, str], ...]:
        return tuple(dict.fromkeys(test.alias for test in self.tests if test.alias))

    @property
    def required_properties(self) -> frozenset[Property]:
        return self.holds - set(self.task.options.allow)
