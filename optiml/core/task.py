"""A task: the original program, and everything that is known about how it is called."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from optiml.core.formulas import broken, evaluate, names_in
from optiml.core.options import Options
from optiml.core.records import Card, Program
from optiml.core.signature import Signature
from optiml.core.workload import Allocation, Distribution, Generated, Number, Pointer, Workload

_MOST_ELEMENTS = 1 << 40  # beyond any card, and any mapping of lazy memory: `1 << bits` soon gets there


def seed_for(name: str, seed: int) -> int:
    return zlib.crc32(f"{name} {seed}".encode())


@dataclass(frozen=True)
class Shapes:
    """How the buffers follow the scalars. Buffers are known by the name of their allocation."""

    extents: dict[str, str] = field(default_factory=dict)  # in elements
    limits: dict[str, str] = field(default_factory=dict)  # index arrays hold values in [0, limit)
    pinned: frozenset[str] = frozenset()  # integer arrays whose valid values only the user knows
    conditions: tuple[str, ...] = ()  # `assume`, and what the original turned out to need
    windows: frozenset[str] = frozenset()  # scalars that must stay small beside the sizes
    caps: tuple[str, ...] = ()  # further conditions, on generated sizes only
    resizable: bool = False
    # Where the buffers must keep a program's own data: the sizes that may shrink, each with its value there,
    parts: dict[str, int] = field(default_factory=dict)
    part: Workload | None = None  # and a small call, whose shorter buffers serve all that are no larger

    @property
    def sizes(self) -> frozenset[str]:
        return frozenset(self.parts).union(*map(names_in, [*self.extents.values(), *self.limits.values()]))

    def admits(self, scalars: Mapping[str, Number]) -> bool:
        return not broken(self.conditions + self.caps, scalars)

    def generated(self, name: str, scalars: Mapping[str, Number], distribution: Distribution, seed: int) -> Generated:
        limit = evaluate(self.limits[name], scalars) if name in self.limits else None
        return Generated(distribution, seed_for(name, seed), limit)

    def resized(self, workload: Workload, changes: Mapping[str, Number], seed: int = 0) -> Workload | None:
        """The workload at other scalars, with fresh values. None if those scalars make no sense."""
        scalars = {**workload.scalars, **changes}
        if not self.resizable or not self.admits(scalars):
            return None
        if self.parts:
            return self._cut_short(workload, {name: scalars[name] for name in self.parts})
        allocations: list[Allocation] = []
        for old in workload.allocations:
            count = evaluate(self.extents[old.name], scalars)
            contents = self.generated(old.name, scalars, "normal", seed)
            if count is None or not 0 <= count <= _MOST_ELEMENTS or (contents.limit is not None and contents.limit < 1):
                return None
            allocations.append(replace(old, count=count, contents=contents))
        return replace(workload, allocations=tuple(allocations), arguments={**workload.arguments, **changes})

    def _cut_short(self, workload: Workload, sizes: Mapping[str, Number]) -> Workload | None:
        if self.part and all(size <= self.part.scalars[name] for name, size in sizes.items()):
            return self.part.with_arguments({**sizes})
        fits = all(size <= min(self.parts[name], workload.scalars[name]) for name, size in sizes.items())
        return workload.with_arguments({**sizes}) if fits else None

    def refilled(self, workload: Workload, distributions: Mapping[str, Distribution], seed: int) -> Workload:
        """The workload with new values in every buffer that may have them."""
        names = [name for name in distributions if name not in self.pinned]
        return workload.with_contents({n: self.generated(n, workload.scalars, distributions[n], seed) for n in names})


@dataclass(frozen=True)
class Subject:
    """A program, with what it takes to build and call it."""

    program: Program
    card: Card
    signature: Signature
    epilogue: str = ""  # the code that reaches its device globals

    def blank_workload(self) -> Workload:
        """Every buffer apart from the others, and but for globals empty."""
        buffers = [parameter for parameter in self.signature if parameter.is_buffer]
        return Workload(
            tuple(Allocation(each.name, each.element, each.length, Generated("normal")) for each in buffers),
            {each.name: Pointer(each.name) for each in buffers},
            tuple(each.name for each in buffers if each.kind == "global"),
        )


@dataclass(frozen=True)
class Origin:
    """What is known of an entry point that was cut out of a larger program."""

    frozen: dict[str, str] = field(default_factory=dict)  # the definitions that the rest of the program relies on
    groups: tuple[frozenset[str], ...] = ()  # buffers of different groups never meet in one call
    is_toy: bool = False
    keeps_values: bool = False  # no test may put other values in its buffers
    takes_tensors: bool = False  # whose shapes give its sizes
    library: Literal["cupy", "pycuda"] | None = None  # that is to launch the winner, from Python
    targets: tuple[str, ...] = ()  # that its own build is for unless flags say otherwise, as `-arch` takes them


@dataclass(frozen=True)
class Task:
    subject: Subject
    options: Options
    shapes: Shapes
    workloads: tuple[Workload, ...]  # the timed ones
    tests: tuple[Workload, ...] = ()  # the user's own
    assumptions: tuple[str, ...] = ()
    seed: int = 0
    origin: Origin = field(default_factory=Origin)
    arguments: tuple[dict[str, str], ...] = ()  # as in Terms
