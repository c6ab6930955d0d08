import statistics
from dataclasses import replace

import pytest

from optiml.core.records import Edit, Speedup
from optiml.runner.confirm import CONFIRMING, confirm
from optiml.search.tree import Node
from optiml.toolchain.cards import card_named
from optiml.workers import disturbance
from optiml.workers.disturbance import Disturbance
from optiml.workers.gpu_lock import gpu_lock
from tests.support import examiner_for, shared_machine
from tests.test_asking import SOURCE

GAIN = Speedup("n=1", 1.5, 1.0, 1.5, 1.48, 1.52)


def test_a_quiet_gpu_changes_nothing():
    assert (Disturbance(0.01).widened(GAIN), Disturbance(0.01).note) == (GAIN, "")


def test_a_gain_that_a_neighbours_load_could_explain_is_no_longer_sure():
    seen = disturbance.worst([Disturbance(0.5), Disturbance(0.0, frozenset(["heat"]))])
    assert (seen.widened(GAIN).low, seen.widened(GAIN).speedup) == (0.74, 1.5)
    assert "other processes had 50% of the GPU and the clock was throttled by heat" in seen.note
    assert Disturbance(0.0, frozenset(["heat"])).widened(GAIN).low == pytest.approx(1.48 / 1.1)


def test_an_original_that_has_slowed_or_a_clock_that_has_fallen_widens_the_interval():
    card = card_named("H200")
    full, low = [card.clock_ghz] * 8, [card.clock_ghz / 5] * 3 + [card.clock_ghz] * 5

    def seen(now_ms, earlier_ms, clocks):
        return disturbance.shown_by([[now_ms] * 5], [earlier_ms], clocks, card)

    for quiet in (seen(1.05, 1, full), seen(1, 2, full), seen(0.004, 0.003, full), seen(1, 1, [card.clock_ghz * 0.7])):
        assert (quiet.factor, quiet.note) == (1, "")
    assert seen(3, 1, full).widened(GAIN).low == pytest.approx(1.48 / 3)
    assert "took 3 times as long" in seen(3, 1, full).note
    assert seen(1, 1, low).factor == pytest.approx(5)
    assert "fell to 20%" in disturbance.worst([Disturbance(), seen(1, 1, low)]).note


@pytest.mark.parametrize(("name", "base_ghz"), [("Tesla T4", 0.585), ("NVIDIA L4", 0.795)])
def test_a_low_base_clock_is_no_disturbance(name, base_ghz):
    card = replace(card_named(name), name=name)
    at_base, below = (disturbance.shown_by([[1]], [1], [ghz], card) for ghz in (base_ghz, base_ghz / 2))
    assert (at_base.factor, below.factor > 4) == (1, True)


@pytest.mark.gpu
def test_the_confirmation_reads_the_clock_and_notices_an_original_that_has_slowed():
    examiner = examiner_for(SOURCE, {"rows": 2048, "cols": 2048}, "cuda")
    exam = examiner.exam
    (times,) = examiner.time([exam.original], [CONFIRMING])
    assert statistics.median(times.clocks_ghz) == pytest.approx(examiner.workers.place.card.clock_ghz, rel=0.3)
    edit = Edit(exam.task.subject.program, "")
    root = Node(0, None, edit, milliseconds=(statistics.median(times.samples[0]) / 2,))
    (finalist,), note = confirm(examiner, None, root, [Node(1, root, edit)], {1: exam.original})
    assert "times as long as before" in note and finalist.speedups[0].low < 0.6


@pytest.mark.gpu
def test_a_neighbours_load_is_noticed():
    machine = shared_machine("cuda")
    place, ours, neighbour = machine.workers.place, machine.workers.device, machine.spare
    with gpu_lock(place, alone=True):
        neighbour.run(disturbance.sense, place)
        assert ours.run(disturbance.sense, place).factor == 1
        assert ours.run(disturbance.is_quiet, place)
        load = machine.threads.submit(neighbour.run, lambda: [disturbance.sense(place) for _ in range(40)])
        seen = disturbance.worst(ours.run(disturbance.sense, place) for _ in range(8))
        assert not all(ours.run(disturbance.is_quiet, place) for _ in range(3))
        load.result()
    assert 0.25 < seen.share_of_others < 0.75
