"""A workload: allocations, the arguments that point into them, and device globals."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from optiml.core.signature import Element

Number = int | float
Distribution = Literal[
    "normal",
    "negative",
    "positive",
    "large",
    "tiny",
    "shifted",  # a large mean with a small spread
    "integers",  # small ones: sums are exact, and ties are common
    "sparse",
    "wide",  # magnitudes over many binades
    "rising",
    "highest",  # every index is the largest allowed
    "impulse",  # a one, and then zeros
    "poison",  # what an output holds before the call
]
Special = Literal[
    "nan",
    "-inf",
    "+inf",
    "nonfinite",  # all three
    "zeros",  # of both signs, and subnormals
    "-0",
    "huge",  # their squares or cubes overflow
    "minute",  # their squares or cubes underflow
    "deep",  # all negative, and below any finite stand-in for -inf such as -1e30
    "high",  # the same, positive
    "largest",  # the top two binades, whose reciprocals are subnormal
]


@dataclass(frozen=True)
class Planted:
    """Values that replace some of a distribution's. Floats go into buffers of floats, and integers into the others."""

    values: Special | tuple[Number, ...]
    # "rising": from none to all, in runs. "leading": all but the last, so that a row of any length begins with them.
    spread: Literal["few", "sparse", "rising", "falling", "stripes", "all", "leading"]


@dataclass(frozen=True)
class Generated:
    distribution: Distribution
    seed: int = 0
    limit: int | None = None  # integers are indices in [0, limit)
    planted: Planted | None = None


@dataclass(frozen=True)
class Stored:
    """The user's own bytes, in a .npy file named for its content. Whole pages of them repeat in a longer buffer."""

    path: str
    scale: float = 1.0  # applied to floating-point values, to get new values with the same character
    regrouped: bool = False  # its rising offsets are repeated, so that they bound empty rows and very long ones


@dataclass(frozen=True)
class Allocation:
    name: str
    element: Element
    count: int
    contents: Generated | Stored
    skew: int = 0  # bytes by which it starts past a 256-byte boundary

    @property
    def nbytes(self) -> int:
        return self.count * self.element.size


@dataclass(frozen=True)
class Pointer:
    allocation: str
    offset: int = 0  # in bytes


Argument = Number | tuple[Number, ...] | Pointer | None  # None is a null pointer; a stream needs no entry


@dataclass(frozen=True)
class Workload:
    allocations: tuple[Allocation, ...]
    arguments: dict[str, Argument]
    globals: tuple[str, ...] = ()  # allocations that are copied to and from the variables so named

    @property
    def scalars(self) -> dict[str, Number]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, int | float)}

    @property
    def nbytes(self) -> int:
        return sum(allocation.nbytes for allocation in self.allocations)

    @property
    def label(self) -> str:
        scalars = [
            f"{name}={value if isinstance(value, int) else f'{value:g}'}" for name, value in self.scalars.items()
        ]
        return ", ".join(scalars) or "the only size"

    def allocation(self, name: str) -> Allocation:
        return next(allocation for allocation in self.allocations if allocation.name == name)

    def home(self, parameter: str) -> str | None:
        """The allocation that a parameter points into."""
        argument = self.arguments.get(parameter)
        return argument.allocation if isinstance(argument, Pointer) else None

    def with_contents(self, contents: dict[str, Generated | Stored]) -> "Workload":
        changed = tuple(replace(each, contents=contents.get(each.name, each.contents)) for each in self.allocations)
        return replace(self, allocations=changed)

    def with_planted(self, planted: Planted | None, names: Collection[str]) -> "Workload":
        """In those of the named allocations whose values are generated."""
        old = {each.name: each.contents for each in self.allocations if each.name in names}
        return self.with_contents({n: replace(c, planted=planted) for n, c in old.items() if isinstance(c, Generated)})

    def skewed(self, names: list[str]) -> "Workload":
        """These allocations, one element later. A vector type or a struct so keeps its own alignment."""
        moved = (replace(a, skew=(a.skew + a.element.size) % 256) if a.name in names else a for a in self.allocations)
        return replace(self, allocations=tuple(moved))

    def with_arguments(self, arguments: dict[str, Argument]) -> "Workload":
        """Allocations that nothing points into any more are dropped."""
        merged = {**self.arguments, **arguments}
        used = {value.allocation for value in merged.values() if isinstance(value, Pointer)} | set(self.globals)
        return replace(self, arguments=merged, allocations=tuple(a for a in self.allocations if a.name in used))
