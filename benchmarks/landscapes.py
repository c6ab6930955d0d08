"""A made-up family of programs, wide enough for searches far longer than any that was recorded."""

import functools
import math
import random
from dataclasses import replace

from optiml.core import events
from optiml.core.events import Request, Started
from optiml.core.records import Forecast
from optiml.search.state import Search
from tests.search.landscape import Landscape

_FORECAST_ERROR = 0.1  # the standard deviation of its logarithm


class WideLandscape(Landscape):
    """Forty edits. Forecasts are a little wrong, and have signatures, so that candidates can be skipped."""

    def __init__(self, seed: int, search_seed: int = 0) -> None:
        super().__init__(seed, edits=40)
        self.seed, self.search_seed = seed, search_seed
        self.least_ms = self.milliseconds(self.started().program.with_source(self.optimum))

    def started(self) -> Started:
        return replace(super().started(), seed=self.search_seed)

    def answer(self, search: Search, request: Request) -> events.Answer:
        if request.kind == "profile":
            return events.Profiled(request.id)
        answer = super().answer(search, request)
        if not isinstance(answer, events.Traced):
            return answer
        used = search.nodes[request.node].edit.program.source.split()
        error = sum(_error(self.seed, name) for name in used) / math.sqrt(len(used) or 1)
        ms, width = answer.forecasts[0].milliseconds * math.exp(error), math.exp(1.645 * _FORECAST_ERROR)
        signature = tuple(0.5 * (name in used) for name in self.names)
        return replace(answer, forecasts=(Forecast(ms, ms / width, ms * width, "dram", signature=signature),))


@functools.cache
def _error(seed: int, edit: str) -> float:
    return random.Random(f"{seed} {edit}").gauss(0, _FORECAST_ERROR)
