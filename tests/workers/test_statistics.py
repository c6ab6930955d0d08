import numpy as np

from optiml.verify.timing import StoppingRule
from optiml.workers.statistics import measured_speedup


def times(random, median, count=21):
    """With the long upper tail that real timings have."""
    return list(median * (1 + 0.01 * random.standard_normal(count) + 0.5 * (random.random(count) < 0.1)))


def test_the_same_program_twice_is_no_gain_and_a_tenth_is():
    random = np.random.default_rng(0)
    assert all(measured_speedup("", times(random, 0.2), times(random, 0.2)).low < 1 for _ in range(100))
    gain = measured_speedup("", times(random, 0.2), times(random, 0.18))
    assert 1 < gain.low < 0.2 / 0.18 < gain.high


def test_timing_stops_after_enough_calls_enough_time_or_a_hopeless_start():
    rule = StoppingRule(fewest=3, most=5, milliseconds=10, hopeless_ms=50)
    assert [rule.is_met(each) for each in ([], [1] * 4, [20] * 2)] == [False] * 3
    assert [rule.is_met(each) for each in ([1] * 5, [4] * 3, [60])] == [True] * 3
