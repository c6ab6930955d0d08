from collections.abc import Callable, Iterable, Iterator
from typing import Literal, ParamSpec, TypeVar

from optiml.core.errors import OptimlError

C = TypeVar("C")
T = TypeVar("T")
P = ParamSpec("P")
Code = Literal[
    "pattern",  # it is not the kind of code that the rewrite serves
    "no_gain",
    "precision",  # the terms forbid the change of rounding
    "determinism",
    "card",
    "resources",  # registers, shared memory, or the dimensions of a grid
    "dependence",  # between points, trips or launches
    "atomics",
    "loop",  # its trips cannot be counted
    "cooperation",  # threads exchange data in a way that the rewrite would break
    "divergent_barrier",
    "unknown_call",
    "unknown_statement",
    "volatile",
    "thread_index",  # the thread's indices do more than name a point
    "parameter",
    "geometry",  # of the launch
    "launch",  # it cannot be found or edited
    "host_code",
    "settings",  # the move does not fit the program
    "fault",  # the rewrite itself failed
]


class Declined(OptimlError):
    """A rewrite is illegal or pointless here. The message says why, as a clause: "it calls __syncthreads"."""

    def __init__(self, message: str, code: Code = "pattern") -> None:
        super().__init__(message)
        self.code = code


def unless_declined(work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T | None:
    try:
        return work(*arguments, **keywords)
    except Declined:
        return None


def accepted(check: Callable[[C], T], candidates: Iterable[C], if_none: str) -> Iterator[T]:
    """What the check gives for each candidate that it does not decline. If it declines all, its last refusal."""
    refusal, is_found = Declined(if_none), False
    for candidate in candidates:
        try:
            found, is_found = check(candidate), True
        except Declined as reason:
            refusal = reason
        else:
            yield found
    if not is_found:
        raise refusal


def first_of(plainest: Callable[[], T], *others: Callable[[], T | None]) -> T:
    """The first result of the attempts, or else the first one's refusal."""
    try:
        return plainest()
    except Declined:
        if found := next(filter(None, map(unless_declined, others)), None):
            return found
        raise
