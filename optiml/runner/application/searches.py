"""A search for each target, side by side, with the budget going where the time is."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from optiml.core.application import TARGETS
from optiml.core.errors import InputError, OptimlError
from optiml.core.events import ASK, Abandoned, Limits, Steered
from optiml.core.journal import FILE, has_begun
from optiml.runner.application.capture import StoredTarget
from optiml.runner.application.targets import own_fault
from optiml.runner.run import search_in
from optiml.runner.stored import Call, load_call
from optiml.search.state import Search, Watch
from optiml.workers.machine import cores

_CORES_EACH = 2
_LEAST_SECONDS = 30.0  # in which a target can be prepared and a few candidates checked


@dataclass(frozen=True)
class Leg:
    limits: Limits
    steering: Sequence[Steered | Abandoned] = ()


def lanes_for(count: int, device: str) -> int:
    """A search takes all of a cluster."""
    return 1 if device == "ray" else max(1, min(count, cores() // _CORES_EACH))


def waves_for(count: int, device: str) -> int:
    """How many searches of equal length follow one another."""
    return math.ceil(count / lanes_for(count, device))


def shared_out(limits: Limits, targets: Sequence[StoredTarget], device: str) -> dict[str, Limits]:
    """By the square root of their time, since a small kernel may hold a large gain. The lightest may get nothing."""
    roots = {target.name: math.sqrt(target.ms) or 1e-9 for target in targets}
    shares, lanes = {name: root / sum(roots.values()) for name, root in roots.items()}, lanes_for(len(targets), device)

    def part(share: float) -> Limits:
        seconds = limits.seconds if lanes == len(targets) else limits.seconds and limits.seconds * min(1, lanes * share)
        return replace(
            limits,
            candidates=limits.candidates and math.floor(limits.candidates * share),
            gpu_runs=limits.gpu_runs and math.floor(limits.gpu_runs * share),
            seconds=seconds and round(seconds, 1),
            dollars=limits.dollars and limits.dollars * share,
            prompts=limits.prompts if limits.model == ASK else max(1, round(limits.prompts * share)),
        )

    parts = {name: part(share) for name, share in shares.items()}
    last = parts[targets[-1].name]
    is_starved = (
        last.candidates == 0
        or last.gpu_runs == 0
        or (lanes < len(targets) and (last.seconds or math.inf) < _LEAST_SECONDS)
    )
    return shared_out(limits, targets[:-1], device) if is_starved and len(targets) > 1 else parts


def search_all(
    run_dir: Path, legs: Mapping[str, Leg], calls: Mapping[str, Call], device: str, watch: Watch
) -> dict[str, Search | OptimlError]:
    """A target with no call among `calls` goes on from its folder. Ctrl-C makes each confirm its best so far."""
    lanes, interrupts, running = lanes_for(len(legs), device), [0], list[str]()
    showing = threading.Lock()

    def watcher(name: str) -> Callable[[Search, float], None]:
        passed_on = 0

        def watch_one(search: Search, now: float) -> None:
            nonlocal passed_on
            if passed_on < interrupts[0]:
                passed_on += 1
                raise KeyboardInterrupt
            if running[:1] == [name]:
                with showing:
                    watch(search, now)

        return watch_one

    def search(name: str) -> Search | OptimlError:
        folder = run_dir / TARGETS / name
        if interrupts[0]:
            return OptimlError("the run was interrupted before its search began")
        running.append(name)
        try:
            call = replace(calls.get(name) or load_call(folder), cores=math.ceil(1.5 * cores() / lanes))
            return _searched(folder, call, legs[name], watcher(name))
        except OptimlError as error:
            return error
        except Exception as error:
            return OptimlError(own_fault(error))
        finally:
            running.remove(name)

    with ThreadPoolExecutor(lanes) as threads:
        jobs = {name: threads.submit(search, name) for name in legs}
        while not all(job.done() for job in jobs.values()):
            try:
                wait(jobs.values())
            except KeyboardInterrupt:
                interrupts[0] += 1
    return {name: job.result() for name, job in jobs.items()}


def _searched(folder: Path, call: Call, leg: Leg, watch: Watch) -> Search:
    """Values that are made up may break a rule which the program's keep, such as the room in a list."""
    start, is_first = time.monotonic(), not has_begun(folder)
    try:
        return search_in(folder, call, leg.limits, leg.steering, watch)
    except InputError:
        if not is_first or call.problem.keeps_values or call.problem.options.tests:
            raise
    (folder / FILE).unlink(missing_ok=True)
    seconds = leg.limits.seconds and max(leg.limits.seconds - (time.monotonic() - start), 0.0)
    call = replace(call, problem=replace(call.problem, keeps_values=True))
    return search_in(folder, call, replace(leg.limits, seconds=seconds), leg.steering, watch)
