"""The loop that hands a search's requests out, and its answers back."""

import functools
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Protocol

from optiml.events import Answer, Event, Request, Stopped
from optiml.journal import Journal
from optiml.search.schedule import Moment, Resource, next_event, resource_of
from optiml.search.state import Search

_TICK_SECONDS = 0.1

Watch = Callable[[Search, float], None]  # called now and then with the search and its seconds so far


class Answerer(Protocol):
    def job(self, search: Search, request: Request) -> Callable[[], Answer]: ...

    def worded(self, search: Search, request: Request) -> Request: ...


def drive(
    search: Search,
    journal: Journal,
    answerer: Answerer,
    capacity: Mapping[Resource, int],
    clock: Callable[[], float],
    watch: Watch = lambda search, now: None,
) -> None:
    """Run until the search has finished. A first Ctrl-C goes on to the confirmation; a second is raised."""
    answers: queue.SimpleQueue[Answer | BaseException] = queue.SimpleQueue()

    def record(event: Event) -> None:
        now = round(clock(), 3)
        journal.append(now, event)
        search.apply(now, event)

    def work(job: Callable[[], Answer]) -> None:
        try:
            answers.put(job())
        except BaseException as error:
            answers.put(error)

    def start(request: Request) -> None:
        if request.is_for_model and search.is_asking:
            return
        # A daemon, so that a model's slow reply does not outstay the end of the search.
        threading.Thread(target=work, args=(answerer.job(search, request),), daemon=True).start()

    def advance() -> None:
        busy = Counter(resource_of(search, request) for request in search.pending.values())
        free = [resource for resource, slots in capacity.items() if busy[resource] < slots]
        worded = functools.partial(answerer.worded, search)
        event = next_event(search, Moment(clock(), free, capacity["cpu"] * 3 // 2, worded))
        if event is not None:
            record(event)
            if isinstance(event, Request):
                start(event)
            return
        watch(search, clock())
        try:
            answer = answers.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            return
        if isinstance(answer, BaseException):
            raise answer
        record(answer)

    for request in list(search.pending.values()):
        start(request)
    while not search.is_finished:
        try:
            advance()
        except KeyboardInterrupt:
            if search.stop_reason:
                raise
            record(Stopped("interrupted"))


def stopwatch(already_seconds: float) -> Callable[[], float]:
    origin = time.monotonic() - already_seconds
    return lambda: time.monotonic() - origin
