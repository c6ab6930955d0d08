"""Faults and races are reported with their line, and correct code that resembles them is left alone."""

import numpy as np
import pytest

from tests.emulator.arrays import device, findings, zeros


@pytest.fixture
def program(load):
    return load("hazards.cu")


def run(program, name, n, y=None, **options):
    return program.run(name, options, x=device(np.arange(1, 129)), y=zeros(128) if y is None else y, n=n)


@pytest.mark.parametrize(
    ("name", "good", "bad", "kind", "words"),
    [
        ("read_at", 96, 97, "out_of_bounds", "thread 31 of block 0 reads 4 bytes at byte 512 of `x`, which has 512"),
        ("read_at", 0, -1, "out_of_bounds", "at byte -4 of `x`"),
        ("atomic_at", 127, 128, "out_of_bounds", "atomically updates 4 bytes at byte 512 of `y`"),
        ("shared_at", 0, 1, "out_of_bounds", "byte 128 of shared `tile`"),
        ("either", 64, 65, "out_of_bounds", "thread 63 of block 0 writes 4 bytes at byte 512 of `x`"),
        ("vector_at", 4, 1, "misaligned", "not a multiple of 16"),
        ("asserts", 32, 31, "trap", "thread 31 of block 0 fails the assertion"),
        ("stuck", 32, 0, "endless_loop", "never leaves this loop"),
        ("overshoots", 1, 2, "endless_loop", "still in this loop"),
        ("unset_sum", 32, 31, "uninitialised_shared", "byte 124 of shared `partial`"),
        ("unset_max", 32, 31, "uninitialised_shared", "writes an uninitialised value to byte 0 of `y`"),
        ("unset_index", 32, 31, "uninitialised_shared", "address probably comes from an uninitialised value"),
    ],
)
def test_a_fault_names_its_cause_and_the_users_line(program, name, good, bad, kind, words):
    assert findings(run(program, name, good)) == []
    fault = run(program, name, bad, seconds=120).fault
    assert (fault.kind, fault.file, fault.line) == (kind, "hazards.cu", program.line_of(name))
    assert words in fault.message


@pytest.mark.parametrize(
    "name",
    ["unset_double", "unset_half", "unset_bfloat", "unset_widened", "unset_register", "absent_lane", "other_mask"],
)
def test_an_undefined_value_spoils_the_result(program, name):
    y = zeros(128)
    assert (findings(run(program, name, 32, y)), y[0]) == ([], 32)
    run(program, name, 31, y)
    assert np.isnan(y[0])


def test_an_absent_lane_gives_the_leftover_bytes_if_there_are_any(program):
    y = zeros(128)
    run(program, "other_mask", 31, y, leftovers=0xFB)
    assert y[:1].tobytes() == b"\xfb" * 4


def test_bounds_and_alignment_follow_the_real_address(program):
    x = zeros(130)[1:129]
    assert findings(program.run("vector_at", x=x, y=zeros(4), n=3)) == []
    assert program.run("vector_at", x=x, y=zeros(4), n=0).fault.kind == "misaligned"
    assert program.run("read_at", x=x, y=zeros(32), n=-1).fault.kind == "out_of_bounds"


def test_nothing_runs_after_a_memset_out_of_bounds(program):
    y = zeros(128)
    assert "cudaMemset writes 513 bytes" in run(program, "clear", 513, y).fault.message
    assert not y.any()


def test_an_empty_grid_is_a_fault_and_sets_the_error_code(program):
    y = zeros(128)
    assert run(program, "no_blocks", 0, y).fault.kind == "invalid_launch"
    assert y[0] == 9


def test_work_goes_on_after_a_refused_launch(program):
    y = device(np.ones(128))
    assert run(program, "after_no_blocks", 0, y).fault.kind == "invalid_launch"
    assert y[1] == 0


def test_barriers_that_cannot_work_are_faults(program):
    assert run(program, "split_barrier", 16).fault.kind == "barrier"
    assert run(program, "deadlock", 0).fault.kind == "barrier"


