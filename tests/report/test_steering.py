import sys

import pytest

import optiml
from optiml.core.events import Limits
from optiml.report.steering import dead_ends
from tests.report.runs import InHeader, Programs, leg


@pytest.fixture
def result(tmp_path):
    return leg(tmp_path, Programs(1), Limits(candidates=14))


def below(result, id):
    return {node.id for node in result._search.nodes[id].subtree()}


def test_limits_come_on_top_and_the_result_is_brought_up_to_date(result):
    explorer = result.explore()
    before = explorer.packed
    assert result.resume().cost["candidates"] == 14
    assert result.resume(candidates=5) is result
    assert result.cost["candidates"] == optiml.load(result.run_dir).cost["candidates"] == 19
    assert explorer.packed != before


def test_a_focus_keeps_new_candidates_below_it(result):
    slowest = result.trials.speedup.idxmin()
    assert below(result.resume(focus=slowest, candidates=4), slowest) >= {15, 16, 17, 18}


def test_a_pruned_winner_is_replaced_without_further_search(result):
    winner = result.resume(candidates=40).trials.winner.idxmax()
    result.resume(prune=[winner])
    assert result.cost["candidates"] == 54
    assert result._search.winner.id not in below(result, winner)


def test_an_added_program_is_checked_and_can_win(result, tmp_path):
    (tmp_path / "mine.cu").write_text(Programs(1).optimum)
    result.resume(add=tmp_path / "mine.cu", parent=0)
    assert (result.edits, result.source, result.cost["candidates"]) == (["Your edit"], Programs(1).optimum, 15)


def test_an_edit_may_be_of_a_header(tmp_path):
    result = leg(tmp_path, InHeader(1), Limits(candidates=1)).resume(add={"k.cuh": "int tile = 4;\n"}, parent=0)
    assert result._search.nodes[2].edit.program.files == {"k.cu": "", "k.cuh": "int tile = 4;\n"}


def test_a_dead_end_is_where_going_on_would_add_nothing(tmp_path):
    result = leg(tmp_path, Programs(1, edits=5), Limits(candidates=12))
    assert 0 not in dead_ends(result._search)
    result.resume(focus=1, candidates=100)
    assert {0, 1} & dead_ends(result._search).keys() == {1}
    assert result.resume(focus=0, candidates=100).stop_reason == "exhausted"
    assert len(dead_ends(result._search)) == len(result.trials)
    assert 0 not in dead_ends(result.resume(model="m", candidates=1)._search)
    assert "dollars" in dead_ends(result.resume(dollars=0, candidates=500)._search)[0]


def test_a_hint_reaches_the_search(result):
    assert result.resume(hint=" tiles ", model="m", candidates=2)._search.model.hints == ["tiles"]


def test_bad_steering_is_refused_before_anything_runs(result):
    passed, failed = 1, len(result.trials)
    result.resume(add=f"{Programs(1).broken}\n// mine\n")
    journal = (result.run_dir / "journal.jsonl").read_bytes()
    for wishes, words in [
        (dict(focus=99), "0 to 15"),
        (dict(focus=-1), "0 to 15"),
        (dict(focus=failed), "status is failed"),
        (dict(focus=passed, prune=passed), "pruned"),
        (dict(prune=0), "original"),
        (dict(prune="3"), "names no candidate"),
        (dict(hint="tiles"), "model="),
        (dict(hint=" ", model="m"), "some words"),
        (dict(add="missing.cu"), "readable file"),
        (dict(add=""), "empty"),
        (dict(add={"k.cuh": "int a;"}), "Unknown file"),
        (dict(add=result.source), "already"),
        (dict(parent=1), "focus="),
        (dict(candidates=-3), "no limit"),
    ]:
        with pytest.raises(optiml.InputError, match=words):
            result.resume(**wishes)
    assert (result.run_dir / "journal.jsonl").read_bytes() == journal


def test_without_anywidget_explore_says_what_to_do(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "anywidget", None)
    with pytest.raises(optiml.UnsupportedError, match="pip install anywidget"):
        result.explore()
