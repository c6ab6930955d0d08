"""Where more GPUs stop helping, by replay of recorded costs against a simulated clock. Needs no GPU.

    python -m benchmarks.scaling [--candidates 200 2000] [--gpus 1 2 4 8 16 32 64] [--cores 16] [--skip]

The real search and the real dispatcher choose and route each request. A device serves its GPU and its cores in the
order of arrival. Choosing and applying cost the CPU time that they take here. The network costs nothing.
"""

import argparse
import heapq
import random
import statistics
import time
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.landscapes import WideLandscape
from benchmarks.surrogate.folds import model_without
from benchmarks.surrogate.replay import GpuCosts, Replay
from benchmarks.surrogate.trees import Tree, read_trees
from optiml.core.events import Answer, Limits, Request, Started
from optiml.runner.dispatch import Dispatcher
from optiml.runner.panel import Panel
from optiml.search import fold
from optiml.search.requests import Moment, resource_of
from optiml.search.schedule import next_event
from optiml.search.state import Search
from optiml.search.tree import Node
from optiml.surrogate import Surrogate

PREPARING_SECONDS = 3.0  # as on the H200. All devices prepare at once
COSTS = GpuCosts()


@dataclass(eq=False)
class PreparedDevice:
    cores: int
    free_at: dict[str, list[float]] = field(default_factory=dict)  # a heap for each resource

    def finishes(self, resource: str, now: float, seconds: float) -> float:
        servers = self.free_at.setdefault(resource, [0.0] * (self.cores if resource == "cpu" else 1))
        heapq.heapreplace(servers, end := max(now, servers[0]) + seconds)
        return end


class RecordedTree(Replay):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree, Surrogate(model_without(tree.operation), tree.terms.card))
        self.least_ms = min(each.milliseconds for each in tree.programs.values() if each.milliseconds)

    def started(self) -> Started:
        return self.search(Limits(candidates=0)).started

    def outcome(self, search: Search, request: Request) -> tuple[Answer, float]:
        return (answer := self._answer(search, request)), self._seconds(search, request, answer)

    def share(self, node: Node) -> float:
        return self.least_ms / self.milliseconds(node)


class MadeUp(WideLandscape):
    """Each step on the CPU takes as long as a random one of its kind did in the recorded trees.

    The slowest fiftieth are left out: they hold stalls of ten seconds in steps that take a tenth of one.
    """

    def __init__(self, seed: int, trees: list[Tree]) -> None:
        super().__init__(seed)
        self.draw, self.recorded = random.Random(seed), {}
        steps = [each.seconds for tree in trees for each in tree.programs.values()]
        for kind in ("survey", "propose", "build", "trace"):
            seconds = sorted(each[kind] for each in steps if kind in each)
            self.recorded[kind] = seconds[: len(seconds) * 49 // 50]

    def outcome(self, search: Search, request: Request) -> tuple[Answer, float]:
        kind = request.kind
        seconds = self.draw.choice(self.recorded[kind]) if kind in self.recorded else getattr(COSTS, kind)
        return self.answer(search, request), seconds

    def share(self, node: Node) -> float:
        return self.least_ms / self.milliseconds(node.edit.program)


def simulate(world: RecordedTree | MadeUp, limits: Limits, gpus: int, cores: int) -> Search:
    dispatcher, search = (
        Dispatcher([PreparedDevice(cores) for _ in range(gpus)], Panel(Limits(), None, learn=False), 0),
        Search(world.started()),
    )
    now, coming, capacity = PREPARING_SECONDS, [], dispatcher.capacity
    fold.apply(search, now, limits)
    search.profiler.is_available = False
    while not search.is_finished:
        start, event = time.thread_time(), None
        if not coming or coming[0][0] > now:  # as in the driver, answers go first
            busy = Counter(resource_of(search, request) for request in search.pending.values())
            free = [resource for resource, slots in capacity.items() if busy[resource] < slots]
            event = next_event(search, Moment(now, free, capacity["cpu"] * 3 // 2))
        if event is None:
            end, _, event, device = heapq.heappop(coming)
            dispatcher._load[device] -= 1
            now = max(now, end)
        fold.apply(search, now, event)
        now += time.thread_time() - start
        if isinstance(event, Request):
            device, (answer, seconds) = dispatcher._take(event), world.outcome(search, event)
            resource = resource_of(search, event)
            if resource == "gpu" and resource not in device.free_at and event.node:
                seconds += COSTS.measure  # each further card times the original first
            heapq.heappush(coming, (device.finishes(resource, now, seconds), event.id, answer, device))
    return search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--candidates", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--gpus", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--cores", type=int, default=16, help="for each GPU")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--skip", action="store_true")
    options, trees = parser.parse_args(), read_trees()
    rows = {"Recorded trees, whole": ([RecordedTree(tree) for tree in trees], 10_000)}
    for count in options.candidates:
        rows[f"Made up, {count} candidates"] = [MadeUp(seed, trees) for seed in range(options.seeds)], count
    print(f"| GPUs | {' | '.join(map(str, options.gpus))} |\n|---|" + "--:|" * len(options.gpus))
    for label, (worlds, count) in rows.items():
        seconds, shares = [], []
        for gpus in options.gpus:
            ended = [simulate(each, Limits(count, skip=options.skip), gpus, options.cores) for each in worlds]
            seconds.append(statistics.mean(search.seconds for search in ended))
            winners = zip(worlds, (search.winner or search.root for search in ended), strict=True)
            shares.append(statistics.geometric_mean(world.share(node) for world, node in winners))
        print(f"| {label}: seconds | {' | '.join(f'{each:.1f}' for each in seconds)} |")
        print(f"| The winner's share of the best | {' | '.join(f'{each:.0%}' for each in shares)} |", flush=True)


if __name__ == "__main__":
    main()
