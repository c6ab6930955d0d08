"""Several workloads at once: the winner is slower on none."""

from dataclasses import replace

import pytest

from optiml.core import events
from optiml.core.events import Finalist
from optiml.core.records import Forecast, Speedup, Verdict
from tests.search.landscape import Landscape, explore


class Lopsided(Landscape):
    """The best edit of the first workload doubles the time of the second, and still has the best geometric mean."""

    def started(self):
        return replace(super().started(), workloads=("large", "small"))

    def times(self, program):
        return self.milliseconds(program), 200.0 if self.good[0] in program.source.split() else 100.0

    def answer(self, search, request):
        answer, times = super().answer(search, request), self.times(search.nodes[request.node].edit.program)
        if isinstance(answer, events.Traced):
            return replace(answer, forecasts=tuple(Forecast(ms, ms / 1.01, ms * 1.01, "dram") for ms in times))
        if isinstance(answer, events.Measured):
            return replace(answer, milliseconds=times * (self.evidence == "measured"))
        return answer

    def finalist(self, node):
        speedups = (Speedup("", 100, ms, 100 / ms, 99 / ms, 101 / ms) for ms in self.times(node.edit.program))
        return Finalist(node.id, tuple(speedups), Verdict("passed"))


@pytest.mark.parametrize("evidence", ["measured", "predicted"])
@pytest.mark.parametrize("seed", range(3))
def test_a_smaller_gain_that_costs_no_workload_beats_a_larger_one_that_does(evidence, seed):
    landscape = Lopsided(seed, evidence)
    search, _ = explore(landscape, candidates=60)
    assert any(landscape.good[0] in node.edit.program.source.split() for node in search.nodes)
    large, small = landscape.times(search.winner.edit.program)
    assert large < 100 and small == 100
