from optiml.core import events
from optiml.core.records import Edit, Move
from optiml.search import fold
from optiml.search.mcts import select_rewrite
from tests.search.landscape import Landscape, explore, requests, shape

WIDTHS = (8, 16, 32, 64, 128)


class Knobs(Landscape):
    """Tiles are best at 16 alone, and at 64 with vectors. Unrolling gains only until there are vectors."""

    def __init__(self):
        super().__init__(0)

    def milliseconds(self, program):
        used = program.source.split()
        width = next((int(each[5:]) for each in used if each.startswith("tiles")), None)
        if width is None:
            return 100.0
        if "vectors" in used:
            return 10.0 + abs(WIDTHS.index(width) - WIDTHS.index(64))
        return (30.0 + 5 * abs(WIDTHS.index(width) - WIDTHS.index(16))) * (0.8 if "unroll" in used else 1)

    def answer(self, search, request):
        program = search.nodes[request.node].edit.program
        if request.kind == "survey":
            tiles = [Move("tiles", "k", {"width": width}, prior=0.9 if width == 16 else 0.1) for width in WIDTHS]
            later = [Move("unroll", "k", prior=0.8), Move("vectors", "k", prior=0.3)]
            moves = [each for each in later if each.rewrite not in program.source] if program.source else tiles
            return events.Surveyed(request.id, tuple(moves))
        if request.kind == "propose":
            words = [f"{step.rewrite}{step.settings.get('width', '')}" for step in request.steps or [request.move]]
            return events.Proposed(request.id, Edit(program.with_source(" ".join([program.source, *words])), ""))
        return super().answer(search, request)


def only_the_leader(search):
    choice = select_rewrite(search)
    return choice if choice and choice[0] is search.leader else None


def test_an_early_steps_knob_is_tuned_under_the_later_steps_and_a_needless_step_is_dropped():
    search, entries = explore(Knobs(), policy=only_the_leader, candidates=40)
    assert search.winner.edit.program.source.split() == ["tiles64", "vectors"]
    assert [step.label for step in search.winner.recipes["k"].steps] == ["tiles(k, width=64)", "vectors(k)"]
    assert shape(fold.replay(entries)) == shape(search)


def test_only_the_programs_that_are_built_on_are_surveyed():
    search, entries = explore(Landscape(0, edits=30), candidates=70)
    surveyed = {request.node for request in requests(entries, "survey")}
    assert surveyed == {request.node for request in requests(entries, "propose")}
    assert len(surveyed) < len(search.nodes) / 4
