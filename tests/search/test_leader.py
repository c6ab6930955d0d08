from optiml.core.events import Request
from optiml.search import fold
from tests.search.landscape import Landscape, explore


def test_the_best_programs_own_moves_are_tried_before_any_others():
    _, entries = explore(Landscape(0, edits=30), candidates=70)
    search, chances = fold.replay(entries[:2]), 0
    for at, event in entries[2:]:
        if isinstance(event, Request) and event.kind == "propose" and search.best.untried:
            assert event.node == search.best.id
            chances += 1
        fold.apply(search, at, event)
    assert chances > 40
