from dataclasses import replace

from optiml.core import events
from optiml.core.records import Diagnosis, Move
from optiml.search import fold
from optiml.search.mcts import DEPTH
from optiml.search.requests import Moment
from optiml.search.schedule import next_event
from tests.search.landscape import Landscape, explore, requests, shape

KERNELS = [f"k{index}" for index in range(DEPTH + 2)]


class ManyKernels(Landscape):
    """Each kernel takes an equal share of the time. One edit makes it 16 times as fast, and another slows it."""

    def __init__(self):
        super().__init__(0)

    def kernel_ms(self, program):
        used = program.source.split()
        factors = {k: (1.3 if f"slow{k}" in used else 1) / (16 if f"fast{k}" in used else 1) for k in KERNELS}
        return {k: 100 / len(KERNELS) * factor for k, factor in factors.items()}

    def milliseconds(self, program):
        return sum(self.kernel_ms(program).values())

    def answer(self, search, request):
        program, answer = search.nodes[request.node].edit.program, super().answer(search, request)
        if request.kind == "survey":
            moves = (Move(f"{edit}{k}", k, prior=p) for k in KERNELS for edit, p in (("fast", 0.8), ("slow", 0.4)))
            return events.Surveyed(request.id, tuple(m for m in moves if m.rewrite not in program.source.split()))
        if request.kind == "trace":
            shares = {k: ms / self.milliseconds(program) for k, ms in self.kernel_ms(program).items()}
            return replace(answer, diagnosis=Diagnosis("trace", (), shares))
        return answer


def test_wins_on_different_kernels_are_joined_by_one_build():
    search, entries = explore(ManyKernels(), slots=24, candidates=100)
    assert search.winner.edit.program.source.split() == [f"fast{k}" for k in KERNELS]
    assert search.winner.depth <= 3
    assert not any(step.rewrite.startswith("slow") for each in requests(entries, "propose") for step in each.steps)
    assert shape(fold.replay(entries)) == shape(search)


def test_the_depth_limit_does_not_cap_the_number_of_kernels_that_gain():
    search, _ = explore(ManyKernels(), candidates=len(KERNELS))
    assert search.winner.edit.program.source.split() == [f"fast{k}" for k in KERNELS]


def test_a_rewrite_that_gains_under_two_percent_is_not_among_the_first_finalists_steps():
    landscape = Landscape(0)
    landscape.factors[landscape.good[3]] = 0.99
    search, entries = explore(landscape, candidates=150)
    first = search.nodes[requests(entries, "confirm")[0].finalists[0]]
    assert first.edit.program.source.split() == sorted(landscape.good[:3])


def test_the_wins_of_the_last_builds_are_joined_although_the_time_is_over():
    landscape = ManyKernels()
    search, now = fold.replay([(0.0, landscape.started()), (0.0, events.Limits(seconds=10))]), 0.0
    while not search.is_finished:
        now = 10.1 if search.asked["build"] > 2 * len(KERNELS) else now  # the original's moves are all being built
        event = next_event(search, Moment(now, ["cpu", "gpu"], 99))
        fold.apply(search, now, event or landscape.answer(search, next(iter(search.pending.values()))))
    assert search.winner.edit.program.source.split() == [f"fast{k}" for k in KERNELS]


def test_the_first_candidate_makes_the_likeliest_move_for_every_kernel():
    search, _ = explore(ManyKernels(), candidates=1)
    assert search.winner.edit.program.source.split() == [f"fast{k}" for k in KERNELS]
