"""Which candidates the GPU is spared: skip, time, or time and profile.

A rewrite's program first stands by its forecast, and the search builds on it at once. It is timed later if its
interval still says that it could beat the best. By then a better program has often made that needless.
"""

import math
import statistics
import zlib

from optiml.core.records import Savings
from optiml.search import budget
from optiml.search.calibration import is_foreseeable
from optiml.search.state import Search
from optiml.search.tree import Estimate, Node

AUDIT_SHARE = 0.04
PACE = 0.08  # timings for each candidate, until the search closes
CALIBRATING_RUNS = 8  # before anything is skipped on an unknown card
PATIENCE = 4  # closing timings in a row that may find nothing better
_EARLY_RUNS = 0.55  # the share of a `gpu_runs` limit that is spent before the search closes
_PUZZLING = 2.0
_BLIND_SPOT = 3.0  # how far off the forecast of a new design may be


def is_skipping(search: Search) -> bool:
    return search.limits.skip and search.is_measured and not search.audits.disagree


def next_to_skip(search: Search) -> Node | None:
    if not is_skipping(search) or search.root.status != "valid" or not search.calibration.measured:
        return None
    return next((node for node in search.queues["measure"].values() if _may_wait(search, node)), None)


def next_to_time(search: Search) -> Node | None:
    """The skipped node that is most worth a timing now, if any is."""
    skipped = search.queues["skipped"].values()
    if is_skipping(search):
        if not (search.stop_reason or search.model.is_available or search.asked["measure"] < _allowance(search)):
            return None
        if search.stop_reason and search.closing.fruitless_runs >= PATIENCE:
            return None  # near its roofline, every variant stays hopeful
        if suspects := {node.id for node in search.queues["suspect"].values() if _has_sound_lineage(node)}:
            return next(node for node in skipped if node.id in suspects)
        skipped = search.queues["hopeful"].values()
    by_promise = sorted(skipped, key=lambda node: _estimate(node).milliseconds * _estimate(node).low_ms)
    return next(filter(_has_sound_lineage, by_promise), None)


def next_to_audit(search: Search) -> Node | None:
    """A random one of those that were ruled out, while too few of them have been measured anyway."""
    audits, limit = search.audits.asked, search.limits.gpu_runs
    if not is_skipping(search) or (limit is not None and audits + 1 > limit / 10):
        return None
    skipped, hopeful = search.queues["skipped"], search.queues["hopeful"]
    count = len(skipped) - len(hopeful)
    due = AUDIT_SHARE * (count + audits)
    if audits >= (max(round(due), count > 2) if search.stop_reason else math.floor(due)):
        return None
    salt = zlib.crc32(f"{search.started.seed} {audits} ".encode())
    return skipped[min(skipped.keys() - hopeful.keys(), key=lambda id: zlib.crc32(b"%d" % id, salt))]


def needs_profile(search: Search, node: Node) -> bool:
    """Where the trace foretold a program's time, its diagnosis serves, and ncu's seconds are saved."""
    if not is_skipping(search) or not is_foreseeable(node):
        return True
    return any(
        not min(each.low_ms, each.milliseconds / _PUZZLING) < ms < max(each.high_ms, each.milliseconds * _PUZZLING)
        for each, ms in zip(node.forecasts, node.milliseconds, strict=False)
    )


def savings(search: Search) -> Savings:
    """A skip is taken to save what this run's median timing took, and one call of the program."""
    skipped = [node for node in search.nodes if node.status == "skipped"]
    usual = statistics.median([node.gpu_seconds for node in search.nodes[1:] if node.milliseconds] or [0.0])
    seconds = sum(usual + _estimate(node).milliseconds / 1000 for node in skipped)
    return Savings(len(skipped), seconds, search.audits.answered, search.audits.wrong, search.audits.disagree)


def _may_wait(search: Search, node: Node) -> bool:
    """A person's or a model's program is dearer than its timing, and they need to hear how it did."""
    if not node.by_rewrite or not is_foreseeable(node):
        return False
    if search.stop_reason:  # only the most promising will still be timed
        return True
    if _is_new_design(search, node):
        return False
    return len(search.calibration.measured) >= CALIBRATING_RUNS or not any(each.doubt for each in node.forecasts)


def _is_new_design(search: Search, node: Node) -> bool:
    """Forecasts are worst between unlike programs, so one of each design is timed unless it seems far behind."""
    if search.limits.gpu_runs is not None or search.calibration.knows_design(node):
        return False
    return (node.predicted_ms or 0.0) < _BLIND_SPOT * (search.best.predicted_ms or math.inf)


def _allowance(search: Search) -> float:
    limit, paced = search.limits.gpu_runs, 2 + PACE * len(search.nodes)
    return paced if limit is None else min(paced, 1 + _EARLY_RUNS * (limit - 1) * budget.share_used(search))


def _estimate(node: Node) -> Estimate:
    assert node.estimate is not None
    return node.estimate


def _has_sound_lineage(node: Node) -> bool:
    return all(each.is_open for each in node.lineage())
