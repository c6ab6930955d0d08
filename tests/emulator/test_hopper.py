"""wgmma, the copy engine, mbarrier and clusters: right code runs and is traced, and each missing wait is found."""

import re

import numpy as np
import pytest

from tests.emulator.arrays import device, findings, zeros


@pytest.fixture
def program(load):
    return load("hopper.cu")


def multiply(program, mistake="NONE", k=296):
    names = re.findall(r"\w+", re.search(r"enum Mistake \{(.*?)\}", program.source, re.DOTALL)[1])
    a, b = (device(np.random.default_rng(rows).integers(-4, 5, (rows, k)), np.float16) for rows in (250, 8))
    c = zeros(256 * 8).reshape(256, 8)
    execution = program.run("product", a=a, b=b, c=c, rows=250, k=k, mistake=names.index(mistake))
    return execution, c[:250], a.astype(float) @ b.T


def kinds(execution):
    faults = [*filter(None, [execution.fault]), *execution.undefined]
    return {fault.kind for fault in faults} | {"race" for _ in execution.races}


def test_a_pipeline_with_multicast_gives_the_product_at_ragged_sizes(program):
    execution, result, expected = multiply(program)
    assert findings(execution) == []
    np.testing.assert_array_equal(result, expected)
    assert execution.touched["a"].read_end == 250 * 296 * 2


@pytest.mark.parametrize(
    ("mistake", "kind"),
    [
        ("NO_WAIT_FOR_LOAD", "barrier"),
        ("NO_WAIT_FOR_FREE_STAGE", "race"),
        ("EARLY_RELEASE", "race"),
        ("TOO_MANY_BYTES", "barrier"),
        ("TOO_FEW_BYTES", "race"),
        ("TOO_FEW_ARRIVALS", "asynchronous"),
        ("WRONG_PARITY", "barrier"),
        ("NO_BARRIER_AFTER_INIT", "race"),
        ("NO_WAIT_FOR_PRODUCT", "asynchronous"),
        ("NO_PROXY_FENCE", "asynchronous"),
        ("NO_BARRIER_BEFORE_STORE", "race"),
        ("NO_WAIT_FOR_STORE", "asynchronous"),
        ("EARLY_EXIT", "asynchronous"),
        ("CROOKED_STAGE", "misaligned"),
    ],
)
def test_a_mistake_in_the_pipeline_is_found(program, mistake, kind):
    assert kind in kinds(multiply(program, mistake)[0])


def test_the_driver_refuses_rows_that_are_no_multiple_of_16_bytes(program):
    assert multiply(program, k=300)[1][0, 0] == -1


def test_a_trace_counts_the_pipelines_work_without_doing_it(program):
    rows, k = 1 << 14, 1 << 13
    a, b = zeros(rows * k, np.float16), zeros(8 * k, np.float16)
    execution = program.trace("product", a=a, b=b, c=zeros(rows * 8), rows=rows, k=k, mistake=0)
    assert execution.profile.complete
    assert execution.profile.total("tensor_flops") == 2 * rows * 8 * k
    assert execution.profile.total("global_load_sectors") == pytest.approx(a.nbytes / 32, rel=0.15)
    assert execution.profile.total("global_store_sectors") == rows
    assert execution.touched["a"].read_end == a.nbytes


def test_the_librarys_barrier_waits_for_both_kinds_of_copy(program):
    x, y = device(np.arange(128)), zeros(128)
    assert findings(program.run("library", x=x, y=y, waits=3)) == []
    np.testing.assert_array_equal(y, x.reshape(2, 64)[:, ::-1].ravel())
    assert all("race" in kinds(program.run("library", x=x, y=y, waits=waits)) for waits in (1, 2))


def test_blocks_of_a_cluster_read_each_others_shared_memory(program):
    out = zeros(8, np.int32)
    assert findings(program.run("neighbours", {"shuffle": 1}, out=out, columns=4, syncs=3)) == []
    assert out.tolist() == [1, 4, 3, 6, 5, 0, 7, 2]
    assert kinds(program.run("neighbours", out=out, columns=4, syncs=2)) == {"race"}
    assert kinds(program.run("neighbours", out=out, columns=4, syncs=1)) == {"asynchronous"}
    assert kinds(program.run("neighbours", out=out, columns=3, syncs=3)) == {"invalid_launch"}
