"""Correct programs give correct answers, and the runtime behaves as CUDA's does."""

import math

import numpy as np
import pytest

from optiml.core.errors import UnsupportedError
from optiml.emulator import Touched
from tests.emulator.arrays import device, findings, zeros


@pytest.fixture
def program(load):
    return load("programs.cu")


def test_each_thread_makes_its_own_number_of_trips(program):
    def collatz(x):
        return 0 if x == 1 else 1 + collatz(3 * x + 1 if x % 2 else x // 2)

    steps = zeros(250, np.int32)
    assert findings(program.run("collatz", steps=steps, n=250)) == []
    assert steps.tolist() == [collatz(x) for x in range(1, 251)]


def test_lanes_reconverge_for_a_shuffle_after_a_divergent_loop(program):
    sums = device(np.arange(-64, 8), np.int32)
    assert findings(program.run("reconverge", sums=sums)) == []
    values = np.array([sum(i for i in range(lane % 7) if i != lane % 3) for lane in range(64)])
    assert sums[:64].tolist() == values.reshape(2, 32).sum(axis=1).repeat(32).tolist()


def test_calls_may_recurse_go_through_pointers_pass_structs_and_hold_barriers(program):
    out = zeros(12, np.float64)
    assert findings(program.run("calls", out=out)) == []
    fibonacci = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]
    results = [fibonacci[i ^ 1] ** 1.5 if i % 2 else fibonacci[i ^ 1] / 2 for i in range(12)]
    digits = [(10, 20)[i % 2] + (i % 2 == i % 3) for i in range(12)]
    np.testing.assert_allclose(out, 2 * np.array(results) + 0.25 + digits, rtol=1e-15)


def test_the_maths_library_is_accurate_in_both_precisions(program):
    x = device(np.random.default_rng(0).standard_normal(256).astype(np.float32), np.float64)
    y, z = zeros(256, np.float64), zeros(256)
    assert findings(program.run("library", x=x, y=y, z=z)) == []
    common = np.exp(x) + np.log(np.abs(x))
    np.testing.assert_allclose(y, common + np.sin(1e6 * x) + [math.erf(value) for value in x], rtol=0, atol=1e-14)
    np.testing.assert_allclose(z, common + np.sin(131072 * x) + np.tanh(x), rtol=0, atol=5e-6)


def test_approximate_instructions_err_within_their_bounds_by_operand_and_seed(program):
    x = device(np.tile(np.random.default_rng(0).uniform(0.01, 2 * np.pi, 8192), 2))
    results = {seed: zeros(9 * x.size).reshape(9, -1) for seed in (None, 0, 1)}
    for seed, y in results.items():
        program.run("approximate", {"error_seed": seed}, x=x, y=y, n=x.size)
    a = x.astype(float)
    true = np.array([1 / a, a**0.5, a**-0.5, 2**a, np.log2(a), np.sin(a), np.cos(a), np.tanh(a), 3 / a])
    ulps = np.spacing(true.astype(np.float32))
    bounds = [1.5 * ulps[0], 2**-23 * true[1], 2**-22.9 * true[2], 2 * ulps[3], 2**-22 * np.maximum(abs(true[4]), 1)]
    bounds += [2**-20.5 + 0 * a, 2**-20.5 + 0 * a, 2**-11 * true[7], 2 * ulps[8]]
    assert (abs(results[0] - true) <= bounds).all()
    assert (results[0] != results[None]).mean(axis=1).min() > 0.2
    assert (results[0] != results[1]).mean(axis=1).min() > 0.2
    np.testing.assert_array_equal(*np.split(results[0], 2, axis=1))


@pytest.mark.parametrize(("divisor", "differs"), [(3, True), (41, True), (8, False)])
def test_a_fast_quotient_may_fall_short_of_a_whole_number(program, divisor, differs):
    exact, fast = zeros(256), zeros(256)
    program.run("quotients", x=device(np.arange(256) * divisor), exact=exact, fast=fast, divisor=divisor)
    assert exact.tolist() == list(range(256))
    assert (fast != exact).any() == differs


def test_device_variables_and_statics_last_for_one_load(load):
    first, second, out = load("programs.cu"), load("programs.cu"), zeros(6, np.int32)
    first.run("weigh", out=out)
    first.run("weigh", out=out)
    assert out.tolist() == [101, 707, 303, 404, 102, 2]
    second.run("weigh", out=out)
    assert out.tolist() == [100, 700, 300, 400, 101, 1]


def test_allocations_start_as_nan_and_copies_and_memsets_fill_them(program):
    x, y = device(np.array([5, 6])), zeros(6)
    execution = program.run("through_workspace", x=x, y=y, n=2)
    np.testing.assert_array_equal(y, [5, np.nan, 6, np.nan, 0, 0])
    assert execution.touched == {"x": Touched(8, 0), "y": Touched(0, 24)}


def test_the_card_answers_queries(program):
    out = zeros(4, np.int32)
    program.run("describe", out=out)
    assert out.tolist() == [132, 227 << 10, 8, 4]


