"""Devices on a Ray cluster: an actor for each GPU or, on a cluster with none, for each node's emulator."""

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optiml.core.errors import InputError, OptimlError, UnsupportedError
from optiml.core.events import Answer, Request, Started
from optiml.runner.devices import LOG, DeviceLost, local_devices
from optiml.runner.stored import Call, unportable
from optiml.search.state import Search

PLACING_SECONDS = 60  # an actor that Ray has not placed by then is done without, since other jobs hold its GPU


class Host:
    """The actor. Candidates run in its own worker processes, so their crashes never reach Ray."""

    def ready(self) -> None:
        pass

    def open(self, pickled_call: bytes, cores: int) -> Started:
        self._stack = contextlib.ExitStack()
        call: Call = cloudpickle.loads(pickled_call)
        arrays = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="optiml-")))
        call = replace(call, problem=replace(call.problem, arrays_dir=arrays))
        self._device = self._stack.enter_context(local_devices(call, cores, is_alone=False))[0]
        return self._device.started

    def answer(self, search: Search, request: Request) -> Answer:
        return self._device.answer(search, request)

    def close(self) -> None:
        self._stack.close()


@dataclass(eq=False)
class RayDevice:
    actor: Any
    name: str
    cores: int
    started: Started

    def answer(self, search: Search, request: Request) -> Answer:
        try:
            answer: Answer = _outcome(self.actor.answer.remote(search, request), self.name)
        finally:
            # Ray kills a dying actor's child processes first, and its last answer may blame the candidate for that.
            _outcome(self.actor.ready.remote(), self.name)
        return answer


@contextlib.contextmanager
def ray_devices(call: Call) -> Iterator[list[RayDevice]]:
    if obstacle := unportable(call.problem):
        raise InputError(f"device='ray' cannot send {obstacle} to its workers. Pass whole, separate arrays.")
    with _connected():
        nodes = [node for node in ray.nodes() if node["Alive"]]
        has_gpus = any(node["Resources"].get("GPU", 0) >= 1 for node in nodes)
        actors = [each for node in nodes for each in _actors(node, has_gpus)]
        try:
            devices = _opened(actors, replace(call, device="cuda" if has_gpus else "cpu"))
            yield devices
            ray.wait([each.actor.close.remote() for each in devices], num_returns=len(devices), timeout=5)
        finally:
            for actor, _, _ in actors:
                ray.kill(actor)


@contextlib.contextmanager
def _connected() -> Iterator[None]:
    """A connection that the user made stays open."""
    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address=os.environ.get("RAY_ADDRESS") or "auto", logging_level="ERROR", log_to_driver=False)
    except ConnectionError as error:
        raise UnsupportedError(f"No Ray cluster answers. Start one, or set RAY_ADDRESS. ({error})") from None
    try:
        yield
    finally:
        ray.shutdown()


def _actors(node: dict[str, Any], has_gpus: bool) -> Iterator[tuple[Any, str, int]]:
    """Each with its name and its share of the node's cores."""
    cpus = int(node["Resources"].get("CPU", 0))
    count = int(node["Resources"].get("GPU", 0)) if has_gpus else min(cpus, 1)
    here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    for _ in range(count):
        cores = max(1, cpus // count)
        options = {"num_cpus": cpus // count, "num_gpus": int(has_gpus), "max_concurrency": 4 * cores + 8}
        actor = ray.remote(Host).options(scheduling_strategy=here, **options).remote()
        yield actor, f"a worker on {node['NodeManagerHostname']}", cores


def _opened(actors: list[tuple[Any, str, int]], call: Call) -> list[RayDevice]:
    """The largest group that sees the task alike, so on a mixed cluster those with the commonest card."""
    placing = [actor.ready.remote() for actor, _, _ in actors]
    placed, _ = ray.wait(placing, num_returns=len(placing), timeout=PLACING_SECONDS) if placing else ([], [])
    pickled = cloudpickle.dumps(call)
    coming = [
        (*each, each[0].open.remote(pickled, each[2])) for each, at in zip(actors, placing, strict=True) if at in placed
    ]
    devices, errors = [], list[Exception]()
    for actor, name, cores, opening in coming:
        try:
            devices.append(RayDevice(actor, name, cores, _outcome(opening, name)))
        except (OptimlError, DeviceLost) as error:
            errors.append(error)
    if not devices:
        reason = errors[0] if errors else f"none had free resources within {PLACING_SECONDS} s"
        raise reason if isinstance(reason, OptimlError) else UnsupportedError(f"No Ray worker can be used: {reason}")
    kinds = [repr((each.started.fingerprint, each.started.environment)) for each in devices]
    commonest = Counter(kinds).most_common(1)[0][0]
    chosen = [device for device, kind in zip(devices, kinds, strict=True) if kind == commonest]
    if len(chosen) < len(actors):
        why = errors[0] if errors else "they are busy, or have another card, toolkit or version of OptiML"
        LOG.warning("%d of %d Ray workers are not used: %s", len(actors) - len(chosen), len(actors), why)
    return chosen


def _outcome(reference: Any, name: str) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise DeviceLost(f"{name} ({str(error).strip().splitlines()[-1]})") from None
