"""How an application's limits are shared out among its targets."""

import math
from types import SimpleNamespace

import pytest

from optiml.core.events import Limits
from optiml.runner.application import shares


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(shares, "cores", lambda: 16)


def captured(*times, memory_share=0.0):
    targets = [
        SimpleNamespace(name=f"k{at}", ms=ms, memory_share=memory_share, sibling_of="") for at, ms in enumerate(times)
    ]
    kernels = {each.name: each for each in targets}
    return SimpleNamespace(targets=targets, kernels=kernels, seconds=10.0, confirming_seconds=15.0, is_measured=True)


def test_the_users_seconds_cover_the_capture_and_the_confirmation():
    heavy, light = shares.first_legs(Limits(seconds=100), Limits(seconds=100), "auto", captured(97, 3)).values()
    assert light.limits.seconds < heavy.limits.seconds < light.deadline == 100 - 10 - 15
    assert (heavy.deadline, heavy.grace, light.grace) == (light.deadline, 10, 0)
    assert heavy.limits.gpu_share > 5 * light.limits.gpu_share


def test_by_default_only_a_heavy_target_is_waited_for():
    heavy, light = shares.first_legs(Limits(seconds=60), Limits(), "auto", captured(97, 3)).values()
    assert (heavy.limits.seconds, heavy.grace, light.grace) == (60, math.inf, 0) and 10 + light.deadline + 15 < 120


def test_searches_that_would_not_fit_in_the_gpu_together_take_turns():
    assert shares.lanes_for(captured(1, 1, 1, 1, memory_share=0.4).targets, "auto") == 2


def test_a_light_target_gets_its_turn_after_a_heavy_one_if_there_is_time():
    targets = captured(97, 3, memory_share=0.9).targets
    assert list(shares.shared_out(Limits(seconds=60), targets, "auto")) == ["k0"]
    heavy, light = (each.seconds for each in shares.shared_out(Limits(seconds=120), targets, "auto").values())
    assert heavy + light == pytest.approx(120) and heavy > 2 * light > 60
