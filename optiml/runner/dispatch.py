"""Sending each request to the model or to one of the devices, and to another if that one is lost."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from optiml.core.errors import UnsupportedError
from optiml.core.events import Answer, Request
from optiml.runner import conversation
from optiml.runner.devices import LOG, DeviceLost, PreparedDevice
from optiml.runner.panel import Panel
from optiml.search.requests import Resource
from optiml.search.state import Search
from optiml.search.tree import Node


class Dispatcher:
    """A program stays with the device that built it, so no binary has to travel."""

    def __init__(self, devices: Sequence[PreparedDevice], panel: Panel, prompts: int) -> None:
        self.capacity: dict[Resource, int] = {"model": prompts + 1}  # one more, for the judge
        self._devices, self._panel = list(devices), panel
        self._homes: dict[int, PreparedDevice] = {}  # by node
        self._load: Counter[PreparedDevice] = Counter()
        self._lock = threading.Lock()
        self._count()

    def worded(self, search: Search, request: Request) -> Request:
        return self._panel.routed(search, conversation.worded(search, request))

    def job(self, search: Search, request: Request) -> Callable[[], Answer]:
        """The work runs on another thread, so all that it needs of the search is read now."""
        if not request.is_for_model:
            return functools.partial(self._answer, excerpt(search, request), request)
        return functools.partial(self._panel.ask, request, conversation.subject_of(search, request))

    def _answer(self, search: Search, request: Request) -> Answer:
        while True:
            device = self._take(request)
            try:
                return device.answer(search, request)
            except DeviceLost as lost:
                self._drop(device, lost)
            finally:
                with self._lock:
                    self._load[device] -= 1

    def _take(self, request: Request) -> PreparedDevice:
        with self._lock:
            if not self._devices:
                raise UnsupportedError(
                    "Every worker was lost. What they had measured is stored: repeat the call to go on."
                )
            device = min(self._devices, key=lambda each: self._load[each] / each.cores)
            if request.kind not in ("survey", "propose"):
                node = request.finalists[0] if request.finalists else request.node
                if self._homes.get(node) not in self._devices:
                    self._homes[node] = device
                device = self._homes[node]
            self._load[device] += 1
            return device

    def _drop(self, device: PreparedDevice, lost: DeviceLost) -> None:
        with self._lock:
            if device in self._devices:
                LOG.warning("Lost %s. Its work goes to the others.", lost)
                self._devices.remove(device)
                self._count()

    def _count(self) -> None:
        """With several GPUs, two requests may meet at one, so twice as many are sent out to keep the rest busy."""
        devices = self._devices
        self.capacity["cpu"] = max(1, sum(device.cores for device in devices))
        self.capacity["gpu"] = 2 * len(devices) if len(devices) > 1 else 1


def excerpt(search: Search, request: Request) -> Search:
    """A copy that holds only the nodes that this request is about, small enough to send over a network."""

    def detached(node: Node) -> Node:
        return replace(node, parent=node.parent and part.root, children=[], untried=[], in_flight=Counter())

    part = Search(search.started)
    part.root = detached(search.root)
    wanted = (request.node, *request.finalists)
    part.nodes = [part.root] * (max(wanted) + 1)
    for id in wanted:
        part.nodes[id] = detached(search.nodes[id])
    part.best = detached(search.best)
    return part