@pytest.mark.parametrize(("allowed", "launches"), [(0, False), (100_000, True), (300_000, False)])
def test_much_shared_memory_needs_the_opt_in(program, allowed, launches):
    out = zeros(2, np.int32)
    execution = program.run("roomy", out=out, nbytes=100_000, allowed=allowed)
    assert out.tolist() == ([31, 0] if launches else [0, 1])
    assert (execution.fault and execution.fault.kind) == (None if launches else "invalid_launch")


def test_extents_are_found_inside_huge_regions(program):
    execution = program.run("copy", x=zeros(1 << 29), y=zeros(1 << 29), n=1000)
    assert findings(execution) == []
    assert execution.touched == {"x": Touched(4000, 0), "y": Touched(0, 4000)}


def test_a_sampled_run_executes_the_first_middle_and_last_block(program):
    x, y = device(np.ones(12800)), zeros(12800)
    execution = program.run("copy", {"sampled": True}, x=x, y=y, n=12800)
    assert execution.partial
    assert y.reshape(100, 128).all(axis=1).nonzero()[0].tolist() == [0, 50, 99]
    assert execution.settled
    np.testing.assert_array_equal(execution.written["y"], (y != 0).repeat(4).nonzero()[0])


def test_a_sampled_run_is_settled_unless_it_depends_on_blocks_left_out(program):
    n, sampled = 99 * 128, {"sampled": True}
    for shift, settled in ((0, True), (1, False)):
        execution = program.run("copy_and_reverse", sampled, x=zeros(n), y=zeros(n), z=zeros(n), n=n, shift=shift)
        assert execution.settled == settled
    assert not program.run("sum", sampled, x=zeros(4096), total=zeros(1), blocks=64).settled


def test_a_sampled_run_cuts_a_huge_memset_short(program):
    execution = program.run("clear", {"sampled": True}, y=zeros(1 << 29), n=1 << 29)
    assert execution.partial
    assert (execution.touched["y"].write_end, execution.written["y"].size) == (1 << 31, 1 << 20)


def test_coverage_shows_a_path_that_only_some_sizes_take(program):
    covered = [program.run("copy", x=zeros(128), y=zeros(128), n=n).covered for n in (76, 77, 78)]
    blocks = [{item for item in each if "predicate" not in item[0]} for each in covered]
    assert blocks[0] == blocks[2] < blocks[1]
    assert covered[0] == covered[2]
    assert covered[1] - covered[0] > blocks[1] - blocks[0]  # the test on n came out the other way, too


def test_shuffling_changes_the_order_of_atomics(program):
    x = device(np.random.default_rng(0).standard_normal(4096))

    def total(shuffle):
        result = zeros(1)
        program.run("sum", {"shuffle": shuffle}, x=x, total=result, blocks=64)
        return result[0]

    assert total(0) == np.add.accumulate(x)[-1]
    assert total(1) == total(1) != total(2)


@pytest.mark.parametrize("shuffle", [0, 1])
def test_blocks_may_wait_for_each_other(program, shuffle):
    out = zeros(40, np.int32)
    execution = program.run("look_back", {"shuffle": shuffle}, totals=zeros(40, np.int32), out=out, blocks=40)
    assert findings(execution) == []
    assert out.tolist() == list(range(40))


def test_waiting_for_a_block_outside_the_sample_is_unsupported(program):
    execution = program.run("look_back", {"sampled": True}, t=zeros(40, np.int32), out=zeros(40, np.int32), blocks=40)
    assert execution.fault is None
    assert "wait for a value in global memory" in execution.unsupported


def test_a_spin_lock_lets_every_thread_through(program):
    count = zeros(1, np.int32)
    assert findings(program.run("locked", lock=zeros(1, np.int32), count=count)) == []
    assert count[0] == 80


def test_a_cooperative_grid_synchronises(program):
    n = 20 * 1024
    out = zeros(n, np.int32)
    assert findings(program.run("mirror", values=zeros(n, np.int32), out=out, blocks=20)) == []
    np.testing.assert_array_equal(out, np.arange(n - 1, 0, -8).repeat(8))


def test_an_unknown_instruction_matters_only_if_it_is_reached(program):
    assert findings(program.run("unknown", out=zeros(1), reaches=0)) == []
    execution = program.run("unknown", out=zeros(1), reaches=1)
    assert execution.fault is None
    assert "vadd" in execution.unsupported
    assert f"programs.cu:{program.line_of('vadd')}" in execution.unsupported


def test_running_out_of_time_is_unsupported(program):
    execution = program.run("collatz", {"seconds": 0}, steps=zeros(250, np.int32), n=250)
    assert execution.fault is None
    assert "did not finish" in execution.unsupported


def test_a_library_call_is_refused_by_name(load):
    with pytest.raises(UnsupportedError, match="cublasCreate_v2"):
        load("blas.cu", source='extern "C" int cublasCreate_v2(void**);\nvoid entry() { cublasCreate_v2(0); }')


def test_an_error_of_the_emulator_itself_is_raised(program, monkeypatch):
    monkeypatch.setattr("optiml.emulator.machine.run_grid", lambda run, launch: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        program.run("copy", x=zeros(1), y=zeros(1), n=1)


def test_a_product_is_fused_with_its_sum_as_ptxas_does(program):
    x = device(np.array([1 + 2**-12, 1 + 2**-11, 0, 0]))
    assert findings(program.run("cancel", x=x)) == []
    assert x[2:].tolist() == [-(2**-24), 0]
