"""Why a run has no winner."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from optiml.report.number_format import counted, times
from optiml.search.confirmed import confirmed_speedup
from optiml.search.state import Search
from optiml.search.tree import Node

Cause = Literal[
    "original",  # it could not be run
    "unfinished",
    "no_edit",
    "no_model",  # it failed, and nothing else proposed an edit
    "no_budget",
    "not_built",
    "not_checkable",
    "all_wrong",
    "restricted",
    "uncertain",  # a candidate seems faster, but not surely
    "not_faster",
]
_LIMITS = ("seconds", "candidates", "gpu_runs", "dollars")
_REASON_CHARACTERS = 160


@dataclass(frozen=True)
class NoGain:
    cause: Cause
    text: str

    @property
    def is_unchecked(self) -> bool:
        """No candidate could be checked, for a reason that the user can mend."""
        return self.cause in ("original", "no_model", "no_budget", "not_built", "not_checkable")


def why_no_gain(search: Search) -> NoGain:
    if search.root.status in ("failed", "unsupported"):
        return NoGain("original", f"The original could not be run: {search.root.reason}")
    if search.stop_reason == "waiting":
        return NoGain("unfinished", "No gain has been confirmed so far.")
    passed = [node for node in search.nodes[1:] if node.is_eligible and search.speedup(node)]
    best = max(passed, key=lambda node: search.speedup(node) or 0, default=None)
    if not search.is_finished:
        closest = f" {_closest(search, best)}" if best else ""
        return NoGain("unfinished", f"The run ended before its best was confirmed; resume it to finish.{closest}")
    if node := search.runner_up:
        return NoGain("uncertain", _uncertain(search, node))
    if best:
        left = sum(node.status == "pending" for node in search.nodes)
        cut_off = f" The search ended before {left:,} more were checked: raise its limit." if left else ""
        return NoGain("not_faster", f"No candidate was confirmed to be faster. {_closest(search, best)}{cut_off}")
    return _none_passed(search)


def commonest_failures(search: Search) -> list[str]:
    """Nothing, if most candidates got through."""
    reasons = Counter(gist(node.reason) for node in search.nodes[1:] if node.status in ("failed", "unsupported"))
    if 2 * reasons.total() < len(search.nodes) - 1:
        return []
    return [f"{counted(count, 'candidate')}: {reason}" for reason, count in reasons.most_common(3)]


def gist(reason: str) -> str:
    lines = reason.strip().splitlines() or ["no reason was given"]
    line = next((each for each in lines if "error" in each), lines[0]).strip()
    return line if len(line) <= _REASON_CHARACTERS else f"{line[:_REASON_CHARACTERS]}…"


def _closest(search: Search, node: Node) -> str:
    evidence = search.started.evidence
    figure = times(search.speedup(node) or 1, evidence)
    text = f"The closest was candidate {node.id}, {figure} {evidence}: {node.edit.title}."
    if node.confirmation and node.confirmation.speedups:
        _, low, high = confirmed_speedup(node.confirmation)
        text += f" Its {evidence} interval is {times(low)} to {times(high)}."
    return text


def _uncertain(search: Search, node: Node) -> str:
    assert node.confirmation is not None
    speedup, low, high = confirmed_speedup(node.confirmation)
    if slower := next((each for each in node.confirmation.speedups if each.high < 1), None):
        obstacle = f"it is slower at {slower.workload} ({times(slower.speedup)})"
    else:
        obstacle = f"its interval, {times(low)} to {times(high)}, includes 1"
    return (
        f"Candidate {node.id} passed every check and is {times(speedup)} faster, {search.started.evidence}, "
        f"but {obstacle}. It is kept as the runner-up, for you to time."
    )


def _none_passed(search: Search) -> NoGain:
    def those(*statuses: str) -> list[Node]:
        return [node for node in search.nodes[1:] if node.status in statuses]

    def first(nodes: list[Node]) -> str:
        return f"Candidate {nodes[0].id}: {gist(nodes[0].reason)}"

    if restricted := those("restricted"):
        return NoGain("restricted", f"Each right candidate gives up what allow= does not permit. {first(restricted)}")
    if wrong := [node for node in those("failed") if node.verdict]:
        return NoGain("all_wrong", f"No candidate passed its check. {first(wrong)}")
    if unsupported := those("unsupported"):
        return NoGain("not_checkable", f"No candidate could be checked here. {first(unsupported)}")
    if failed := those("failed"):
        return NoGain("not_built", f"No candidate could be built. {first(failed)}")
    if skipped := those("skipped"):
        return NoGain("not_faster", f"The forecasts of {counted(len(skipped), 'candidate')} ruled a gain out.")
    if those("duplicate") and not those("pending"):
        return NoGain("no_edit", "Every edit compiles to the same code as the original.")
    return _none_tried(search)


def _none_tried(search: Search) -> NoGain:
    limit = search.stop_reason
    if limit == "interrupted":
        return NoGain("unfinished", "The run was interrupted before any candidate was checked.")
    if limit in _LIMITS:
        hint = " Preparation counts towards it." if limit == "seconds" else ""
        return NoGain("no_budget", f"The limit on {limit} came before any candidate was checked. Raise {limit}=.{hint}")
    if search.limits.model is not None and not search.model.is_available:
        return NoGain("no_model", "The model gave no edit, and no built-in rewrite did.")
    if not search.limits.rewrites:
        return NoGain("no_edit", "No edit was proposed, and the built-in rewrites are off.")
    return NoGain("no_edit", "No built-in rewrite applies to this code. A language model (model=) can write others.")
