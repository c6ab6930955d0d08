"""The state of a search. `apply` is the only thing that changes it, so a journal replays to the same tree."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from optiml.core import events
from optiml.core.events import ASK, MODEL, USER, Event, Finalist, Limits, Request, Started
from optiml.core.records import Edit, Lesson, Move, Verdict
from optiml.search.calibration import Calibration
from optiml.search.confirmed import confirmed_speedup, has_won
from optiml.search.counters import Audits, Spending
from optiml.search.gains import Gains
from optiml.search.reward import reward_terms
from optiml.search.tree import Node, Status

REPAIRS = 3
MARGIN = 1.03  # a program that cannot beat the best by this much does not matter
_PROGRESS = 1.01
_SILENT_REQUESTS = 3  # in a row that the server may fail before the model is given up


class Search:
    def __init__(self, started: Started) -> None:
        self.started = started
        self.root = Node(0, None, Edit(started.program, "original"))
        self.nodes = [self.root]
        self.limits = Limits()
        self.pending: dict[int, Request] = {}
        # The nodes that await each kind of request, by id. "repair" awaits a proposal, and "skipped" perhaps a timing.
        # Of the skipped, a "hopeful" one could still beat the best, and a "suspect" one has a faulty child.
        self.queues: dict[str, dict[int, Node]] = defaultdict(dict, {"build": {0: self.root}})
        self.asked: Counter[str] = Counter()
        self.gains = Gains()
        self.profiled: list[Node] = []
        self.calibration = Calibration()
        self.audits, self.spent = Audits(), Spending()
        self.closing_runs = 0  # timings since the search stopped
        self.fruitless_runs = 0  # those of them, in a row, that found nothing better
        self.best = self.focus = self.root
        self.lessons: tuple[Lesson, ...] = ()
        self.rewrite_lessons: dict[tuple[str | None, str], Lesson] = {}  # by bottleneck and rewrite
        self.hints: list[str] = []
        self.replies: list[tuple[Request, str, Node]] = []  # the model's, and the node that each became
        self.notes: list[str] = []
        self.seconds = self.profile_seconds = 0.0
        self.confirmations = self.model_waiting = 0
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

    def milliseconds(self, node: Node) -> float | None:
        """By the run's kind of evidence."""
        return node.measured_ms if self.is_measured else node.predicted_ms

    def speedup(self, node: Node) -> float | None:
        before, after = self.milliseconds(self.root), self.milliseconds(node)
        return before / after if before and after else None

    @property
    def winner(self) -> Node | None:
        """The finalist with the best confirmed time, among those that passed and are surely faster."""
        winners = [node for node in self.nodes if node.is_eligible and has_won(node.confirmation)]
        return max(winners, key=lambda node: confirmed_speedup(node.confirmation)[0], default=None)

    def apply(self, at: float, event: Event) -> None:
        self.seconds = at
        match event:
            case Limits():
                self.limits, self.stop_reason, self.is_finished, self.confirmations = event, "", False, 0
                self.has_model, self.has_profiler, self._silences = event.model is not None, self.is_measured, 0
            case Request():
                self._requested(event)
            case events.Recalled():
                self.lessons = event.lessons
                self.rewrite_lessons = {(each.bottleneck, each.proposer): each for each in event.lessons}
            case events.Steered():
                self._steered(event)
            case events.Drafted():
                self.spent.charge(event.usage)
                self.notes += event.notes
                for edit in event.edits:
                    self._wait(self.root, Move(events.DRAFT, ""), 1)
                    self._add(Node(len(self.nodes), self.root, edit, Move(events.DRAFT, "")))
            case events.Skipped():
                self._skipped(self.nodes[event.node])
            case events.Stopped():
                self.stop_reason, self.closing_runs, self.fruitless_runs = event.reason, 0, 0
            case events.Finished():
                self.is_finished = True
            case Started():
                raise ValueError("a run starts once")
            case _:
                self._answered(self.pending.pop(event.id), event)

    def _steered(self, steering: events.Steered) -> None:
        node = self.nodes[steering.node]
        if steering.action == "hint":
            self.hints.append(steering.text)
        elif steering.action == "focus":
            self.focus = node
        elif steering.action == "prune":
            for each in node.subtree():
                each.is_pruned = True
                for queue in self.queues.values():
                    queue.pop(each.id, None)
            self.focus = self.root if self.focus.is_pruned else self.focus
            self._revalue(node)
        elif steering.edit is not None:
            self._wait(node, Move(USER, ""), 1)
            self._add(Node(len(self.nodes), node, steering.edit, Move(USER, "")))

    def _requested(self, request: Request) -> None:
        node = self.nodes[request.node]
        self.pending[request.id] = request
        self.asked[request.kind] += 1
        self.queues[request.kind].pop(node.id, None)
        if request.kind == "profile":
            node.profile_asked = True
            self.profiled.append(node)
        elif request.kind == "survey":
            node.survey_asked = True
        elif request.kind == "measure":
            for name in ("skipped", "hopeful", "suspect"):
                self.queues[name].pop(node.id, None)
            node.audited = request.audit
            self.audits.asked += request.audit
            self.closing_runs += bool(self.stop_reason)
        if request.move is None:
            return
        if request.repairs is not None:
            del self.queues["repair"][request.repairs]
        elif request.move.rewrite == MODEL:
            node.model_calls += 1
        else:
            node.untried.remove(request.move)
            node.find_untried()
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
        self.spent.gpu_seconds += getattr(answer, "gpu_seconds", 0.0)
        match answer:
            case events.Surveyed():
                node.untried = list(answer.moves)
                node.find_untried()
            case events.Proposed():
                self._proposed(node, request, answer)
            case events.Judged():
                self._judged(node, answer)
            case events.Abandoned():
                self._abandoned(node, request)
            case events.Examined():
                self._examined(node, answer.verdict)
            case events.Built():
                self._built(node, answer)
            case events.Traced():
                node.trace, node.diagnosis, node.forecasts = answer.profile, answer.diagnosis, answer.forecasts
                if self.is_measured or answer.forecasts:
                    self.queues["measure"][node.id] = node
                else:
                    self._settle(node, "unsupported", answer.error)
            case events.Measured():
                self._measured(node, answer)
            case events.Profiled():
                node.profile, node.diagnosis = answer.profile, answer.diagnosis or node.diagnosis
                self.profile_seconds += answer.gpu_seconds
                if answer.fatal and self.has_profiler:
                    self.has_profiler = False
                    self._note(f"The CPU trace supplied the counters. {answer.error}")
            case events.Confirmed():
                self._confirmed(answer.finalists)
                if answer.note:
                    self._note(answer.note)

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
        if answer.reply is not None:
            self.replies.append((request, answer.reply, node))
        self._add(node, "" if answer.edit else answer.error)

    def _add(self, node: Node, error: str = "") -> None:
        assert node.parent is not None
        node.is_pruned = node.parent.is_pruned
        self.nodes.append(node)
        node.parent.children.append(node)
        if error:
            self._settle(node, "failed", error)
        elif node.edit.program.digest in self._programs:
            self._settle(node, "duplicate", "this program was tried before")
        else:
            self._programs.add(node.edit.program.digest)
            self.queues["build"][node.id] = node

    def _judged(self, node: Node, answer: events.Judged) -> None:
        self.spent.charge(answer.usage)
        node.judgement = answer
        if node.status == "valid" and (speedup := self.speedup(node)):
            node.reward_terms = reward_terms(node, speedup)
            self._revalue(node)

    def _abandoned(self, node: Node, request: Request) -> None:
        self.spent.dollars += request.dollars
        if request.move is not None:
            self._wait(node, request.move, -1)
        if request.repairs is not None:
            self.queues["repair"][request.repairs] = self.nodes[request.repairs]

    def _account(self, answer: events.Proposed) -> None:
        self.spent.charge(answer.usage)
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

    def _skipped(self, node: Node) -> None:
        self.queues["skipped"][node.id] = self.queues["measure"].pop(node.id)
        self.calibration.update([node])
        self.queues["hopeful"] |= self._hopeful([node])
        self._settle(node, "skipped", "it was not timed, and stands by its forecast")

    def _measured(self, node: Node, answer: events.Measured) -> None:
        node.milliseconds, node.gpu_seconds, best_ms = answer.milliseconds, answer.gpu_seconds, self.best.measured_ms
        if answer.original_ms and node.milliseconds and self.root.milliseconds:
            times = zip(answer.milliseconds, self.root.milliseconds, answer.original_ms, strict=True)
            node.milliseconds = tuple(ms * here / there for ms, here, there in times)
        was_skipped, best = node.status == "skipped", self.best
        self._settle(node, *self._standing(node, answer.verdict))
        is_fruitless = (self.best.measured_ms or 0) * _PROGRESS > (best_ms or 0)
        self.fruitless_runs = (self.fruitless_runs + 1) * is_fruitless
        if node.audited:
            is_wrong = node.status == "valid" and (node.measured_ms or 0) * MARGIN < (best_ms or 0)
            self.audits.count(is_wrong=is_wrong)
            if is_wrong and self.audits.disagree:
                self._note(f"Skipping stopped: candidate {node.id} was ruled out by its forecast, yet beat the best.")
        is_anchor = self.calibration.add(node)
        skipped = [each for each in (self.nodes if is_anchor else node.children) if each.status == "skipped"]
        self.calibration.update(skipped)
        for each in skipped:
            each.reward_terms["time"] = math.log(self._expected_speedup(each) or 1)
            self._note_gain(each)
        if skipped or was_skipped:
            for each in reversed(self.nodes) if is_anchor else node.lineage():
                each.take_value()
        if is_anchor or self.best is not best:
            self.queues["hopeful"] = self._hopeful(self.queues["skipped"].values())

    def _hopeful(self, skipped: Iterable[Node]) -> dict[int, Node]:
        best_ms = self.best.measured_ms or math.inf
        return {node.id: node for node in skipped if node.estimate and node.estimate.low_ms * MARGIN < best_ms}

    def _expected_speedup(self, node: Node) -> float | None:
        if node.status == "skipped" and node.estimate and (original_ms := self.root.measured_ms):
            return original_ms / node.estimate.milliseconds
        return self.setback(node) or self.speedup(node)

    def setback(self, node: Node) -> float | None:
        """Its speedup on a workload where it is clearly slower than the original, which bars it from winning."""
        before, after = (
            each.milliseconds if self.is_measured else [f.milliseconds for f in each.forecasts]
            for each in (self.root, node)
        )
        worst = min((a / b for a, b in zip(before, after, strict=False)), default=1.0)
        return worst if len(before) > 1 and worst < 0.95 else None

    def _note_gain(self, node: Node) -> None:
        if node.move is not None and node.parent is not None:
            speedup = self._expected_speedup(node) if node.status in ("valid", "skipped") else None
            gain = speedup / (self._expected_speedup(node.parent) or 1) if speedup else 0.8
            self.gains.note(node.move, node.id, gain)

    def _standing(self, node: Node, verdict: Verdict) -> tuple[Status, str]:
        node.verdict = verdict
        if verdict.status != "passed":
            return verdict.status, verdict.reason
        lost = [f"it gives up {name}: {how}" for name, how in verdict.losses.items() if name not in self.started.allow]
        return ("restricted", "; ".join(lost)) if lost else ("valid", "")

    def _settle(self, node: Node, status: Status, reason: str) -> None:
        """Record a node's outcome, and back its reward up the tree."""
        if node.status == "pending" and node.move is not None and node.parent is not None:
            self._wait(node.parent, node.move, -1)
        node.status, node.reason, node.seconds, node.reward_terms = status, reason, self.seconds, {}
        self._note_gain(node)
        if status in ("valid", "skipped") and (speedup := self._expected_speedup(node)):
            node.reward_terms = reward_terms(node, speedup)
            for ancestor in node.lineage():
                ancestor.value = max(ancestor.value, node.reward or 0.0)
            if node.is_eligible and not self.setback(node):
                self.best = max(self.best, node, key=lambda each: self.speedup(each) or 0)
            # A model is shown only what was checked, so in its runs nothing is built on a skipped node.
            if node is not self.root and not node.survey_asked and (status == "valid" or not self.has_model):
                self.queues["survey"][node.id] = node
            if node.by_model and self.limits.judge and node.parent is not None and node.parent.diagnosis:
                self.queues["judge"][node.id] = node
        elif status != "duplicate":
            self._offer_repair(node)
            self._suspect_parent(node)

    def _suspect_parent(self, node: Node) -> None:
        """The fault that a check found may be the parent's own, and all that is built on it wasted."""
        is_faulty = node.verdict is not None and node.status != "valid"
        if is_faulty and node.parent and node.parent.id in self.queues["skipped"]:
            self.queues["suspect"][node.parent.id] = node.parent

    def _offer_repair(self, node: Node) -> None:
        if node.by_model and node.attempt < REPAIRS and not node.is_pruned:
            self.queues["repair"][node.id] = node

    def _examined(self, node: Node, verdict: Verdict) -> None:
        node.is_examined = True
        node.status, node.reason = self._standing(node, verdict)
        if node.status == "valid":
            return
        self._offer_repair(node)
        self._suspect_parent(node)
        if node.by_model:  # what was tuned from it has its fault too, whatever the quick check said
            for each in node.subtree():
                each.untried = []
                self.queues["survey"].pop(each.id, None)
                if each.status == "valid" and not each.is_examined:
                    each.status, each.reason = (
                        "unsupported",
                        f"it builds on candidate {node.id}, which is {node.status}",
                    )
        self._revalue(node)

    def _revalue(self, node: Node) -> None:
        """After a node's reward or standing has changed."""
        for each in node.lineage():
            each.take_value()
        eligible = (each for each in self.nodes if each.is_eligible and not self.setback(each))
        self.best = max(eligible, key=lambda each: self.speedup(each) or 0, default=self.root)
        self.queues["hopeful"] = self._hopeful(self.queues["skipped"].values())

    def _confirmed(self, finalists: Iterable[Finalist]) -> None:
        self.confirmations, self.fruitless_runs = self.confirmations + 1, 0
        for finalist in finalists:
            node = self.nodes[finalist.node]
            node.confirmation = finalist
            if finalist.verdict is not None:
                self._examined(node, finalist.verdict)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


Watch = Callable[[Search, float], None]  # called now and then with the search and its seconds so far
