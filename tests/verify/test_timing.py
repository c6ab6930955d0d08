from optiml.verify.timing import StoppingRule


def test_long_calls_need_fewer_repeats():
    rule = StoppingRule(fewest=5, most=41, milliseconds=100)
    needed = [next(count for count in range(1, 50) if rule.is_met([ms] * count)) for ms in (0.1, 50, 200, 5000)]
    assert needed == [41, 5, 3, 2]
