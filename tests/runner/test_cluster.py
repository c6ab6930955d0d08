"""A real Ray cluster of two nodes on loopback, with the CPU evaluator."""

import contextvars
import logging
import os
import uuid
from collections import Counter

import numpy as np
import pytest

import optiml
from optiml.core.events import Measured
from optiml.core.journal import read_journal
from optiml.report.terminal import WATCH
from optiml.runner.devices import DeviceLost
from optiml.toolchain.cache import cache_root
from optiml.workers import machine
from tests.test_asking import SOURCE

SIZES = {"rows": 2048, "cols": 2048}


@pytest.fixture
def cluster(request, monkeypatch, home):
    """Its parameter is the second node's GPUs."""
    monkeypatch.setenv("OPTIML_CACHE", str(cache_root().parent))
    monkeypatch.setenv("HOME", str(home))  # Ray leaves a token there
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps every address on loopback
    from ray.cluster_utils import Cluster

    # Even with reporting off, this server asks the cloud providers' metadata addresses where it is running.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    small = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
    try:
        second = nodes.add_node(**small | {"num_gpus": getattr(request, "param", 0)})
        monkeypatch.setenv("RAY_ADDRESS", nodes.address)
        yield lambda: nodes.remove_node(second, allow_graceful=False)
    finally:
        nodes.shutdown()


def test_the_trials_of_a_node_that_is_killed_are_retried(cluster, caplog):
    killed = []

    def kill_when_both_build(search, now):
        if not killed and Counter(request.kind for request in search.pending.values())["build"] == 2:
            killed.append(cluster())

    unbuilt = f"{SOURCE}// {uuid.uuid4()}\n"  # cached builds would be over before a node could be killed in one
    context = contextvars.copy_context()
    context.run(WATCH.set, kill_when_both_build)
    with caplog.at_level(logging.WARNING, "optiml"):
        result = context.run(optiml.optimize, unbuilt, SIZES, device="ray", candidates=3, learn=False)
    assert killed
    assert ["Lost a worker" in each.message for each in caplog.records if each.name == "optiml"] == [True]
    assert len(result.trials) == 4
    assert not {"pending", "failed"} & set(result.trials.status)
    assert result.interval[0] > 1


def test_the_last_answer_of_a_dying_worker_is_not_believed(cluster):
    import ray

    from optiml.runner.cluster import RayDevice

    class Dying:
        def answer(self, search, request):
            return "it does not compile"

        def ready(self):
            os._exit(1)

    with ray.init(logging_level="ERROR"), pytest.raises(DeviceLost, match="the first"):
        RayDevice(ray.remote(Dying).remote(), "the first", 1, None).answer(None, None)


@pytest.mark.gpu
@pytest.mark.parametrize("cluster", [1], indirect=True)
def test_a_gpu_on_the_cluster_times_the_candidates(cluster):
    result = optiml.optimize(SOURCE, SIZES, device="ray", candidates=8)
    assert (result.evidence, result.interval[0] > 1.5) == ("measured", True)


def test_views_of_arrays_are_refused_before_any_cluster_is_looked_for():
    whole = np.zeros(2048 * 2048 + 1, "f")
    with pytest.raises(optiml.InputError, match="cannot send a view"):
        optiml.optimize(SOURCE, SIZES | {"x": whole[1:]}, device="ray")


@pytest.mark.gpu
def test_with_several_gpus_each_time_stands_beside_the_originals_on_the_same_one(monkeypatch, tmp_path):
    present = machine._present
    monkeypatch.setattr(machine, "_present", lambda pool: present(pool)[:1] * 2)  # one card, seen as two
    result = optiml.optimize(SOURCE, SIZES, device="cuda", candidates=8, skip=False, run_dir=tmp_path)
    timed = [event for _, event in read_journal(tmp_path) if isinstance(event, Measured) and event.milliseconds]
    assert len({event.original_ms for event in timed[1:]}) == 2
    assert result.interval[0] > 1.5