def test_threads_that_exited_do_not_hold_up_a_barrier(program):
    y = zeros(128)
    assert findings(run(program, "early_exit", 40, y)) == []
    assert y[64:104].tolist() == list(range(40, 0, -1))


def test_a_discarded_uninitialised_value_is_only_noted(program):
    execution = run(program, "padding", 20)
    assert findings(execution) == []
    assert [note.line for note in execution.uninitialised] == [program.line_of("padding")]


@pytest.mark.parametrize(
    ("name", "space", "buffer"),
    [
        ("read_after_write", "shared", "tile"),
        ("write_after_read", "shared", "tile"),
        ("within_warp", "shared", "tile"),
        ("across_warps", "shared", "tile"),
        ("half_warps", "shared", "tile"),
        ("named_barrier", "shared", "tile"),
        ("all_store_then_read", "shared", "shared"),
        ("store_against_atomic", "shared", "total"),
        ("copy_async", "shared", "tile"),
        ("volatile_tree", "shared", "tile"),
        ("volatile_global", "global", "y"),
        ("one_value", "global", "y"),
        ("neighbouring_bytes", "global", "y"),
        ("in_place", "global", "x"),
        ("read_against_atomic", "global", "x"),
        ("last_block", "global", "y"),
        ("fence_without_barrier", "global", "y"),
        ("overlapped", "global", "y"),
    ],
)
def test_a_race_is_found_and_its_repair_is_accepted(program, name, space, buffer):
    races = run(program, name, 0).races
    assert [(race.space, race.buffer, race.line) for race in races] == [(space, buffer, program.line_of(name))]
    assert findings(run(program, name, 1)) == []


def test_streams_race_where_they_share_bytes_and_nothing_orders_them(program):
    for order in (1, 0, 2, 3):
        assert [race.buffer for race in run(program, "two_streams", order).races] == ([] if order else ["y"])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("volatile_warp", "lockstep"),
        ("next_array", "overrun"),
        ("uneven_trips", "member_mask"),
        ("skipped_barrier", "divergent_barrier"),
        ("two_barriers", "divergent_barrier"),
    ],
)
def test_what_the_isa_leaves_undefined_is_found(program, name, kind):
    execution = run(program, name, 0)
    assert ([each.kind for each in execution.undefined], execution.races) == ([kind], ())
    assert name == "two_barriers" or execution.undefined[0].line == program.line_of(name)
    assert findings(run(program, name, 1)) == []


@pytest.mark.parametrize("collective", ["shuffle", "ballot", "match", "redux", "syncwarp"])
def test_a_member_mask_must_name_the_lanes_that_come_or_exit(program, collective):
    for mistake in ("leaves_out_self", "masks_disagree", "before_barrier", "before_shuffle"):
        undefined = run(program, f"{collective}_{mistake}", 0).undefined
        assert [(each.kind, each.line) for each in undefined] == [("member_mask", program.line_of(collective))], mistake
        assert findings(run(program, f"{collective}_{mistake}", 1)) == [], mistake
    assert findings(run(program, f"{collective}_before_exit", 0)) == []


def test_two_branches_may_meet_at_different_syncwarps(program):
    y = zeros(128)
    assert findings(run(program, "branches_meet", 1, y)) == []
    np.testing.assert_array_equal(y[:16], np.sqrt(np.arange(17, 33, dtype=np.float32)))
    assert run(program, "branches_meet", 0).races


@pytest.mark.parametrize(("name", "total"), [("compare_and_swap", 1056), ("volatile_flag", 32)])
def test_established_idioms_are_no_races(program, name, total):
    y = zeros(128)
    assert findings(run(program, name, 0, y)) == []
    assert y[0] == total


def test_a_race_in_a_huge_region_is_found(program):
    assert [race.buffer for race in program.run("in_place", x=zeros(1 << 28), y=zeros(1), n=0).races] == ["x"]


def test_the_race_check_can_be_turned_off(program):
    assert run(program, "read_after_write", 0, races=False).races == ()
