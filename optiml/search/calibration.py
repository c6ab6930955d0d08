"""What a run's own measurements say of the programs that it has not timed."""

import bisect
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from optiml.search.tree import Estimate, Node
from optiml.surrogate.anchors import Anchors

Design = tuple[str, str]
_MISS, _TRIES = 2.0, 4
_MOST_ANCHORS = 80  # the fastest, since it is among them that the choice is made


class Calibration:
    def __init__(self) -> None:
        self.measured: list[Node] = []
        self._tries: Counter[Design] = Counter()
        self._fastest: list[Node] = []
        self._anchors: list[Anchors] = []  # one for each workload, made when first needed

    def add(self, node: Node) -> bool:
        """Whether it became an anchor, which changes every estimate."""
        is_miss = (node.measured_ms or math.inf) > _MISS * (node.predicted_ms or math.inf)
        self._tries.update(dict.fromkeys(_designs_of(node), 1 if is_miss else _TRIES))
        if not (node.milliseconds and is_foreseeable(node)):
            return False
        self.measured.append(node)
        bisect.insort(self._fastest, node, key=lambda each: each.measured_ms or 0.0)
        if len(self._fastest) > _MOST_ANCHORS and self._fastest.pop() is node:
            return False
        self._anchors = []
        return True

    def knows_design(self, node: Node) -> bool:
        """A setting that was far slower than its forecast says little of the others, so a few more are tried."""
        return all(self._tries[design] >= _TRIES for design in _designs_of(node))

    def update(self, nodes: Sequence[Node]) -> None:
        """Set these nodes' estimates."""
        if not nodes:
            return
        workloads = range(len(nodes[0].forecasts))
        if not self._anchors:
            fastest = self._fastest
            self._anchors = [
                Anchors([node.forecasts[i] for node in fastest], [node.milliseconds[i] for node in fastest])
                for i in workloads
            ]
        times = [self._anchors[i].correct([node.forecasts[i] for node in nodes]) for i in workloads]
        for node, row in zip(nodes, np.exp(np.log(times).mean(axis=0)).tolist(), strict=True):
            node.estimate = Estimate(*row)


def _designs_of(node: Node) -> set[Design]:
    """The changes of algorithm that made it from its parent, by rewrite and kernel."""
    return {(step.rewrite, step.kernel) for step in node.steps if step.size == "algorithm"}


def is_foreseeable(node: Node) -> bool:
    return bool(node.forecasts) and all(each.signature and each.doubt != "trace" for each in node.forecasts)
