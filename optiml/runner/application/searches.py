"""A search for each target, side by side, until each has ended or is given up."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from optiml.core.application import TARGETS
from optiml.core.errors import InputError, OptimlError
from optiml.core.journal import FILE, has_begun
from optiml.runner.application.capture import StoredTarget
from optiml.runner.application.shares import CORES_EACH, Leg, lanes_for, shares_of
from optiml.runner.application.targets import own_fault
from optiml.runner.run import search_in
from optiml.runner.stored import Call, load_call
from optiml.search.state import Search, Watch
from optiml.workers.machine import Machine, cores

_WORKERS_A_CORE = 1.5  # since each search leaves some of its own idle
_TICK_SECONDS = 0.2
_AT_ONCE = 2  # interrupts. After one, a search confirms its best so far
_OUT_OF_TIME = "the time ran out before it was prepared"


@dataclass
class _Job:
    folder: Path
    leg: Leg
    interrupts: int = 0  # that its search is still to be told of
    is_given_up: bool = False
    machine: Machine | None = None

    def give_up(self) -> None:
        """A search ends itself, so that its journal holds no work that was cut off. A preparation has no journal."""
        if not self.is_given_up:
            self.is_given_up, self.interrupts = True, _AT_ONCE
        if self.machine and not has_begun(self.folder):
            self.machine.close()

    def searched(self, call: Call, watch: Watch) -> Search:
        """Values that are made up may break a rule which the program's keep, such as the room in a list."""
        start, is_first, limits = time.monotonic(), not has_begun(self.folder), self.leg.limits

        def watch_one(search: Search, now: float) -> None:
            if self.interrupts:
                self.interrupts -= 1
                raise KeyboardInterrupt
            watch(search, now)

        def opened(machine: Machine) -> None:
            self.machine = machine

        call = replace(call, opened=opened)
        try:
            return search_in(self.folder, call, limits, self.leg.steering, watch_one)
        except InputError:
            if not is_first or self.is_given_up or call.problem.keeps_values or call.problem.options.tests:
                raise
        (self.folder / FILE).unlink(missing_ok=True)
        seconds = limits.seconds and max(limits.seconds - (time.monotonic() - start), 0.0)
        call = replace(call, problem=replace(call.problem, keeps_values=True))
        return search_in(self.folder, call, replace(limits, seconds=seconds), self.leg.steering, watch_one)


def search_all(
    run_dir: Path,
    targets: Sequence[StoredTarget],
    legs: Mapping[str, Leg],
    calls: Mapping[str, Call],
    device: str,
    watch: Watch,
) -> dict[str, Search | OptimlError]:
    """A target with no call among `calls` goes on from its folder. Ctrl-C makes each confirm its best so far."""
    going = [each for each in targets if each.name in legs]
    lanes, shares = lanes_for(going, device), shares_of(going)
    jobs = {name: _Job(run_dir / TARGETS / name, leg) for name, leg in legs.items()}
    start, running, showing = time.monotonic(), list[str](), threading.Lock()

    def search(name: str) -> Search | OptimlError:
        def show(search: Search, now: float) -> None:
            if running[:1] == [name]:
                with showing:
                    watch(search, now)

        job, share = jobs[name], shares[name] if lanes == len(jobs) else 1 / lanes
        if job.interrupts:
            return OptimlError(_OUT_OF_TIME if job.is_given_up else "the run was interrupted before its search began")
        running.append(name)
        try:
            workers = max(CORES_EACH, math.ceil(_WORKERS_A_CORE * cores() * share))
            return job.searched(replace(calls.get(name) or load_call(job.folder), cores=workers), show)
        except Exception as error:
            if job.is_given_up:
                return OptimlError(_OUT_OF_TIME)
            return error if isinstance(error, OptimlError) else OptimlError(own_fault(error))
        finally:
            running.remove(name)

    with ThreadPoolExecutor(lanes) as threads:
        futures = {name: threads.submit(search, name) for name in legs}
        while not all(each.done() for each in futures.values()):
            try:
                wait(futures.values(), _TICK_SECONDS)
                if any(has_begun(job.folder) for job in jobs.values()):  # else there would be no result at all
                    for job in (each for each in jobs.values() if time.monotonic() - start > each.leg.deadline):
                        job.give_up()
            except KeyboardInterrupt:
                for job in jobs.values():
                    job.interrupts += 1
    return {name: each.result() for name, each in futures.items()}
