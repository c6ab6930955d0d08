from benchmarks.faults import kills


def test_a_run_that_is_killed_goes_on_with_nothing_lost(tmp_path):
    counts = kills(2, tmp_path, "cpu")
    done = {
        name: counts.pop(name) for name in ("kills", "replies stored", "calls cut off, and charged", "measurements")
    }
    assert done["replies stored"] > 1
    assert counts == dict.fromkeys(counts, 0)
