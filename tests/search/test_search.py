import pytest

from optiml.core.events import Limits, Stopped
from optiml.core.journal import FILE, Journal
from optiml.runner.loop import drive
from optiml.search import fold
from optiml.search.backup import REPAIRS
from optiml.search.budget import gpu_runs_used
from optiml.search.requests import Moment
from optiml.search.schedule import next_event
from tests.search.landscape import Landscape, explore, requests, shape


@pytest.mark.parametrize("slots", [1, 8])
@pytest.mark.parametrize("seed", range(8))
def test_finds_the_optimum_among_thousands_of_programs(seed, slots):
    landscape = Landscape(seed)
    search, _ = explore(landscape, slots, candidates=150)
    assert search.winner.edit.program.source == landscape.optimum


def test_a_journal_with_answers_out_of_order_replays_to_the_same_tree():
    search, entries = explore(Landscape(1), slots=8, candidates=60, model="m")
    assert shape(fold.replay(entries)) == shape(search)
    assert search.root.waiting == 0


def test_stopped_after_any_record_it_resumes_to_the_same_tree(tmp_path):
    landscape = Landscape(2, "predicted")

    def finish(folder):
        with Journal(folder) as journal:
            if not journal.entries:
                journal.entries = [(0.0, landscape.started()), (0.0, Limits(candidates=12))]
                for entry in journal.entries:
                    journal.append(*entry)
            search = fold.replay(journal.entries)
            drive(search, journal, landscape, {"cpu": 1}, lambda: 0.0)
        return search

    whole = finish(tmp_path / "whole")
    lines = (tmp_path / "whole" / FILE).read_bytes().splitlines(keepends=True)
    assert len(lines) > 100
    for kept in range(3, len(lines)):
        (tmp_path / FILE).write_bytes(b"".join(lines[:kept]) + lines[kept][:9])  # with a torn last line
        assert shape(finish(tmp_path)) == shape(whole)
        assert (tmp_path / FILE).read_bytes() == b"".join(lines)  # and nothing was asked twice


@pytest.mark.parametrize("slots", [1, 8])
def test_each_limit_ends_the_search_and_is_not_exceeded(slots):
    search, _ = explore(Landscape(0), slots, candidates=9)
    assert (search.stop_reason, len(search.nodes) - 1) == ("candidates", 9)
    search, _ = explore(Landscape(0), slots, gpu_runs=9)
    assert (search.stop_reason, gpu_runs_used(search)) == ("gpu_runs", 9)
    search, _ = explore(Landscape(0, edits=60), slots, seconds=6.0, reserve_seconds=1.0)
    assert search.stop_reason == "seconds"
    assert 3 <= search.seconds <= 5
    search, _ = explore(Landscape(0), slots, dollars=3.0, candidates=100, model="m", rewrites=False)
    assert search.stop_reason == "dollars"
    assert 2 < search.spent.dollars <= 3


@pytest.mark.parametrize("dollars", [0.5, 1.0])
def test_rewrites_go_on_when_no_call_can_be_paid_for(dollars):
    search, _ = explore(Landscape(0), dollars=dollars, candidates=100, model="m")
    assert (len(search.model.replies), len(search.nodes) - 1) == (int(dollars), 100)
    assert search.speedup(search.winner) > 5


def test_a_small_space_is_exhausted():
    search, _ = explore(Landscape(0, edits=5), candidates=1000)
    assert search.stop_reason == "exhausted"
    assert len({node.edit.program.source for node in search.nodes}) == len(search.nodes)


def test_a_finalist_that_fails_the_full_check_does_not_win():
    landscape = Landscape(3)
    landscape.wrong = {landscape.good[3]}
    search, _ = explore(landscape, candidates=60)
    assert any(node.reason == "wrong" for node in search.nodes)
    assert landscape.good[3] not in search.winner.edit.program.source.split()


def test_no_winner_when_nothing_is_faster():
    landscape = Landscape(0)
    landscape.factors = dict.fromkeys(landscape.names, 0.999)
    search, entries = explore(landscape, candidates=20)
    assert requests(entries, "confirm")
    assert search.winner is None


def test_a_broken_plan_is_repaired_a_few_times_and_then_dropped():
    landscape = Landscape(0)
    landscape.replies = [f"{landscape.broken} try{index}" for index in range(40)]
    search, _ = explore(landscape, candidates=24, model="m", rewrites=False)
    assert max(node.attempt for node in search.nodes) == REPAIRS


def test_a_tight_limit_leaves_room_for_a_repair():
    landscape = Landscape(0)
    landscape.replies = [landscape.broken, landscape.optimum]
    search, _ = explore(landscape, slots=8, candidates=2, model="m")
    assert (search.winner.attempt, search.winner.edit.program.source) == (1, landscape.optimum)


def test_a_profiler_that_is_denied_is_tried_and_mentioned_once():
    search, entries = explore(Landscape(0), candidates=40)
    assert len(requests(entries, "profile")) == 1
    assert search.notes == ["The CPU trace supplied the counters. Counters are denied."]


def test_a_candidate_that_is_being_measured_when_time_runs_out_can_still_win():
    landscape = Landscape(0)
    search, entries = explore(landscape, candidates=150)
    last = next(request for request in requests(entries, "measure") if request.node == search.winner.id)
    cut = fold.replay([*entries[: [event for _, event in entries].index(last) + 1], (9.0, Stopped("seconds"))])
    assert next_event(cut, Moment(9.0, ["cpu"])) is None
    fold.apply(cut, 9.0, landscape.answer(cut, last))
    assert next_event(cut, Moment(9.0, ["cpu"])).finalists[0] == search.winner.id
