from optiml.core.events import Examined, Limits, Request, Stopped
from optiml.core.records import Verdict
from optiml.search import budget, fold
from optiml.search.requests import Moment
from optiml.search.schedule import next_event
from tests.search.landscape import Landscape, explore

LIMITS = Limits(seconds=10, reserve_seconds=4)
PREPARED = 6.0


def until(is_reached, slots=4):
    """A search that began after a long preparation, cut where a condition first holds."""
    landscape = Landscape(0)
    _, entries = explore(landscape, slots, candidates=40)
    search = fold.replay([entries[0], (PREPARED, LIMITS)])
    for _, event in entries[2:]:
        fold.apply(search, PREPARED, event)
        if is_reached(search):
            return landscape, search
    raise AssertionError("the condition never held")


def kinds(search):
    return {request.kind for request in search.pending.values()}


def test_no_time_is_kept_back_while_there_is_nothing_to_confirm():
    _, search = until(lambda search: search.root.status == "valid" and search.root.untried)
    assert isinstance(next_event(search, Moment(9.9, ["cpu", "gpu"], 99)), Request)
    assert next_event(search, Moment(11.1, ["cpu", "gpu"], 99)) == Stopped("seconds")


def test_at_most_half_of_what_preparation_left_is_kept_back():
    _, search = until(lambda search: search.best is not search.root)
    assert isinstance(next_event(search, Moment(7.9, ["cpu", "gpu"], 99)), Request)
    assert next_event(search, Moment(9.1, ["cpu", "gpu"], 99)) == Stopped("seconds")


def test_candidates_that_are_being_built_when_the_time_is_over_are_still_timed():
    landscape, search = until(lambda search: search.best is not search.root and "build" in kinds(search))
    building = [search.nodes[each.node] for each in search.pending.values() if each.kind == "build"]
    proposals = search.asked["propose"]
    while not search.stop_reason:
        event = next_event(search, Moment(8.1, ["cpu", "gpu"], 99))
        fold.apply(search, 8.1, event or landscape.answer(search, next(iter(search.pending.values()))))
    assert all(node.status != "pending" for node in building)
    assert search.asked["propose"] == proposals


def test_the_time_that_is_kept_back_follows_how_long_a_full_check_took():
    def stops_at(checking_seconds):
        _, search = until(lambda search: search.best is not search.root)
        fold.apply(search, PREPARED, Limits(seconds=100, reserve_seconds=25))
        fold.apply(search, 20.0, Request(9999, "examine", search.best.id))
        fold.apply(search, 20.0 + checking_seconds, Examined(9999, Verdict("passed")))
        return budget.seconds_left(search, 0.0)

    assert 90 < stops_at(2) < 98
    assert 53 < stops_at(30) < 70
