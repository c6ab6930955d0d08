"""The state of a search. `fold.apply` is the only thing that changes it, so a journal replays to the same tree."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

from optiml.core.events import ASK, Limits, Request, Started
from optiml.core.records import Edit
from optiml.search.calibration import Calibration
from optiml.search.confirmed import confirmed_speedup, has_won
from optiml.search.counters import Audits, Closing, Conversation, Examinations, Profiling, Spending
from optiml.search.gains import Gains
from optiml.search.moves_seen import MovesSeen
from optiml.search.recipes import Recipes
from optiml.search.reward import WEIGHTS, Weights, merit
from optiml.search.tree import Node, Recipe, Seen

MARGIN = 1.03  # a program that cannot beat the best by this much does not matter
_SETBACK = 0.95  # a speedup under this, on one workload of several, is beyond the screening's noise


class Search:
    def __init__(self, started: Started, weights: Weights = WEIGHTS) -> None:
        self.started, self.weights, self.limits = started, weights, Limits()
        self.seconds, self.stop_reason, self.is_finished = 0.0, "", False
        self.prepared_at = 0.0  # when this leg was ready to search
        self.gained_at = math.inf  # when a candidate first seemed faster than the original
        self.notes: list[str] = []
        self.is_disturbed = False  # some of its timings were, so it teaches later runs nothing

        self.best = self.focus = self.root = Node(0, None, Edit(started.program, "original"))
        self.nodes = [self.root]
        self.seen = Seen({started.program.digest})

        self.pending: dict[int, Request] = {}
        # The nodes that await each kind of request, by id. "repair" awaits a proposal, and "skipped" perhaps a timing.
        # A "pending" one is somewhere between its proposal and its status.
        # Of the skipped, a "hopeful" one could still beat the best, and a "suspect" one has a faulty child.
        self.queues: dict[str, dict[int, Node]] = defaultdict(dict, {"build": {0: self.root}})
        self.asked: Counter[str] = Counter()

        self.gains, self.recipes, self.calibration, self.audits = Gains(), Recipes(), Calibration(), Audits()
        self.model, self.profiler, self.closing, self.spent = Conversation(), Profiling(), Closing(), Spending()
        self.examinations, self.moves = Examinations(), MovesSeen()

    @property
    def is_measured(self) -> bool:
        return self.started.evidence == "measured"

    @property
    def is_asking(self) -> bool:
        """The model's replies come between legs."""
        return self.limits.model == ASK

    @property
    def open_prompts(self) -> list[Request]:
        return [request for request in self.pending.values() if request.is_for_model]

    @property
    def waiting_prompts(self) -> dict[int, str]:
        """Those whose replies someone is to tell, by number."""
        return {request.id: request.prompt for request in self.open_prompts if self.is_asking}

    @property
    def winner(self) -> Node | None:
        """The finalist with the most merit by its confirmed time, among those that passed and are surely faster."""
        winners = [node for node in self.nodes if node.is_eligible and has_won(node.confirmation)]
        return max(winners, key=lambda node: merit(node, confirmed_speedup(node.confirmation)[0]), default=None)

    @property
    def runner_up(self) -> Node | None:
        """With no winner: the finalist that passed the full check and seems fastest, though not surely."""
        if self.winner is not None:
            return None
        passed = [node for node in self.nodes if node.is_eligible and node.is_examined]
        best = max(passed, key=lambda node: confirmed_speedup(node.confirmation)[0], default=None)
        return best if best and confirmed_speedup(best.confirmation)[0] > MARGIN else None

    @property
    def leader(self) -> Node:
        """The program with the highest reward below the focus. Unlike `best`, it may stand by its forecast."""
        node = self.focus
        while children := [each for each in node.children if each.is_open and each.value > (node.reward or 0.0)]:
            node = max(children, key=lambda each: each.value)
        return node

    @property
    def union(self) -> dict[str, Recipe]:
        """The recipes that are worth their code, on the leader's plan."""
        leader = self.leader
        return self.recipes.union(leader.plan, self.weights.length / (self.expected_speedup(leader) or 1))

    def milliseconds(self, node: Node) -> float | None:
        """By the run's kind of evidence."""
        return node.measured_ms if self.is_measured else node.predicted_ms

    def speedup(self, node: Node) -> float | None:
        before, after = self.milliseconds(self.root), self.milliseconds(node)
        return before / after if before and after else None

    def setback(self, node: Node) -> float | None:
        """Its speedup on a workload where it is clearly slower than the original, which bars it from winning."""
        before, after = (
            each.milliseconds if self.is_measured else [f.milliseconds for f in each.forecasts]
            for each in (self.root, node)
        )
        worst = min((a / b for a, b in zip(before, after, strict=False)), default=1.0)
        return worst if len(before) > 1 and worst < _SETBACK else None

    def expected_speedup(self, node: Node) -> float | None:
        """What its reward rests on."""
        if node.status == "skipped" and node.estimate and (original_ms := self.root.measured_ms):
            return original_ms / node.estimate.milliseconds
        return self.setback(node) or self.speedup(node)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


Watch = Callable[[Search, float], None]  # called now and then with the search and its seconds so far
