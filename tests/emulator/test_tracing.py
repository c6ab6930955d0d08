"""A trace of a few blocks gives the counters of the whole launch."""

import numpy as np
import pytest

from optiml.emulator import Touched
from optiml.emulator.tracing.forward import Watch
from tests.emulator.arrays import findings, zeros


@pytest.fixture
def program(load):
    return load("counted.cu")


def only_kernel(execution):
    assert findings(execution) == []
    assert execution.profile.complete
    (kernel,) = execution.profile.kernels
    return kernel


def matmul(method, n):
    return method("matmul", a=zeros(n * n), b=zeros(n * n), c=zeros(n * n), n=n)


@pytest.mark.parametrize(("stride", "sectors", "ideal", "lines"), [(0, 1, 1, 1), (1, 4, 4, 1), (32, 32, 4, 32)])
def test_sectors_and_lines_follow_the_stride(program, stride, sectors, ideal, lines):
    n = 1 << 20
    kernel = only_kernel(program.trace("strided", x=zeros(32 * n), y=zeros(n), n=n, stride=stride))
    per_warp = {name: count / (n / 32) for name, count in kernel.counters.items()}
    assert per_warp["global_load_requests"] == per_warp["global_store_requests"] == 1
    assert per_warp["global_load_sectors"] == sectors
    assert per_warp["global_ideal_sectors"] == ideal + 4
    assert per_warp["global_lines"] == lines + 1
    assert per_warp["global_load_wavefronts"] == lines  # a stride of 32 floats also puts every lane in one bank
    assert per_warp["global_store_lines"] == 1
    assert (kernel.counters["written_bytes"], kernel.counters["straight_loads"]) == (4 * n, 1)
    blamed = [hot.line for hot in kernel.hot_lines if hot.cost == "excess_sectors"]
    assert blamed == [program.line_of("strided")] * (stride == 32)


def test_a_large_product_is_counted_exactly(program):
    n = 4096
    execution = matmul(program.trace, n)
    counters, warp_trips = only_kernel(execution).counters, n * n // 32 * n // 16
    assert counters["fp32_flops"] == 2 * n**3
    assert counters["barriers"] == counters["global_load_requests"] == 2 * warp_trips
    assert counters["shared_requests"] == (2 + 16 + 4) * warp_trips  # ptxas reads the rows of `left` as vectors
    assert counters["bank_conflicts"] == 0
    assert counters["dependent_loads"] in (n // 16, 2 * n // 16)
    assert counters["block_footprint_bytes"] == 4 * (2 * 16 * n + 256)
    assert counters["dram_bytes"] == 3 * 4 * n * n
    assert (counters["read_bytes"], counters["first_read_bytes"]) == (2 * 4 * n * n, 2 * 4 * n**3 // 16)
    assert counters["hot_trips"] == warp_trips
    assert (counters["shared_bytes"], counters["occupancy"]) == (2048, 1)
    assert counters["active_lanes"] == pytest.approx(32 * counters["instructions"])
    assert counters["waves"] == (n // 16) ** 2 / (8 * 132)
    assert execution.touched["b"] == Touched(4 * n * n, 0)


def test_a_trace_predicts_the_work_and_the_coverage_of_a_full_run(program):
    traced, full = matmul(program.trace, 192), matmul(program.run, 192)
    assert (traced.instructions, traced.steps, traced.covered) == (full.instructions, full.steps, full.covered)


def test_uneven_nested_and_doubling_loops_are_counted_closely(program):
    arguments = {"x": zeros(200), "y": zeros(64), "n": 100}
    traced, full = program.trace("triangle", **arguments), program.run("triangle", **arguments)
    assert traced.instructions == pytest.approx(full.instructions, rel=0.02)


def test_the_trips_that_a_trace_runs_do_not_grow_with_the_problem(program, monkeypatch):
    trips, end_trip = [], Watch.end_trip
    monkeypatch.setattr(Watch, "end_trip", lambda *arguments: trips.append(end_trip(*arguments)))
    matmul(program.trace, 1024)
    small = len(trips)
    matmul(program.trace, 10240)
    assert 0 < len(trips) - small <= small < 10


@pytest.mark.parametrize(("stride", "conflicts"), [(0, 0), (1, 0), (2, 1), (32, 31), (33, 0)])
def test_bank_conflicts_follow_the_stride(program, stride, conflicts):
    kernel = only_kernel(program.trace("banks", y=zeros(32), stride=stride))
    assert (kernel.counters["bank_conflicts"], kernel.counters["shared_wavefronts"]) == (conflicts, 2 + conflicts)


@pytest.mark.parametrize(("spread", "contention"), [(0, 128_000), (1, 1)])
def test_contention_counts_the_atomics_on_the_hottest_address(program, spread, contention):
    counters = only_kernel(program.trace("atomics", y=zeros(128_000), blocks=1000, spread=spread)).counters
    assert (counters["atomic_requests"], counters["atomic_contention"]) == (4000, contention)


@pytest.mark.parametrize(("dependent", "round_trips"), [(1, 8000), (0, 1000)])
def test_independent_loads_share_a_round_trip(program, dependent, round_trips):
    execution = program.trace("chase", x=zeros(256_000, np.int32), y=zeros(1), n=8000, dependent=dependent)
    assert only_kernel(execution).counters["dependent_loads"] == pytest.approx(round_trips, abs=1)


@pytest.mark.parametrize("blocks", [8, 400_000])
def test_a_slow_first_block_holds_up_one_wave_only(program, blocks):
    arrays = {"x": zeros(32, np.int32), "y": zeros(blocks, np.int32)}
    counters = only_kernel(program.trace("slow_edge", **arrays, n=8000, blocks=blocks)).counters
    assert counters["dependent_loads"] * max(counters["waves"], 1) == pytest.approx(8000, rel=0.01)


@pytest.mark.parametrize(("period", "most_traces"), [(1, 1), (2, 2), (300, 10)])
def test_launches_in_a_host_loop_are_counted_and_not_all_traced(program, period, most_traces):
    profile = program.trace("repeated", x=zeros(1 << 15), y=zeros(1 << 14), launches=300, period=period).profile
    assert len(profile.kernels) <= most_traces
    assert profile.total("global_load_requests") == 300 * 512


def test_each_of_a_kernels_few_stages_is_traced(program):
    profile = program.trace("repeated", x=zeros(1 << 15), y=zeros(1 << 14), launches=4, period=4).profile
    assert [each.count for each in profile.kernels] == [1, 1, 1, 1]


def test_a_trace_that_runs_out_of_time_is_incomplete(program):
    x = zeros(2, np.int32)
    x[0] = 1  # a cycle
    execution = program.trace("follow", {"seconds": 0.3}, x=x, y=zeros(1))
    assert findings(execution) == []
    assert not execution.profile.complete
    assert execution.profile.total("global_load_requests") > 0


def test_indices_that_an_earlier_sample_left_unwritten_prove_nothing(program):
    arguments = {"x": zeros(3200), "y": zeros(3200), "blocks": 100}
    assert findings(program.run("gather", **arguments)) == []
    sampled = program.run("gather", {"sampled": True}, **arguments)
    assert sampled.fault is None
    assert "left unfinished" in sampled.unsupported
    assert not program.trace("gather", **arguments).profile.complete


@pytest.mark.parametrize("bits", [31, 32, 63])
def test_a_counter_that_wraps_before_its_bound_is_suspect(program, bits):
    for millions in (2000, 4000, 8000):
        execution = program.trace("stride", y=zeros(32), millions=millions, bits=bits)
        assert execution.suspect == execution.cut_short == (millions * 10**6 >= 2**bits), millions
