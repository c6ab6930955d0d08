"""One leg of a run: from a call of optimize or resume until a limit stops it."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.events import Abandoned, Event, Limits, Recalled, Started
from optiml.core.files import mode_for
from optiml.core.journal import FILE, Journal
from optiml.runner import experience
from optiml.runner.devices import PreparedDevice, local_devices
from optiml.runner.dispatch import Dispatcher
from optiml.runner.loop import drive, stopwatch
from optiml.runner.panel import Panel
from optiml.runner.run_identity import require_same
from optiml.runner.stored import Call, store_call
from optiml.search import fold
from optiml.search.state import Search, Watch

_RESERVE_SECONDS = {"measured": 3.0, "predicted": 25.0}


def search_in(run_dir: Path, call: Call, limits: Limits, steering: Sequence[Event], watch: Watch) -> Search:
    """One leg of the run in this folder, which it begins if there is none."""
    panel = Panel(limits, call.price, learn=call.learn)
    with Journal(run_dir, mode_for(run_dir / FILE, call.problem.paths)) as journal:
        clock = stopwatch(journal.entries[-1][0] if journal.entries else 0.0)
        call = _as_begun(call, journal.entries[0][1]) if journal.entries else call
        with _devices(call) as devices, closing(panel):
            started = devices[0].started
            if journal.entries:
                search = fold.replay(journal.entries)
                require_same(search.started, started, run_dir)
            else:
                journal.append(clock(), started)
                search = Search(started)
            store_call(call, run_dir)
            limits = replace(limits, reserve_seconds=_RESERVE_SECONDS[started.evidence])
            for event in list(_first_events(search, call, limits, steering)):
                journal.append(clock(), event)
                fold.apply(search, clock(), event)
            dispatcher = Dispatcher(devices, panel, limits.prompts)

            def tick(search: Search, now: float) -> None:
                if call.share:
                    dispatcher.capacity["cpu"] = call.share.cores(search)
                watch(search, now)

            drive(search, journal, dispatcher, dispatcher.capacity, clock, tick, panel.is_turned_away)
    if call.learn:
        experience.remember(search)
        panel.remember(search)
    if search.root.status == "failed":
        raise InputError(f"The original fails its own check: {search.root.reason}")
    if search.root.status == "unsupported":
        raise UnsupportedError(f"The original cannot be run here: {search.root.reason}")
    return search


def _as_begun(call: Call, started: Event) -> Call:
    """A run that began with the whole files, as all did in version 0.1.0, goes on with them."""
    stored = started.program.files if isinstance(started, Started) else {}
    is_whole = all(stored.get(name, "").startswith(text.rstrip()) for name, text in call.problem.files.items())
    return replace(call, problem=replace(call.problem, is_whole=is_whole))


def _devices(call: Call) -> AbstractContextManager[Sequence[PreparedDevice]]:
    if call.device != "ray":
        return local_devices(call)
    if importlib.util.find_spec("ray") is None:
        raise UnsupportedError("device='ray' needs Ray, here and on the cluster. Install it: pip install ray")
    from optiml.runner.cluster import ray_devices

    return ray_devices(call)


def _first_events(search: Search, call: Call, limits: Limits, steering: Sequence[Event]) -> Iterator[Event]:
    """What a leg begins with. A finished run that is asked for nothing new stays as it is."""
    if call.learn and not search.asked and (lessons := experience.recall(search.started.terms.card)):
        yield Recalled(lessons)
    if not search.is_asking or limits.model is None:  # a call that was cut off may have been billed
        yield from (Abandoned(request.id) for request in search.open_prompts)
    if steering or limits != search.limits or search.stop_reason in ("interrupted", "waiting"):
        yield limits
    yield from steering
