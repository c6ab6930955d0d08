"""The loop that hands a search's requests out, and its answers back."""

import contextlib
import functools
import queue
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from optiml.core.events import Abandoned, Answer, Event, Request, Stopped
from optiml.core.journal import Journal
from optiml.search import fold
from optiml.search.requests import Moment, Resource, resource_of
from optiml.search.schedule import next_event
from optiml.search.state import Search, Watch

_TICK_SECONDS = 0.1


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
    is_turned_away: Callable[[Request], bool] = lambda request: False,
) -> None:
    """Run until the search has finished. A first Ctrl-C goes on to the confirmation, and a second returns at once.

    After a fault nothing more is started, but what is under way is awaited and stored before the fault is raised.
    """
    loop = _Loop(search, journal, answerer, clock)
    with loop.catching_interrupts():
        for request in list(search.pending.values()):
            loop.start(request)
        while not search.is_finished and loop.interrupts < 2:
            if loop.take_answer(0):  # first, so that a kill can lose as little as possible
                continue
            if fault := loop.fault or journal.fault:
                if not loop.running or loop.interrupts:
                    raise fault
            elif loop.interrupts and not search.stop_reason:
                loop.record(Stopped("interrupted"))
            elif loop.advance(capacity, is_turned_away):
                continue
            try:
                watch(search, clock())
            except KeyboardInterrupt:
                loop.interrupts += 1
            loop.take_answer(_TICK_SECONDS)
        while loop.take_answer(0):
            pass


class _Loop:
    def __init__(self, search: Search, journal: Journal, answerer: Answerer, clock: Callable[[], float]) -> None:
        self.search, self.journal, self.answerer, self.clock = search, journal, answerer, clock
        self.answers: queue.SimpleQueue[Answer | BaseException] = queue.SimpleQueue()
        self.fault: BaseException | None = None
        self.running = self.interrupts = 0

    @contextlib.contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """Counted, not raised: an exception could fall between an answer's arrival and its record."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def count(*_: object) -> None:
            self.interrupts += 1

        usual = signal.signal(signal.SIGINT, count)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.SIG_DFL if usual is None else usual)

    def advance(self, capacity: Mapping[Resource, int], is_turned_away: Callable[[Request], bool]) -> bool:
        """Take the search's next step, unless it must wait."""
        search = self.search
        busy = Counter(resource_of(search, request) for request in search.pending.values())
        free = [resource for resource, slots in capacity.items() if busy[resource] < slots]
        worded = functools.partial(self.answerer.worded, search)
        event = next_event(search, Moment(self.clock(), free, capacity["cpu"] * 3 // 2, worded))
        if isinstance(event, Abandoned):
            event = Abandoned(event.id, is_free=is_turned_away(search.pending[event.id]))
        if event is not None:
            self.record(event)
        if isinstance(event, Request):
            self.start(event)
        return event is not None

    def start(self, request: Request) -> None:
        if request.is_for_model and self.search.is_asking:
            return
        self.running += 1
        # A daemon, so that a model's slow reply does not outstay the end of the search.
        threading.Thread(target=self._work, args=(self.answerer.job(self.search, request),), daemon=True).start()

    def take_answer(self, seconds: float) -> bool:
        try:
            answer = self.answers.get(timeout=seconds)
        except queue.Empty:
            return False
        self.running -= 1
        if isinstance(answer, BaseException):
            self.fault = self.fault or answer
        elif answer.id in self.search.pending and not self.search.is_finished:
            self.record(answer)
        return True

    def record(self, event: Event) -> None:
        now = round(self.clock(), 3)
        self.journal.append(now, event)
        fold.apply(self.search, now, event)

    def _work(self, job: Callable[[], Answer]) -> None:
        try:
            self.answers.put(job())
        except BaseException as error:
            self.answers.put(error)


def stopwatch(already_seconds: float) -> Callable[[], float]:
    origin = time.monotonic() - already_seconds
    return lambda: time.monotonic() - origin
