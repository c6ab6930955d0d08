"""A search for each target, side by side, until each has ended or is given up."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from optiml.core.application import TARGETS
from optiml.core.errors import InputError, OptimlError
from optiml.core.journal import FILE, has_begun
from optiml.inputs.application.launcher import MAIN
from optiml.report.application import entrant
from optiml.runner import rewrite_proposer
from optiml.runner.application.capture import StoredTarget
from optiml.runner.application.shares import Leg, cores_for, lanes_for, shares_of
from optiml.runner.application.targets import own_fault
from optiml.runner.run import search_in
from optiml.runner.stored import Call, Share, load_call
from optiml.search.state import Search, Watch
from optiml.source.clang import parse
from optiml.workers.detect import Place
from optiml.workers.machine import open_machine
from optiml.workers.worker import Loan, Pool

_TICK_SECONDS = 0.2
_KEPT_FOR_THE_BUILD = 2  # cores
_AT_ONCE = 2  # interrupts. After one, a search confirms its best so far
_AT_STAKE = 1.2  # times the speedup that has passed the full check
_BESIDE_A_CHECK = 0.3  # of the cores go on searching while a heavy gain is checked
_OUT_OF_TIME = "the time ran out before it was prepared"


@dataclass
class _Job:
    folder: Path
    leg: Leg
    share: float  # of the machine, as the searches begin
    claim: float = 0.0  # on the cores: that share, less what its gain so far has taken off its time
    best: float = 1.0  # its speedup so far
    checked: float = 1.0  # likewise, among those that have passed the full check
    is_checking: bool = False
    interrupts: int = 0  # that its search is still to be told of
    is_given_up: bool = False
    loan: Loan | None = None

    @property
    def has_much_to_lose(self) -> bool:
        """A run that ends late is better than one without its main gain."""
        return self.leg.is_heavy and self.best > _AT_STAKE * self.checked

    def is_late(self, seconds: float) -> bool:
        return not self.has_much_to_lose and seconds > self.leg.deadline + (self.leg.grace if self.best == 1 else 0)

    def give_up(self) -> None:
        """A search ends itself, so that its journal holds no work that was cut off. A preparation has no journal."""
        if not self.is_given_up:
            self.is_given_up, self.interrupts = True, _AT_ONCE
        if self.loan and not has_begun(self.folder):
            self.loan.close()

    def searched(self, call: Call, watch: Watch, pool: Pool, claims: Callable[[], float]) -> Search:
        """Values that are made up may break a rule which the program's keep, such as the room in a list."""
        start, is_first, limits = time.monotonic(), not has_begun(self.folder), self.leg.limits

        def watch_one(search: Search, now: float) -> None:
            if self.interrupts:
                self.interrupts -= 1
                raise KeyboardInterrupt
            watch(search, now)

        def cores(search: Search) -> int:
            self.best, self.checked = (search.speedup(each) or 1 for each in (search.best, entrant(search)))
            self.claim = self.share / math.sqrt(self.best)
            self.is_checking = any(each.kind in ("examine", "confirm") for each in search.pending.values())
            return cores_for(self.claim / claims())

        def sharing(call: Call) -> Call:
            self.loan = Loan(pool, cores_for(self.claim / claims()))
            return call if call.device == "ray" else replace(call, share=Share(self.loan, cores))

        try:
            return search_in(self.folder, sharing(call), limits, self.leg.steering, watch_one)
        except InputError:
            if not is_first or self.is_given_up or call.problem.keeps_values or call.problem.options.tests:
                raise
        (self.folder / FILE).unlink(missing_ok=True)
        seconds = limits.seconds and max(limits.seconds - (time.monotonic() - start), 0.0)
        call = sharing(replace(call, problem=replace(call.problem, keeps_values=True)))
        return search_in(self.folder, call, replace(limits, seconds=seconds), self.leg.steering, watch_one)


@contextlib.contextmanager
def shared_workers(place: Place) -> Iterator[Pool]:
    """For all the searches. They load their modules and start clang while the application builds."""
    with open_machine("cpu", place.card.name, with_spare=False, preload=[rewrite_proposer.__name__]) as machine:
        pool = machine.workers.cpu
        for _ in pool.workers[_KEPT_FOR_THE_BUILD:]:
            machine.threads.submit(pool.run, parse, {MAIN: ""}, MAIN)
        yield pool


def search_all(
    run_dir: Path,
    targets: Sequence[StoredTarget],
    legs: Mapping[str, Leg],
    calls: Mapping[str, Call],
    device: str,
    watch: Watch,
    pool: Pool,
) -> dict[str, Search | OptimlError]:
    """A target with no call among `calls` goes on from its folder. Ctrl-C makes each confirm its best so far."""
    going = [each for each in targets if each.name in legs]
    lanes, shares = lanes_for(going, device), shares_of(going)
    jobs = {name: _Job(run_dir / TARGETS / name, leg, shares[name]) for name, leg in legs.items()}
    for job in list(jobs.values())[:lanes]:
        job.claim = job.share
    start, running, showing = time.monotonic(), list[str](), threading.Lock()

    def claims() -> float:
        is_urgent = any(job.claim and job.is_checking and job.has_much_to_lose for job in jobs.values())
        return sum(job.claim for job in jobs.values()) / (_BESIDE_A_CHECK if is_urgent else 1)

    def search(name: str) -> Search | OptimlError:
        def show(search: Search, now: float) -> None:
            if running[:1] == [name]:
                with showing:
                    watch(search, now)

        job = jobs[name]
        if job.interrupts:
            return OptimlError(_OUT_OF_TIME if job.is_given_up else "the run was interrupted before its search began")
        running.append(name)
        try:
            job.claim = job.share
            return job.searched(calls.get(name) or load_call(job.folder), show, pool, claims)
        except Exception as error:
            if job.is_given_up:
                return OptimlError(_OUT_OF_TIME)
            return error if isinstance(error, OptimlError) else OptimlError(own_fault(error))
        finally:
            running.remove(name)
            job.claim = 0.0

    with ThreadPoolExecutor(lanes) as threads:
        futures = {name: threads.submit(search, name) for name in legs}
        while not all(each.done() for each in futures.values()):
            try:
                wait(futures.values(), _TICK_SECONDS)
                if any(has_begun(job.folder) for job in jobs.values()):  # else there would be no result at all
                    for job in (each for each in jobs.values() if each.is_late(time.monotonic() - start)):
                        job.give_up()
            except KeyboardInterrupt:
                for job in jobs.values():
                    job.interrupts += 1
    return {name: each.result() for name, each in futures.items()}
