import math

from optiml.core.records import Bottleneck, Diagnosis, Edit, KernelProfile, KernelResources, Profile, Program
from optiml.search.reward import reward_terms
from optiml.search.tree import Node

BASE = {"global_lines": 3200.0, "dram_bytes": 1e6, "instructions": 1e4, "occupancy": 1.0}


def node(parent=None, registers=32, spills=0, **counters):
    made = Node(0, parent, Edit(Program({"k": ""}, "k", "run"), ""))
    made.trace = Profile("trace", (KernelProfile("k", (1, 1, 1), (32, 1, 1), 1, BASE | counters),))
    made.resources = (KernelResources("k", "k", registers, 0, spills, 0),)
    made.diagnosis = Diagnosis("trace", (Bottleneck("uncoalesced", "k", 1.0, ""),), {"k": 1.0})
    return made


def test_only_the_diagnosed_bottlenecks_proxy_is_rewarded():
    assert reward_terms(node(node(), global_lines=100.0), 1.0)["proxies"] > 0
    assert reward_terms(node(node(), instructions=100.0), 1.0)["proxies"] == 0


def test_each_regression_has_a_penalty_of_its_own():
    worse = node(node(), registers=128, spills=16, occupancy=0.25, dram_bytes=3e6, instructions=3e4)
    penalties = {name for name, value in reward_terms(worse, 1.0).items() if value < 0}
    assert penalties == {"spills", "occupancy", "traffic", "instructions"}


def test_a_tenth_in_time_outweighs_every_other_term():
    ugly = node(node(), 255, 999, occupancy=0.1, dram_bytes=9e6, instructions=9e4, global_lines=9e4)
    pretty = node(node(), global_lines=1.0)
    assert reward_terms(ugly, 1.1)["time"] == math.log(1.1)
    assert sum(reward_terms(ugly, 1.1).values()) > sum(reward_terms(pretty, 1.0).values())


def test_a_missing_counter_is_not_a_gain():
    blind = node(node())
    blind.trace = None
    assert reward_terms(blind, 1.0) == {"time": 0.0, "proxies": 0.0}
