import pytest

from optiml.core.records import HotLine
from optiml.profiling import ProfileFailed, read_report, sass

BLOCK = (256, 1, 1)
SCALE, SHIFT = ("_Z5scalePf", (64, 1, 1), BLOCK), ("_Z5shiftPf", (64, 1, 1), BLOCK)
LAST = ("_Z5scalePf", (8, 1, 1), BLOCK)
ELEMENTS = 4096 * 4096


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("uncoalesced", {"global_load_requests": ELEMENTS / 32, "global_store_sectors": ELEMENTS}),
        ("uncoalesced", {"global_lines": 2 * ELEMENTS, "global_ideal_sectors": 2 * ELEMENTS / 8}),
        ("atomics", {"atomic_requests": 2**15, "atomic_lanes": 2**20, "global_store_requests": 0}),
        ("bank_conflicts", {"shared_requests": 9 * 2**17, "bank_conflicts": 8 * 31 * 2**17, "barriers": 2**17}),
        ("bank_conflicts", {"shared_bytes": 4096, "occupancy": 1}),
        ("compute", {"fp32_flops": 2 * 2048 * 2**21, "fp64_flops": 0}),
        ("fp64", {"fp64_instructions": 2048 * 2**16, "fp64_flops": 2 * 2048 * 2**21}),
        ("tensor", {"tensor_flops": 2 * 16**3 * 512 * 2**15}),
    ],
)
def test_counters_match_what_the_source_does(recorded, report, expected):
    (kernel,) = read_report(recorded(report)).kernels
    assert {name: kernel.counters[name] for name in expected} == expected


def test_times_are_milliseconds_and_shares_are_fractions(recorded):
    counters = read_report(recorded("dram")).kernels[0].counters
    assert counters["duration_ms"] == pytest.approx(0.0854, rel=0.01)
    assert counters["dram_bytes"] == pytest.approx(2 * 2**27, rel=0.1)
    assert counters["memory_throughput"] == counters["dram_throughput"] == pytest.approx(0.867, rel=0.01)
    assert sum(share for name, share in counters.items() if name.startswith("stall_")) == pytest.approx(1)


def test_an_inlined_atomic_is_charged_to_the_users_line(recorded):
    assert HotLine("kernels.cu", 19, "atomics", 1.0) in read_report(recorded("atomics")).kernels[0].hot_lines
    (atomic,) = (each for each in read_report(recorded("atomics")).kernels[0].hot_lines if each.cost == "atomics")
    assert "RED" in atomic.sass[0] and "[" in atomic.sass[0]


def test_counters_that_were_not_collected_are_absent_rather_than_zero(recorded):
    profile = read_report(recorded("l1.hardware"))
    assert profile.total("instructions") is None
    assert profile.total("global_load_requests") is None
    assert [(line.line, line.cost) for line in profile.kernels[0].hot_lines] == [(68, "stalls")]


def test_each_configuration_of_a_host_loop_stands_for_its_launches(recorded):
    profile = read_report(recorded("loop.warm"), [SCALE, SHIFT] * 50 + [LAST])
    counts = [(kernel.name, kernel.grid[0], kernel.count) for kernel in profile.kernels]
    assert counts == [("scale", 64, 50), ("shift", 64, 50), ("scale", 8, 1)]
    assert profile.complete


def test_launches_that_were_not_profiled_go_to_the_nearest_size_and_are_disclosed(recorded):
    profile = read_report(recorded("loop.warm"), [SCALE, SHIFT, LAST, ("_Z5scalePf", (128, 1, 1), BLOCK)])
    assert [kernel.count for kernel in profile.kernels] == [3, 1, 1]
    assert not profile.complete


@pytest.mark.parametrize("size", [0, 3, 1000, 50_000])
def test_an_empty_or_truncated_report_fails(recorded, size):
    report = recorded("dram")
    report.write_bytes(report.read_bytes()[:size])
    with pytest.raises(ProfileFailed):
        read_report(report)


def test_a_missing_report_fails(recorded):
    with pytest.raises(ProfileFailed):
        read_report(recorded("dram").with_name("absent.ncu-rep"))


@pytest.mark.parametrize(
    ("mnemonic", "flops"),
    [("HMMA.1688.F32.TF32", 2048), ("DMMA.8x8x4", 512), ("HGMMA.64x128x16.F32", 65536), ("UTCHMMA", None)],
)
def test_tensor_flops_follow_the_instructions_shape(mnemonic, flops):
    assert sass.count([sass.Instruction(mnemonic, None, executed=1)]).get("tensor_flops") == flops
