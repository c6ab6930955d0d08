import pytest

from optiml.core.records import Call, KernelProfile, Profile
from optiml.surrogate import forecast, speedup
from optiml.surrogate.bottleneck import kernel_ms
from optiml.surrogate.resources import Constants
from optiml.toolchain.cards import CARDS

H100 = CARDS["H100"]


def traced(blocks=4096, count=1, complete=True, **counters):
    kernel = KernelProfile("kernel", (blocks, 1, 1), (256, 1, 1), count, {"instructions": 1e5, **counters})
    return Profile("trace", (kernel,), complete)


# Counters of tests/profiling/kernels.cu, with the times that ncu measured on an H100. The constants were set with
# these in view, so this guards against regressions and says nothing of accuracy elsewhere.
@pytest.mark.parametrize(
    ("profile", "limiter", "measured_ms"),
    [
        (traced(dram_bytes=2.48e8), "dram", 0.0854),
        (traced(atomic_contention=2**20), "atomics", 1.842),
        (traced(shared_requests=1.18e6, shared_wavefronts=3.37e7, bank_conflicts=3.25e7), "bank_conflicts", 0.142),
        (traced(8192, instructions=1.62e8, fp32_instructions=1.34e8), "compute", 0.160),
        (traced(8192, instructions=1.62e8, fp64_instructions=1.34e8), "fp64", 0.268),
        (traced(tensor_flops=1.37e11), "compute", 0.225),
        (traced(16384, global_load_requests=5.37e8, global_lines=5.37e8), "l1", 2.465),
        (traced(8, waves=0.004, dependent_loads=1024, global_load_sectors=2**17, dram_bytes=2**22), "occupancy", 0.388),
    ],
)
def test_the_interval_holds_the_measured_time_and_the_limiter_is_named(profile, limiter, measured_ms):
    predicted = forecast(profile, H100)
    assert predicted.low_ms < measured_ms < predicted.high_ms
    assert predicted.limiter == limiter


def test_a_card_with_few_fp64_lanes_is_much_slower_at_fp64():
    profile = traced(fp64_instructions=1e8)
    assert forecast(profile, CARDS["RTX4090"]).milliseconds > 20 * forecast(profile, H100).milliseconds


def test_unknown_traffic_is_not_free():
    unknown = traced(global_load_sectors=1e8, block_footprint_bytes=2**18)
    assert forecast(unknown, H100).milliseconds >= 2**30 / H100.dram_gb_per_s / 1e6


def test_one_block_has_only_one_sm():
    one, many = (kernel_ms(traced(blocks, instructions=1e9).kernels, H100, Constants())[0] for blocks in (1, 132))
    assert one / many == pytest.approx(132, rel=0.01)


def test_kernel_times_are_for_one_launch_and_the_total_for_all():
    predicted = forecast(traced(count=10, dram_bytes=1e8), H100)
    assert predicted.milliseconds == pytest.approx(10 * predicted.kernel_ms[0])


@pytest.mark.parametrize("host", [("sync_device",) * 5, ("allocate",)])
def test_work_on_the_host_adds_time(host):
    predicted = forecast(traced(), H100, tuple(Call(kind, "", 0, 0, 0) for kind in host))
    assert predicted.milliseconds > 2 * forecast(traced(), H100).milliseconds
    assert predicted.limiter == "launch"


def test_an_incomplete_trace_cannot_show_a_modest_gain():
    candidate = forecast(traced(dram_bytes=1e9, complete=False), H100)
    assert speedup(forecast(traced(dram_bytes=4e9), H100), candidate)[1] < 1


def test_a_program_that_launches_nothing_still_takes_time():
    assert forecast(Profile("trace", ()), H100).low_ms > 0


def test_a_copy_by_the_runtime_takes_as_long_as_one_by_a_kernel():
    copy = forecast(Profile("trace", ()), H100, (Call("copy", "cudaMemcpyAsync", 0, 0, 10**9),))
    by_kernel = forecast(traced(dram_bytes=1e9), H100)
    assert by_kernel.low_ms < copy.milliseconds < by_kernel.high_ms
