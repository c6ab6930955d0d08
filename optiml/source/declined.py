from typing import Literal

from optiml.core.errors import OptimlError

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
