from pathlib import Path

import pytest

from tests.rewrites.contraction.running import assert_runs_alike, integers
from tests.rewrites.contraction.samples import all_rewritten
from tests.rewrites.support import assert_golden, offered

FIELDS = (Path(__file__).with_name("kernels") / "fields.cu").read_text()
TIMED = {"nx": 2048, "ny": 2048, "steps": 100}
SMALL_TILES = {"steps": 3, "width": 32, "cells": 4}


def test_a_ping_pong_loop_takes_several_steps_in_a_launch():
    assert_golden("time_steps", FIELDS, all_rewritten(FIELDS, "time_steps", ["relax"], TIMED))


def test_both_buffers_end_as_they_did_with_borders_clamps_and_leftover_steps():
    after = all_rewritten(FIELDS, "time_steps", ["relax", "blur", "conduct"], TIMED, SMALL_TILES)
    for nx, ny, steps in ((90, 95, 8), (26, 27, 4)):
        fields = (integers(nx * ny + at)[: nx * ny] for at in range(5))
        assert_runs_alike(FIELDS, after, *fields, nx, ny, steps, rtol=0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("in[y * nx + x - 1]", "in[y * nx + (x + nx - 1) % nx]"),
        ("in[y * nx + x - 1]", "in[y * nx + x - 5]"),
        ("in[y * nx + x - 1]", "in[y * nx + (x == 40 ? 3 : x)]"),
        ("in[y * nx + x - 1]", "in[y * nx + x - (nx == 90 && x > 0 ? 3 : 1)]"),  # into the row above, at one size
        ("in[y * nx + x - 1]", "(nx == 90 && x > 6 ? in[y * nx + x - 6] : 0)"),
        ("in[y * nx + x - 1]", "in[y * nx + x - 3]"),  # into the row above
        ("in[y * nx + x - 1]", "out[y * nx + x]"),
        ("in[y * nx + x - 1]", "in[y * nx + x - (in[y * nx + x] > 0)]"),
        ("    out[y * nx + x] = 0.25f", "    if (in[y * nx + x] > 0) out[y * nx + x] = 0.25f"),
        ("(a, b, nx, ny);\n        std::swap(a, b);", "(a, b, nx, ny);"),
        ("(a, b, nx, ny);", "(a, b, nx, ny - t % 2);"),
        ("(a, b, nx, ny);", "(a, b, nx, ny);\n        cudaMemset(b, 0, 4);"),
        ("(a, b, nx, ny);", '(a, b, nx, ny);\n        printf("step\\n");'),
    ],
)
def test_what_a_tile_cannot_hold_or_the_host_can_see_is_declined(old, new):
    first_loop = FIELDS.partition("    for (int t = 1")[0] + "}\n"
    assert old in first_loop
    assert not offered(f"#include <cstdio>\n{first_loop.replace(old, new)}", "time_steps", TIMED)
