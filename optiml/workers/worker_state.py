"""The state of a worker process, for the functions that run in it."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection

from optiml.workers.steps import Step

connection: Connection | None = None
spent_checks: list[Callable[[], bool]] = []  # if one is true after a request, the parent replaces this process
_step = Step()


def announce(step: Step) -> None:
    global _step
    _step = step
    if connection is not None:
        connection.send_bytes(pickle.dumps(step))


@contextlib.contextmanager
def allowing(seconds: float) -> Iterator[None]:
    """Time for work that is no part of the step, such as compiling. The step's own time then begins anew."""
    step = _step
    announce(replace(step, seconds=seconds))
    try:
        yield
    finally:
        announce(step)
