"""The state of a worker process, for the functions that run in it."""

import pickle
from collections.abc import Callable
from multiprocessing.connection import Connection

from optiml.workers.steps import Step

connection: Connection | None = None
spent_checks: list[Callable[[], bool]] = []  # if one is true after a request, the parent replaces this process


def announce(step: Step) -> None:
    if connection is not None:
        connection.send_bytes(pickle.dumps(step))
