import pytest

from optiml.core.records import Call, KernelProfile, Profile
from optiml.profiling import diagnose, read_report
from optiml.surrogate import forecast
from optiml.toolchain.cards import CARDS

H100 = CARDS["H100"]


def traced(name="kernel", blocks=4096, count=1, **counters):
    return KernelProfile(name, (blocks, 1, 1), (256, 1, 1), count, {"instructions": 1e5, **counters})


@pytest.mark.parametrize(
    ("report", "kind", "line", "words"),
    [
        ("uncoalesced", "uncoalesced", 9, "32.0 sectors per load request"),
        ("dram", "dram", 14, "2,908 GB/s"),
        ("atomics", "atomics", 19, "32,768 global requests"),
        ("bank_conflicts", "bank_conflicts", 28, "28.6 wavefronts per request"),
        ("occupancy", "occupancy", 35, "8 blocks of 128 threads on 132 SMs"),
        ("compute", "compute", 42, "83% fp32"),
        ("fp64", "fp64", 49, "math_pipe_throttle"),
        ("tensor", "compute", 61, "56% tensor"),
        ("l1", "l1", 68, "536,870,912 global loads"),
        ("l1.hardware", "l1", 68, "83% busy"),
    ],
)
def test_the_planted_bottleneck_leads_with_its_counters_and_line(recorded, report, kind, line, words):
    top = diagnose(read_report(recorded(report)), H100, buffer_bytes=0).bottlenecks[0]
    assert (top.kind, top.lines[0].line) == (kind, line)
    assert top.weight > 0.6
    assert words in top.text


def test_tiny_kernels_are_bound_by_their_launches(recorded):
    diagnosis = diagnose(read_report(recorded("loop.warm")), H100, buffer_bytes=0)
    assert [(each.kind, each.kernel) for each in diagnosis.bottlenecks] == [("launch", "scale"), ("launch", "shift")]
    assert sum(diagnosis.kernel_shares.values()) == pytest.approx(1)


def test_the_floor_is_the_larger_of_the_memory_and_the_arithmetic_time(recorded):
    profile = read_report(recorded("compute"))
    assert diagnose(profile, H100, buffer_bytes=1000).floor_ms == pytest.approx(2**33 / 66.9e9, rel=0.01)
    assert diagnose(profile, H100, buffer_bytes=3352 * 10**6).floor_ms == pytest.approx(1)


@pytest.mark.parametrize(
    ("counters", "kind", "words"),
    [
        ({"atomic_contention": 1e6}, "atomics", "1,000,000 operations on the hottest address"),
        ({"dependent_loads": 5000, "waves": 4, "occupancy": 1}, "latency", "5,000 loads in series"),
        ({"dependent_loads": 5000, "waves": 4, "occupancy": 0.125}, "occupancy", "12% theoretical"),
        (
            {"shared_requests": 1e6, "shared_atomic_requests": 1e6, "shared_wavefronts": 3e7, "bank_conflicts": 2.9e7},
            "atomics",
            "1,000,000 shared requests",
        ),
    ],
)
def test_a_trace_is_diagnosed_from_its_own_counters(counters, kind, words):
    diagnosis = diagnose(Profile("trace", (traced(**counters),)), H100, buffer_bytes=0)
    assert (diagnosis.origin, diagnosis.bottlenecks[0].kind) == ("trace", kind)
    assert words in diagnosis.bottlenecks[0].text


def test_kernels_weigh_by_their_time_and_their_launches():
    profile = Profile("trace", (traced("once", dram_bytes=1e9), traced("thrice", count=3, dram_bytes=1e9)))
    diagnosis = diagnose(profile, H100, buffer_bytes=0, forecast=forecast(profile, H100))
    assert diagnosis.kernel_shares == pytest.approx({"once": 0.25, "thrice": 0.75})
    assert [each.kernel for each in diagnosis.bottlenecks] == ["thrice", "once"]


def test_time_on_the_host_is_a_bottleneck_of_the_whole_program():
    profile = Profile("trace", (traced(),))
    top = diagnose(
        profile, H100, buffer_bytes=0, forecast=forecast(profile, H100, (Call("allocate", "cudaMalloc", 0, 0, 0),) * 2)
    ).bottlenecks[0]
    assert (top.kind, top.kernel) == ("launch", "")


def test_a_profile_of_nothing_has_no_bottleneck_and_no_floor():
    diagnosis = diagnose(Profile("trace", ()), H100, buffer_bytes=0)
    assert (diagnosis.bottlenecks, diagnosis.floor_ms) == ((), None)
