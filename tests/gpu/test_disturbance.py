import pytest

from optiml.gpu import disturbance
from optiml.gpu.disturbance import Disturbance
from optiml.gpu.turns import turn
from optiml.records import Speedup
from tests.support import shared_machine

GAIN = Speedup("n=1", 1.5, 1.0, 1.5, 1.48, 1.52)


def test_a_quiet_gpu_changes_nothing():
    assert (Disturbance(0.01).widened(GAIN), Disturbance(0.01).note) == (GAIN, "")


def test_a_gain_that_a_neighbours_load_could_explain_is_no_longer_sure():
    seen = disturbance.worst([Disturbance(0.5), Disturbance(0.0, frozenset(["heat"]))])
    assert (seen.widened(GAIN).low, seen.widened(GAIN).speedup) == (0.74, 1.5)
    assert "other processes had 50% of the GPU and the clock was throttled by heat" in seen.note
    assert Disturbance(0.0, frozenset(["heat"])).widened(GAIN).low == pytest.approx(1.48 / 1.1)


@pytest.mark.gpu
def test_a_neighbours_load_is_noticed():
    machine = shared_machine("cuda")
    place, ours, neighbour = machine.workers.place, machine.workers.device, machine.spare
    with turn(place, alone=True):
        neighbour.run(disturbance.sense, place)
        assert ours.run(disturbance.sense, place).factor == 1
        load = machine.threads.submit(neighbour.run, lambda: [disturbance.sense(place) for _ in range(25)])
        seen = disturbance.worst(ours.run(disturbance.sense, place) for _ in range(8))
        load.result()
    assert 0.25 < seen.share_of_others < 0.75
