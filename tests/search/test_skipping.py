import math
import random
import statistics
from dataclasses import replace

import pytest

from optiml.core import events
from optiml.core.events import Skipped, Steered
from optiml.core.records import Edit, Forecast, Move, Verdict
from optiml.search import fold
from optiml.search.budget import gpu_runs_used
from optiml.search.skip_policy import CALIBRATING_RUNS, PATIENCE, savings
from tests.search.landscape import Landscape, explore, requests, shape


class Foreseen(Landscape):
    """Forecasts that are 1.5x off throughout, and a few percent off for each edit."""

    doubt, restricted = None, ""

    def forecast_ms(self, program):
        errors = (random.Random(name).gauss(0, 0.02) for name in program.source.split())
        return 1.5 * self.milliseconds(program) * math.exp(sum(errors))

    def answer(self, search, request):
        program = search.nodes[request.node].edit.program
        used = set(program.source.split())
        if request.kind == "trace":
            ms, signature = self.forecast_ms(program), tuple(0.1 * (name in used) for name in self.names)
            return events.Traced(
                request.id, None, None, (Forecast(ms, ms / 2, ms * 2, "dram", (), 0.2, signature, self.doubt),)
            )
        if request.kind == "measure":
            verdict = Verdict("passed", losses={"alignment": "it needs 16 bytes"} if self.restricted in used else {})
            return events.Measured(request.id, verdict, (self.milliseconds(program),), 0.1)
        return super().answer(search, request)


class Misleading(Foreseen):
    """It is sure that every edit harms, and just as sure of that after seeing otherwise."""

    def answer(self, search, request):
        if request.kind != "trace":
            return super().answer(search, request)
        ms = 1000.0 if request.node else 100.0
        return events.Traced(
            request.id, None, None, (Forecast(ms, ms / 1.01, ms * 1.01, "dram", (), 0.001, (9.0 * request.node,)),)
        )


def speedup(search):
    return search.speedup(search.winner or search.root)


def test_skipping_saves_most_runs_and_keeps_the_winners():
    plain, skipping = (
        [explore(Foreseen(seed), 4, candidates=80, skip=skip)[0] for seed in range(6)] for skip in (False, True)
    )
    assert sum(map(gpu_runs_used, skipping)) < 0.4 * sum(map(gpu_runs_used, plain))
    assert statistics.geometric_mean(map(speedup, skipping)) > 0.95 * statistics.geometric_mean(map(speedup, plain))
    assert not any(savings(each).skipped for each in plain)


def test_the_same_few_runs_find_faster_programs():
    plain, skipping = (
        [explore(Foreseen(seed), 4, gpu_runs=10, skip=skip)[0] for seed in range(6)] for skip in (False, True)
    )
    assert all(gpu_runs_used(each) <= 10 for each in skipping)
    assert statistics.geometric_mean(map(speedup, skipping)) > 1.5 * statistics.geometric_mean(map(speedup, plain))


@pytest.mark.parametrize("limits", [{"candidates": 40}, {"gpu_runs": 2}, {"gpu_runs": 4}, {"seconds": 3}])
def test_only_a_measured_program_reaches_the_finals(limits):
    for seed in range(3):
        search, entries = explore(Foreseen(seed), 4, skip=True, **limits)
        finalists = [search.nodes[id] for request in requests(entries, "confirm") for id in request.finalists]
        assert all(node.milliseconds and node.verdict for node in finalists)
        assert search.best.status == "valid"
        assert gpu_runs_used(search) <= limits.get("gpu_runs", math.inf)
        assert shape(fold.replay(entries)) == shape(search)


def test_the_savings_and_the_audits_are_told():
    search, entries = explore(Foreseen(1), 4, candidates=80, skip=True)
    saved = savings(search)
    assert saved.skipped == sum(node.status == "skipped" for node in search.nodes) > 30
    assert saved.gpu_seconds > 0.1 * saved.skipped
    assert saved.audits == sum(request.audit for request in requests(entries, "measure")) > 0
    assert (saved.wrong_audits, saved.stopped) == (0, False)


def test_skipping_stops_when_an_audit_beats_the_best_and_nothing_stays_untimed():
    landscape = Misleading(0)
    landscape.factors = dict.fromkeys(landscape.names, 0.9)
    search, _ = explore(landscape, 4, candidates=60, skip=True)
    saved = savings(search)
    assert saved.stopped and saved.wrong_audits == 1 and saved.skipped == 0
    assert any("Skipping stopped" in note for note in search.notes)
    assert search.winner is not None


