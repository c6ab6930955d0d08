import pytest

from optiml.core.events import Limits, Request, Stopped, Surveyed
from optiml.core.records import Move
from optiml.search import budget, fold
from optiml.search.requests import Moment
from optiml.search.schedule import next_event
from tests.search.landscape import Landscape, explore, requests


def test_the_best_programs_own_moves_are_tried_before_any_others():
    _, entries = explore(Landscape(0, edits=30), candidates=70)
    search, chances = fold.replay(entries[:2]), 0
    for at, event in entries[2:]:
        if isinstance(event, Request) and event.kind == "propose" and search.best.untried:
            assert event.node == search.best.id
            chances += 1
        fold.apply(search, at, event)
    assert chances > 40


def test_nothing_is_built_on_a_program_while_a_likelier_design_is_about_to_be_timed():
    landscape = Landscape(0)
    design, patch = Move(landscape.good[0], "", size="algorithm", prior=0.9), Move(landscape.good[2], "", prior=0.2)
    search = fold.replay([(0.0, landscape.started()), (0.0, Limits(seconds=60))])
    while event := next_event(search, Moment(0.0, ["cpu", "gpu"], 99)) or _answer_but_for(design, landscape, search):
        if isinstance(event, Surveyed) and search.pending[event.id].node == 0:
            event = Surveyed(event.id, (design, patch))
        fold.apply(search, 0.0, event)
    assert [(node.move, node.status) for node in search.nodes[1:]] == [(design, "pending"), (patch, "valid")]
    assert next_event(search, Moment(10.0, ["cpu", "gpu"], 99)).node == 2  # a slow build holds nothing up for long
    deadline = budget.seconds_left(search, 0.0)
    assert next_event(search, Moment(deadline + 2.5, ["cpu", "gpu"], 99)) is None  # but it is awaited at the end
    assert next_event(search, Moment(deadline + 3.5, ["cpu", "gpu"], 99)) == Stopped("seconds")


def _answer_but_for(move, landscape, search):
    waiting = (each for each in search.pending.values() if search.nodes[each.node].move != move)
    return next((landscape.answer(search, each) for each in waiting), None)


def test_a_long_search_finds_out_early_that_its_best_program_is_wrong():
    landscape = Landscape(0, edits=30)
    landscape.wrong = {landscape.good[2]}
    search, entries = explore(landscape, seconds=40)
    assert len(requests(entries, "confirm")) == 1
    assert search.winner.edit.program.source.split() == sorted({*landscape.good} - landscape.wrong)


def test_a_slow_finalist_does_not_win_only_because_the_fast_ones_beside_it_failed():
    landscape = Landscape(0, edits=30)
    landscape.wrong = {landscape.good[2]}
    search, entries = explore(landscape, candidates=88)
    assert len(requests(entries, "confirm")) > 1
    assert search.winner.edit.program.source.split() == sorted({*landscape.good} - landscape.wrong)


@pytest.mark.parametrize("seed", range(4))
def test_a_search_ends_when_no_small_move_could_take_any_program_past_the_best(seed):
    landscape = Landscape(seed)
    search, _ = explore(landscape, seconds=600)
    assert (search.stop_reason, search.winner.edit.program.source) == ("exhausted", landscape.optimum)
    assert len(search.nodes) < 100


def test_a_design_that_was_never_tried_goes_before_the_leaders_unlikely_moves():
    class TwoDesigns(Landscape):
        def answer(self, search, request):
            if request.kind != "survey":
                return super().answer(search, request)
            designs = [Move(self.good[2], "", size="algorithm", prior=0.9), Move(self.good[0], "", size="algorithm")]
            knobs = [Move(name, "", prior=0.2) for name in self.names if name not in self.good]
            return Surveyed(request.id, tuple(knobs if request.node else designs))

    landscape = TwoDesigns(0)
    search, _ = explore(landscape, candidates=2)
    assert search.winner.edit.program.source == landscape.good[0]
