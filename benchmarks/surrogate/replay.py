"""Running the real search on a recorded tree, against a simulated clock. It needs no GPU and no compiler.

A replayed search is offered only the moves that were recorded. The times of programs and the costs of the CPU's steps
are recorded ones. What a GPU run costs beside the program's own calls is in `GpuCosts`.
"""

import heapq
import statistics
from collections import Counter
from dataclasses import dataclass

from benchmarks.surrogate.trees import Recorded, Tree
from optiml import profiling
from optiml.core import events
from optiml.core.events import Finalist, Limits, Request, Started
from optiml.core.records import Edit, Program, Speedup, Verdict
from optiml.runner.confirm import CONFIRMING
from optiml.runner.evaluator import SCREENING
from optiml.search import fold
from optiml.search.mcts import Policy, select_rewrite
from optiml.search.requests import Moment, resource_of
from optiml.search.reward import WEIGHTS, Weights
from optiml.search.schedule import next_event
from optiml.search.state import Search
from optiml.search.tree import Node
from optiml.surrogate import Surrogate, speedup
from optiml.verify.timing import StoppingRule

_NOISE = 1.003  # the interval of a confirmed speedup


@dataclass(frozen=True)
class GpuCosts:
    """Seconds. These are the medians that `benchmarks.surrogate.live` measured on an H200."""

    measure: float = 0.054
    profile: float = 3.6
    confirm: float = 1.7


class Replay:
    """Answers requests from a tree. One instance serves any number of searches."""

    def __init__(self, tree: Tree, surrogate: Surrogate, costs: GpuCosts | None = None) -> None:
        self.tree, self.surrogate, self.costs = tree, surrogate, costs or GpuCosts()
        self._timed = {each.identity: each for each in tree.programs.values() if each.milliseconds}
        self._traces: dict[str, events.Traced] = {}
        steps = [pair for each in tree.programs.values() for pair in each.seconds.items()]
        self._usual = {kind: statistics.median(s for k, s in steps if k == kind) for kind, _ in steps}

    def search(
        self,
        limits: Limits,
        *,
        seed: int = 0,
        cores: int = 16,
        gpu: bool = True,
        policy: Policy = select_rewrite,
        weights: Weights = WEIGHTS,
        profile: bool = True,
    ) -> Search:
        program = _program(self.tree.root)
        evidence: events.Evidence = "measured" if gpu else "predicted"
        search = Search(
            Started(program, program.files, self.tree.terms, evidence, (self.tree.workload,), seed=seed), weights
        )
        fold.apply(search, 0.0, limits)
        search.profiler.is_available &= profile
        now, coming = 0.0, []
        while not search.is_finished:
            busy = Counter(resource_of(search, request) for request in search.pending.values())
            free = [name for name, slots in (("cpu", cores), ("gpu", 1)) if busy[name] < slots]
            event = next_event(search, Moment(now, free, cores * 3 // 2, policy=policy))
            if event is None:
                now, _, event = heapq.heappop(coming)
            elif isinstance(event, Request):
                answer = self._answer(search, event)
                heapq.heappush(coming, (now + self._seconds(search, event, answer), event.id, answer))
            fold.apply(search, now, event)
        return search

    def milliseconds(self, node: Node) -> float:
        """What the program really took, whether or not the search timed it."""
        return self._record(node).milliseconds

    def winners_speedup(self, search: Search) -> float:
        return self.milliseconds(search.root) / self.milliseconds(search.winner or search.root)

    def _record(self, node: Node) -> Recorded:
        return self._record_of(node.edit.program.source)

    def _record_of(self, digest: str) -> Recorded:
        """Programs that compile to the same code share one record."""
        own = self.tree.programs[digest]
        return self._timed.get(own.identity, own)

    def _answer(self, search: Search, request: Request) -> events.Answer:
        node, id = search.nodes[request.node], request.id
        record = self._record(node)
        match request.kind:
            case "survey":
                return events.Surveyed(id, tuple(move for move, _ in record.moves))
            case "propose":
                made = node.edit.program.source
                for step in request.steps or [request.move]:  # a combination gets as far as the recording goes
                    moves = self._record_of(made).moves
                    made = next((digest for move, digest in moves if move.label == step.label), made)
                return events.Proposed(id, Edit(_program(made), request.move.label))
            case "build":
                return events.Built(id, record.error, record.identity, record.resources)
            case "trace":
                traced = self._traced(record)
                return events.Traced(id, traced.profile, traced.diagnosis, traced.forecasts, traced.error)
            case "measure" if search.is_measured:
                is_hopeless = record.milliseconds > 2 * (search.best.measured_ms or float("inf"))
                calls = 2 - (record.milliseconds > 10) if is_hopeless else _calls(SCREENING, record.milliseconds)
                seconds = self.costs.measure + calls * record.milliseconds / 1000
                return events.Measured(id, Verdict("passed"), (record.milliseconds,), seconds)
            case "measure":
                return events.Measured(id, Verdict("passed"))
            case "examine":
                return events.Examined(id, Verdict("passed"), self.costs.confirm)
            case "profile":  # ncu's counters were not recorded, so the trace's diagnosis stands
                return events.Profiled(id, gpu_seconds=self.costs.profile + 4 * record.milliseconds / 1000)
        nodes = [search.nodes[each] for each in request.finalists]
        ms = sum(_calls(CONFIRMING, each) * each for each in map(self.milliseconds, [search.root, *nodes]))
        finalists = tuple(self._finalist(search, each) for each in nodes)
        return events.Confirmed(id, finalists, (self.costs.confirm + ms / 1000) * search.is_measured)

    def _traced(self, record: Recorded) -> events.Traced:
        seen = record.observation
        if seen is None or seen.profile is None:
            return events.Traced(0, error="the trace could not run")
        if record.identity not in self._traces:
            found = self.surrogate.forecast(seen)
            card = self.tree.terms.card
            diagnosis = profiling.diagnose(seen.profile, card, buffer_bytes=seen.buffer_bytes, forecast=found)
            self._traces[record.identity] = events.Traced(0, seen.profile, diagnosis, (found,))
        return self._traces[record.identity]

    def _finalist(self, search: Search, node: Node) -> Finalist:
        before, after = self.milliseconds(search.root), self.milliseconds(node)
        figures = (before / after, before / after / _NOISE, before / after * _NOISE)
        if not search.is_measured:
            figures = speedup(search.root.forecasts[0], node.forecasts[0])
        return Finalist(node.id, (Speedup(self.tree.workload, before, after, *figures),), Verdict("passed"))

    def _seconds(self, search: Search, request: Request, answer: events.Answer) -> float:
        if hasattr(answer, "gpu_seconds"):
            return answer.gpu_seconds
        program = (
            answer.edit.program if isinstance(answer, events.Proposed) else search.nodes[request.node].edit.program
        )
        return self.tree.programs[program.source].seconds.get(request.kind, self._usual[request.kind])


def _program(digest: str) -> Program:
    return Program({"recorded": digest}, "recorded", "solve")


def _calls(rule: StoppingRule, milliseconds: float) -> int:
    """With the one that loads the kernels."""
    return 1 + next(count for count in range(1, rule.most + 1) if rule.is_met([milliseconds] * count))
