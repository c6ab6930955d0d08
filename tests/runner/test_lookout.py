import functools

from optiml.runner import lookout
from optiml.runner.lookout import Lookout


def test_a_timing_teaches_only_between_two_quiet_looks(monkeypatch):
    monkeypatch.setattr(lookout, "_LOOK_SECONDS", float("inf"))
    looks, taught, seen = iter([True, True, False, True, True]), [], []
    watching = Lookout(lambda: next(looks))
    for stretch in range(5):
        watching.timed(functools.partial(taught.append, stretch))
        assert stretch == 0 or stretch not in taught
        watching.look()
        seen.append(watching.has_seen_disturbance)
    assert (taught, seen) == ([0, 1, 4], [False, False, True, True, True])
