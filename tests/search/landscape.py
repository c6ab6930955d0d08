"""A made-up family of programs with a known optimum, for testing the search without a compiler."""

import functools
import random
from dataclasses import replace

from optiml.core import events
from optiml.core.events import Finalist, Limits, Request, Started
from optiml.core.records import Bottleneck, Diagnosis, Edit, Forecast, Move, Program, Speedup, Terms, Usage, Verdict
from optiml.search import fold
from optiml.search.mcts import select_rewrite
from optiml.search.requests import Moment, resource_of
from optiml.search.schedule import next_event
from optiml.toolchain.cards import CARDS


class Landscape:
    """A program is the set of edits in it. Four edits help, one only after another; most do nothing or harm."""

    def __init__(self, seed, evidence="measured", edits=14, wrong=(), replies=()):
        rng = random.Random(seed)
        self.names = [f"e{index}" for index in range(edits)]
        self.good = rng.sample(self.names, 4)
        self.factors = {name: rng.uniform(1.0, 1.6) for name in self.names}
        self.factors |= dict(zip(self.good, (0.2, 0.5, 0.8, 0.93), strict=True))
        self.priors = {name: rng.uniform(0.1, 0.9) for name in self.names}
        self.broken = next(name for name in self.names if name not in self.good)
        self.wrong, self.replies, self.evidence = set(wrong), list(replies), evidence

    def started(self):
        program = Program({"k.cu": ""}, "k.cu", "run")
        return Started(program, program.files, Terms(CARDS["H100"]), self.evidence, ("n=1",))

    def milliseconds(self, program):
        used, time = set(program.source.split()), 100.0
        for name in used & set(self.factors):
            time *= 1.1 if name == self.good[1] and self.good[0] not in used else self.factors[name]
        return time

    @property
    def optimum(self):
        return " ".join(sorted(self.good))

    def worded(self, search, request):
        return replace(request, prompt=f"about candidate {request.node}", dollars=float(not search.is_asking))

    def job(self, search, request):
        answer = self.answer(search, request)
        return lambda: answer

    def answer(self, search, request):
        program, id = search.nodes[request.node].edit.program, request.id
        used, ms = set(program.source.split()), self.milliseconds(program)
        if request.kind == "survey":
            return events.Surveyed(id, tuple(Move(n, "", prior=self.priors[n]) for n in self.names if n not in used))
        if request.kind == "propose" and request.move.rewrite == events.MODEL:
            text = self.replies.pop(0) if self.replies else f"idea{id}"
            return events.Proposed(id, Edit(program.with_source(text), text), reply=text, usage=Usage(10, 5, 0.6))
        if request.kind == "propose":
            text = " ".join(sorted(used | {move.rewrite for move in request.steps or [request.move]}))
            return events.Proposed(id, Edit(program.with_source(text), request.move.rewrite))
        if request.kind == "build":
            return events.Built(id, "it does not compile" * (self.broken in used), program.digest)
        if request.kind == "trace":
            diagnosis = Diagnosis("trace", (Bottleneck("dram", "k", 1.0, "DRAM is busy."),), {"k": 1.0})
            return events.Traced(id, None, diagnosis, (Forecast(ms, ms / 1.01, ms * 1.01, "dram"),))
        if request.kind == "measure":
            return events.Measured(id, Verdict("passed"), (ms,) * (self.evidence == "measured"))
        if request.kind == "examine":
            return events.Examined(id, self.finalist(search.nodes[request.node]).verdict)
        if request.kind == "judge":
            return events.Judged(id, float(self.good[0] not in used), usage=Usage(3, 1, 0.1))
        if request.kind == "profile":
            return events.Profiled(id, error="Counters are denied.", fatal=True)
        return events.Confirmed(id, tuple(self.finalist(search.nodes[node]) for node in request.finalists))

    def finalist(self, node):
        ms = self.milliseconds(node.edit.program)
        verdict = (
            Verdict("failed", "wrong") if self.wrong & set(node.edit.program.source.split()) else Verdict("passed")
        )
        return Finalist(node.id, (Speedup("n=1", 100, ms, 100 / ms, 99 / ms, 101 / ms),), verdict)


def explore(landscape, slots=1, after=(), policy=select_rewrite, **limits):
    """The finished search and its journal. With several slots, answers come in a seeded, shuffled order."""
    entries = [*(after or [(0.0, landscape.started())]), (0.0, Limits(**limits))]
    search, rng = fold.replay(entries), random.Random(0)
    while not search.is_finished:
        busy = [resource_of(search, request) for request in search.pending.values()]
        free = [name for name, most in (("cpu", slots), ("gpu", 1), ("model", 4)) if busy.count(name) < most]
        now = len(entries) / 100
        event = next_event(search, Moment(now, free, slots, functools.partial(landscape.worded, search), policy))
        if event is None:
            coming = [r for r in search.pending.values() if not (r.is_for_model and search.is_asking)]
            event = landscape.answer(search, rng.choice(coming))
        entries.append((now, event))
        fold.apply(search, now, event)
    return search, entries


def requests(entries, kind):
    return [event for _, event in entries if isinstance(event, Request) and event.kind == kind]


def shape(search):
    return [(n.parent and n.parent.id, n.edit.program.source, n.status, n.visits, n.reward) for n in search.nodes]
