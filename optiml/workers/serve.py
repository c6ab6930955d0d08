"""The worker's side: run each function that the parent sends."""

import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

import cloudpickle

from optiml.core.errors import OptimlError
from optiml.workers import worker_state


def serve(connection: Connection) -> None:
    worker_state.connection = connection
    while True:
        request = connection.recv_bytes()
        value = error = None
        try:
            function, args, kwargs = pickle.loads(request)
            value = function(*args, **kwargs)
        except Exception as failure:
            if not isinstance(failure, OptimlError):
                failure.add_note(traceback.format_exc())
            error = failure
        is_spent = isinstance(error, MemoryError) or any(check() for check in worker_state.spent_checks)
        connection.send_bytes(cloudpickle.dumps((value, error, is_spent)))


def die_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=die_with_parent, daemon=True).start()
    serve(Connection(int(sys.argv[1])))
