"""What each event of a journal does to the search."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from optiml.core import events
from optiml.core.events import DRAFT, MODEL, RETUNE, USER, Event, Limits, Request, Started
from optiml.core.records import Edit, Move
from optiml.search import backup
from optiml.search.state import Search
from optiml.search.tree import Node

_SILENT_REQUESTS = 3  # in a row that the server may fail before the model is given up


def replay(entries: Iterable[tuple[float, Event]]) -> Search:
    (_, started), *rest = entries
    assert isinstance(started, Started)
    search = Search(started)
    for at, event in rest:
        apply(search, at, event)
    return search


def apply(search: Search, at: float, event: Event) -> None:
    search.seconds = at
    match event:
        case Limits():
            search.limits, search.stop_reason, search.is_finished, search.prepared_at = event, "", False, at
            search.model = replace(search.model, is_available=bool(event.models), silences=Counter(), lost=set())
            search.model.names.update(event.models)
            search.profiler.is_available, search.closing.confirmations = search.is_measured, 0
        case Request():
            _requested(search, event)
        case events.Recalled():
            search.gains.recall(event.lessons)
        case events.Steered():
            _steered(search, event)
        case events.Drafted():
            search.spent.charge(event.usage)
            search.notes += event.notes
            for edit in event.edits:
                _add_unasked(search, search.root, edit, Move(DRAFT, ""))
        case events.Skipped():
            backup.skipped(search, search.nodes[event.node])
        case events.Stopped():
            search.stop_reason, search.closing.runs, search.closing.fruitless_runs = event.reason, 0, 0
        case events.Finished():
            search.is_finished = True
        case Started():
            raise ValueError("a run starts once")
        case _:
            _answered(search, search.pending.pop(event.id), event)


def _steered(search: Search, steering: events.Steered) -> None:
    node = search.nodes[steering.node]
    if steering.action == "hint":
        search.model.hints.append(steering.text)
    elif steering.action == "focus":
        search.focus = node
    elif steering.action == "prune":
        node.pruned_after = node.pruned_after or len(search.nodes) - 1
        for each in node.subtree():
            each.is_pruned = True
            for queue in search.queues.values():
                queue.pop(each.id, None)
        search.focus = search.root if search.focus.is_pruned else search.focus
        backup.revalue(search, node)
    elif steering.edit is not None:
        _add_unasked(search, node, steering.edit, Move(USER, ""))


def _requested(search: Search, request: Request) -> None:
    node = search.nodes[request.node]
    search.pending[request.id] = request
    search.asked[request.kind] += 1
    search.queues[request.kind].pop(node.id, None)
    if request.kind == "profile":
        node.profile_asked = True
        search.profiler.nodes.append(node)
    elif request.kind == "survey":
        node.survey_asked, node.untried = True, []
        node.find_untried()
    elif request.kind == "examine":
        search.examinations.asked_at[request.id] = search.seconds
    elif request.kind == "measure":
        for name in ("skipped", "hopeful", "suspect"):
            search.queues[name].pop(node.id, None)
        node.audited = request.audit
        search.audits.asked += request.audit
        search.closing.runs += bool(search.stop_reason)
    if request.move is None:
        return
    if request.repairs is not None:
        del search.queues["repair"][request.repairs]
    elif request.move.rewrite == MODEL:
        node.model_calls += 1
    elif request.move.rewrite == RETUNE:
        search.moves.vary(node, request.steps)
    elif request.steps:
        search.recipes.begin(request.steps, search.union)
    else:
        search.moves.made.add((request.move.rewrite, request.move.kernel))
        node.untried.remove(request.move)
        node.find_untried()
    node.expansions += 1
    for ancestor in node.lineage():
        ancestor.visits += 1
        ancestor.model_visits += request.move.rewrite == MODEL
    backup.count_waiting(search, node, request.move, 1)


def _answered(search: Search, request: Request, answer: events.Answer) -> None:
    node = search.nodes[request.node]
    search.spent.gpu_seconds += getattr(answer, "gpu_seconds", 0.0)
    match answer:
        case events.Surveyed():
            node.untried = list(answer.moves)
            search.moves.offer(answer.moves)
            node.find_untried()
        case events.Proposed():
            _proposed(search, node, request, answer)
        case events.Judged():
            search.spent.charge(answer.usage)
            backup.judged(search, node, answer)
        case events.Abandoned():
            _abandoned(search, node, request, answer)
        case events.Built():
            _built(search, node, answer)
        case events.Traced():
            node.trace, node.diagnosis, node.forecasts = answer.profile, answer.diagnosis, answer.forecasts
            if search.is_measured or answer.forecasts:
                search.queues["measure"][node.id] = node
            else:
                backup.settle(search, node, "unsupported", answer.error)
        case events.Measured():
            search.is_disturbed |= answer.is_disturbed
            backup.measured(search, node, answer)
        case events.Examined():
            search.examinations.answered(request.id, search.seconds, has_passed=answer.verdict.status == "passed")
            backup.examined(search, node, answer.verdict)
        case events.Profiled():
            node.profile, node.diagnosis = answer.profile, answer.diagnosis or node.diagnosis
            search.profiler.seconds += answer.gpu_seconds
            if answer.fatal and search.profiler.is_available:
                search.profiler.is_available = False
                search.note(f"The CPU trace supplied the counters. {answer.error}")
        case events.Confirmed():
            _confirmed(search, answer)


def _proposed(search: Search, parent: Node, request: Request, answer: events.Proposed) -> None:
    assert request.move is not None
    if request.move.rewrite == MODEL:
        _account(search, request, answer)
    is_new = answer.edit is not None and answer.edit.program.digest not in search.seen.digests
    if not is_new and answer.reply is None:  # a rewrite declined or repeated itself, or the server failed
        backup.count_waiting(search, parent, request.move, -1)
        return
    edit = answer.edit or Edit(parent.edit.program, answer.title or "an unusable reply")
    attempt = 0 if request.repairs is None else search.nodes[request.repairs].attempt + 1
    node = Node(len(search.nodes), parent, edit, request.move, attempt=attempt, usage=answer.usage)
    node.steps = request.steps or ((request.move,) if node.by_rewrite else ())
    node.recipes = search.recipes.begun(request.steps) or {}
    if answer.reply is not None:
        search.model.replies.append((request, answer.reply, node))
    _add(search, node, "" if answer.edit else answer.error)


def _account(search: Search, request: Request, answer: events.Proposed) -> None:
    model, models = search.model, search.limits.models
    name = request.model if request.model in models else next(iter(models), "")
    search.spent.charge(answer.usage)
    model.silences[name] = 0 if answer.reply is not None else model.silences[name] + 1
    if name not in model.lost and (answer.fatal or model.silences[name] >= _SILENT_REQUESTS):
        model.lost.add(name)
        model.is_available = not model.lost.issuperset(models)
        search.note(f"The search went on without {name if len(models) > 1 else 'the model'}. {answer.error}")


def _abandoned(search: Search, node: Node, request: Request, answer: events.Abandoned) -> None:
    search.spent.dollars += 0.0 if answer.is_free else request.dollars
    if request.move is not None:
        backup.count_waiting(search, node, request.move, -1)
    if request.repairs is not None:
        search.queues["repair"][request.repairs] = search.nodes[request.repairs]


def _add_unasked(search: Search, parent: Node, edit: Edit, move: Move) -> None:
    backup.count_waiting(search, parent, move, 1)
    _add(search, Node(len(search.nodes), parent, edit, move))


def _add(search: Search, node: Node, error: str = "") -> None:
    assert node.parent is not None
    node.is_pruned, node.proposed_at = node.parent.is_pruned, search.seconds
    search.nodes.append(node)
    node.parent.children.append(node)
    if error:
        backup.settle(search, node, "failed", error)
    elif node.edit.program.digest in search.seen.digests:
        backup.settle(search, node, "duplicate", "this program was tried before")
    else:
        search.seen.digests.add(node.edit.program.digest)
        search.queues["build"][node.id] = search.queues["pending"][node.id] = node


def _built(search: Search, node: Node, answer: events.Built) -> None:
    node.resources = answer.resources
    if answer.error:
        backup.settle(search, node, "failed", answer.error)
    elif (twin := search.seen.binaries.setdefault(answer.identity, node)) is not node:
        backup.settle(search, node, "duplicate", f"it compiles to the same code as candidate {twin.id}")
    else:
        search.queues["trace"][node.id] = node
        if node is search.root:
            search.queues["survey"][node.id] = node


def _confirmed(search: Search, answer: events.Confirmed) -> None:
    search.closing.confirmations += 1
    search.closing.fruitless_runs = 0
    for finalist in answer.finalists:
        node = search.nodes[finalist.node]
        node.confirmation = finalist
        if finalist.verdict is not None:
            backup.examined(search, node, finalist.verdict)
    if answer.note:
        search.is_disturbed = True
        search.note(answer.note)