def test_an_unknown_card_is_measured_until_the_run_has_calibrated():
    landscape = Foreseen(0)
    landscape.doubt = "card"
    _, entries = explore(landscape, 4, candidates=40, skip=True)
    first_skip = next(at for at, (_, event) in enumerate(entries) if isinstance(event, Skipped))
    assert sum(isinstance(event, events.Measured) for _, event in entries[:first_skip]) == CALIBRATING_RUNS


def test_an_incomplete_trace_is_always_timed():
    landscape = Foreseen(0)
    landscape.doubt = "trace"
    assert not any(isinstance(event, Skipped) for _, event in explore(landscape, 4, candidates=30, skip=True)[1])


def test_what_a_model_or_the_user_wrote_is_always_timed():
    landscape = Foreseen(0)
    harmful = max(landscape.factors, key=lambda name: landscape.factors[name] * (name != landscape.broken))
    landscape.replies = [f"{harmful} reply{index}" for index in range(3)]
    own = Steered("add", edit=Edit(landscape.started().program.with_source(f"{harmful} own"), "own"))
    search, _ = explore(landscape, 4, [(0.0, landscape.started()), (0.0, own)], candidates=40, skip=True, model="m")
    written = [node for node in search.nodes[1:] if node.move.rewrite in (events.MODEL, events.USER)]
    assert len(written) > 3 and all(node.milliseconds for node in written)
    assert savings(search).skipped > 0


def test_a_fault_in_a_skipped_ancestor_does_not_cost_the_win():
    for seed in range(4):
        landscape = Foreseen(seed)
        landscape.restricted = landscape.good[0]
        search, _ = explore(landscape, 4, candidates=80, skip=True)
        assert search.winner is not None and landscape.restricted not in search.winner.edit.program.source.split()


def test_a_leg_without_skipping_times_what_was_skipped():
    _, entries = explore(Foreseen(0), 4, candidates=30, skip=True)
    assert savings(explore(Foreseen(0), 4, entries, candidates=30, skip=False)[0]).skipped == 0


def test_programs_that_all_might_be_faster_and_none_is_are_not_all_timed():
    class Flat(Foreseen):
        def forecast_ms(self, program):
            return 100.0 - 5 * bool(program.source)

    landscape = Flat(0)
    landscape.factors = dict.fromkeys(landscape.names, 1.0)
    landscape.milliseconds = lambda program: 100.0
    search, entries = explore(landscape, 4, candidates=60, skip=True)
    log = [event for _, event in entries]
    closing = requests(entries[log.index(events.Stopped("candidates")) :], "measure")
    assert 0 < sum(not request.audit for request in closing) <= PATIENCE
    assert search.queues["hopeful"]


class BlindSpot(Foreseen):
    """The best edit is a new algorithm, which is forecast to double the time."""

    def forecast_ms(self, program):
        return super().forecast_ms(program) * (10 if self.good[0] in program.source.split() else 1)

    def answer(self, search, request):
        answer = super().answer(search, request)
        if request.kind != "survey":
            return answer
        moves = (replace(each, size="algorithm") if each.rewrite == self.good[0] else each for each in answer.moves)
        return events.Surveyed(request.id, tuple(moves))


@pytest.mark.parametrize("seed", range(3))
def test_a_new_algorithm_is_timed_although_its_forecast_rules_it_out(seed):
    landscape = BlindSpot(seed)
    search, _ = explore(landscape, 4, candidates=30, skip=True)
    assert landscape.good[0] in search.winner.edit.program.source.split()
    assert savings(search).skipped > 10


class BadSetting(Foreseen):
    """Two settings of one algorithm look alike. The likelier one is seven times slower than its forecast."""

    def milliseconds(self, program):
        return {"wide": 350.0, "narrow": 52.0}.get(program.source, 100.0)

    def forecast_ms(self, program):
        return 50.0 if program.source else 100.0

    def answer(self, search, request):
        if request.kind == "survey":
            moves = (Move("lanes", "k", {"as": name}, "algorithm", p) for name, p in (("wide", 0.9), ("narrow", 0.3)))
            return events.Surveyed(request.id, () if request.node else tuple(moves))
        if request.kind == "propose":
            program = search.root.edit.program.with_source(request.move.settings["as"])
            return events.Proposed(request.id, Edit(program, ""))
        return super().answer(search, request)


def test_one_bad_setting_does_not_rule_out_its_algorithm():
    search, entries = explore(BadSetting(0), candidates=5, skip=True)
    assert not any(isinstance(event, Skipped) for _, event in entries)
    assert search.winner.edit.program.source == "narrow"
