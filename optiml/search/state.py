"""The state of a search. `apply` is the only thing that changes it, so a journal replays to the same tree."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable

from optiml import events
from optiml.events import MODEL, Event, Finalist, Limits, Request, Started
from optiml.records import Edit, Move, Verdict
from optiml.search.reward import reward_terms
from optiml.search.tree import Node, Status

REPAIRS = 3
_SILENT_REQUESTS = 3  # in a row that the server may fail before the model is given up


class Search:
    def __init__(self, started: Started) -> None:
        self.started = started
        self.root = Node(0, None, Edit(started.program, "original"))
        self.nodes = [self.root]
        self.limits = Limits()
        self.pending: dict[int, Request] = {}
        # The nodes that await each kind of request, by id. "repair" awaits a proposal.
        self.queues: dict[str, dict[int, Node]] = defaultdict(dict, {"build": {0: self.root}})
        self.asked: Counter[str] = Counter()
        self.gains: dict[tuple[str, str], list[float]] = defaultdict(list)  # what each kind of move has brought
        self.best = self.root
        self.notes: list[str] = []
        self.seconds = self.gpu_seconds = self.profile_seconds = self.dollars = 0.0
        self.input_tokens = self.output_tokens = self.confirmations = self.model_waiting = 0
        self.has_model = self.has_profiler = False
        self.stop_reason = ""
        self.is_finished = False
        self._programs = {started.program.digest}
        self._identities: dict[str, Node] = {}
        self._silences = 0

    @staticmethod
    def replay(entries: Iterable[tuple[float, Event]]) -> "Search":
        (_, started), *rest = entries
        assert isinstance(started, Started)
        search = Search(started)
        for at, event in rest:
            search.apply(at, event)
        return search

    @property
    def is_measured(self) -> bool:
        return self.started.evidence == "measured"

    def milliseconds(self, node: Node) -> float | None:
        """By the run's kind of evidence."""
        return node.measured_ms if self.is_measured else node.predicted_ms

    def speedup(self, node: Node) -> float | None:
        before, after = self.milliseconds(self.root), self.milliseconds(node)
        return before / after if before and after else None

    @property
    def winner(self) -> Node | None:
        """The finalist with the best confirmed time, among those that passed and are surely faster."""
        winners = [node for node in self.nodes if node.status == "valid" and _has_won(node.confirmation)]
        return max(winners, key=lambda node: confirmed_speedup(node.confirmation)[0], default=None)

    def apply(self, at: float, event: Event) -> None:
        self.seconds = at
        match event:
            case Limits():
                self.limits, self.stop_reason, self.is_finished, self.confirmations = event, "", False, 0
                self.has_model, self.has_profiler, self._silences = event.model is not None, self.is_measured, 0
            case Request():
                self._requested(event)
            case events.Stopped():
                self.stop_reason = event.reason
            case events.Finished():
                self.is_finished = True
            case Started():
                raise ValueError("a run starts once")
            case _:
                self._answered(self.pending.pop(event.id), event)

    def _requested(self, request: Request) -> None:
        node = self.nodes[request.node]
        self.pending[request.id] = request
        self.asked[request.kind] += 1
        self.queues[request.kind].pop(node.id, None)
        if request.kind == "profile":
            node.profile_asked = True
        if request.move is None:
            return
        if request.repairs is not None:
            del self.queues["repair"][request.repairs]
        elif request.move.rewrite == MODEL:
            node.model_calls += 1
        else:
            node.untried.remove(request.move)
        node.expansions += 1
        for ancestor in node.lineage():
            ancestor.visits += 1
            ancestor.model_visits += request.move.rewrite == MODEL
        self._wait(node, request.move, 1)

    def _wait(self, parent: Node, move: Move, change: int) -> None:
        parent.in_flight[move.rewrite, move.kernel] += change
        self.model_waiting += change * (move.rewrite == MODEL)
        for ancestor in parent.lineage():
            ancestor.waiting += change

    def _answered(self, request: Request, answer: events.Answer) -> None:
        node = self.nodes[request.node]
        self.gpu_seconds += getattr(answer, "gpu_seconds", 0.0)
        match answer:
            case events.Surveyed():
                node.untried = list(answer.moves)
            case events.Proposed():
                self._proposed(node, request, answer)
            case events.Built():
                self._built(node, answer)
            case events.Traced():
                node.trace, node.diagnosis, node.forecasts = answer.profile, answer.diagnosis, answer.forecasts
                if self.is_measured or answer.forecasts:
                    self.queues["measure"][node.id] = node
                else:
                    self._settle(node, "unsupported", answer.error)
            case events.Measured():
                node.milliseconds = answer.milliseconds
                self._settle(node, *self._standing(node, answer.verdict))
            case events.Profiled():
                node.profile, node.diagnosis = answer.profile, answer.diagnosis or node.diagnosis
                self.profile_seconds += answer.gpu_seconds
                if answer.fatal and self.has_profiler:
                    self.has_profiler = False
                    self._note(f"The CPU trace supplied the counters. {answer.error}")
            case events.Confirmed():
                self._confirmed(answer.finalists)

    def _proposed(self, parent: Node, request: Request, answer: events.Proposed) -> None:
        assert request.move is not None
        if request.move.rewrite == MODEL:
            self._account(answer)
        is_new = answer.edit is not None and answer.edit.program.digest not in self._programs
        if not is_new and answer.reply is None:  # a rewrite declined or repeated itself, or the server failed
            self._wait(parent, request.move, -1)
            return
        edit = answer.edit or Edit(parent.edit.program, answer.title or "an unusable reply")
        attempt = 0 if request.repairs is None else self.nodes[request.repairs].attempt + 1
        node = Node(len(self.nodes), parent, edit, request.move, attempt=attempt, usage=answer.usage)
        self.nodes.append(node)
        parent.children.append(node)
        if is_new:
            self._programs.add(edit.program.digest)
            self.queues["build"][node.id] = node
        else:
            self._settle(
                node, "duplicate" if answer.edit else "failed", answer.error or "this program was tried before"
            )

    def _account(self, answer: events.Proposed) -> None:
        if answer.usage is not None:
            self.dollars += answer.usage.dollars or 0.0
            self.input_tokens += answer.usage.input_tokens
            self.output_tokens += answer.usage.output_tokens
        self._silences = 0 if answer.reply is not None else self._silences + 1
        if self.has_model and (answer.fatal or self._silences >= _SILENT_REQUESTS):
            self.has_model = False
            self._note(f"The search went on without the model. {answer.error}")

    def _built(self, node: Node, answer: events.Built) -> None:
        node.resources = answer.resources
        if answer.error:
            self._settle(node, "failed", answer.error)
        elif (twin := self._identities.setdefault(answer.identity, node)) is not node:
            self._settle(node, "duplicate", f"it compiles to the same code as candidate {twin.id}")
        else:
            self.queues["trace"][node.id] = node
            if node is self.root:
                self.queues["survey"][node.id] = node

    def _standing(self, node: Node, verdict: Verdict) -> tuple[Status, str]:
        node.verdict = verdict
        if verdict.status != "passed":
            return verdict.status, verdict.reason
        lost = [f"it gives up {name}: {how}" for name, how in verdict.losses.items() if name not in self.started.allow]
        return ("restricted", "; ".join(lost)) if lost else ("valid", "")

    def _settle(self, node: Node, status: Status, reason: str) -> None:
        """Record a node's outcome, and back its reward up the tree."""
        node.status, node.reason, node.seconds = status, reason, self.seconds
        speedup = self.speedup(node)
        if node.move is not None and node.parent is not None:
            self._wait(node.parent, node.move, -1)
            gain = speedup / (self.speedup(node.parent) or 1) if status == "valid" and speedup else 0.8
            self.gains[move_kind(node.move)].append(gain)
        if status == "valid" and speedup:
            node.reward_terms = reward_terms(node, speedup)
            for ancestor in node.lineage():
                ancestor.value = max(ancestor.value, node.reward or 0.0)
            self.best = max(self.best, node, key=lambda each: self.speedup(each) or 0)
            if node is not self.root:
                self.queues["survey"][node.id] = node
        elif node.by_model and status != "duplicate" and node.attempt < REPAIRS:
            self.queues["repair"][node.id] = node

    def _confirmed(self, finalists: Iterable[Finalist]) -> None:
        self.confirmations += 1
        for finalist in finalists:
            node = self.nodes[finalist.node]
            node.confirmation = finalist
            if finalist.verdict is not None:
                node.status, node.reason = self._standing(node, finalist.verdict)
        valid = (node for node in self.nodes if node.status == "valid")
        self.best = max(valid, key=lambda node: self.speedup(node) or 0, default=self.root)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def move_kind(move: Move) -> tuple[str, str]:
    return move.rewrite, repr(move.settings)


def confirmed_speedup(finalist: Finalist | None) -> tuple[float, float, float]:
    """The geometric mean over the workloads, and its bounds."""
    if finalist is None or not finalist.speedups:
        return 1.0, 1.0, 1.0
    speedup, low, high = zip(*((each.speedup, each.low, each.high) for each in finalist.speedups), strict=True)
    return statistics.geometric_mean(speedup), statistics.geometric_mean(low), statistics.geometric_mean(high)


def is_gain(finalist: Finalist) -> bool:
    """Surely faster overall, and not surely slower on any workload."""
    return confirmed_speedup(finalist)[1] > 1 and all(each.high >= 1 for each in finalist.speedups)


def _has_won(finalist: Finalist | None) -> bool:
    return finalist is not None and finalist.verdict is not None and is_gain(finalist)
