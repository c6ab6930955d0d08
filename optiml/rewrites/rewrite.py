"""What a rewrite is: a legality check that offers settings, and a transformation."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from optiml.core.records import BottleneckKind, EditSize
from optiml.source.kernel import Kernel, Unit

Subject = TypeVar("Subject", Kernel, Unit)
Settings = Mapping[str, Any]
THEN = "then"  # a setting of any move: the rewrites that follow it at once, as in "a+b", to save the search levels
LIKELIEST = "likeliest"  # among those: whichever rewrite has the most promising algorithm for the new kernel


@dataclass(frozen=True)
class Option:
    settings: dict[str, int | str] = field(default_factory=dict)
    prior: float = 0.5
    kernel: str = ""  # for a rewrite of the whole program: the kernel that gains, if it is one


@dataclass(frozen=True)
class _Rewrite(Generic[Subject]):
    name: str  # journals store it
    title: str  # imperative: "Keep the sum in a register"
    rationale: str
    size: EditSize
    relieves: tuple[BottleneckKind, ...]
    options: Callable[[Subject], Iterable[Option]]  # raises Declined unless the rewrite is legal
    transform: Callable[[Subject, Settings], str]  # gives the whole new text


class KernelRewrite(_Rewrite[Kernel]):
    """It is tried on each kernel."""


class ProgramRewrite(_Rewrite[Unit]):
    """It is tried once, on the whole program."""


Rewrite = KernelRewrite | ProgramRewrite
