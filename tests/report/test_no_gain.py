from dataclasses import replace

import pytest
import typer

from optiml.cli.output import exit_with
from optiml.core import events
from optiml.core.records import Forecast, Verdict
from optiml.report.no_gain import why_no_gain
from tests.report.runs import AllFail, NoGain, Programs, made_up


class Judged(Programs):
    def __init__(self, verdict):
        super().__init__(0)
        self.verdict = verdict

    def answer(self, search, request):
        if request.kind == "measure" and request.node:
            return events.Measured(request.id, self.verdict)
        return super().answer(search, request)


class Unsure(Programs):
    def finalist(self, node):
        finalist = super().finalist(node)
        return replace(finalist, speedups=(replace(finalist.speedups[0], low=0.9),))


@pytest.mark.parametrize(
    ("landscape", "limits", "cause", "status"),
    [
        (AllFail(0), {}, "not_built", 3),
        (Judged(Verdict("unsupported", "wgmma")), {}, "not_checkable", 3),
        (Programs(0), {"candidates": 0}, "no_budget", 3),
        (Judged(Verdict("failed", "y[3] differs")), {}, "all_wrong", 0),
        (Judged(Verdict("passed", losses={"aliasing": "x is y"})), {}, "restricted", 0),
        (Programs(0), {"rewrites": False}, "no_edit", 0),
        (NoGain(0), {}, "not_faster", 0),
        (Unsure(0), {}, "uncertain", 0),
    ],
)
def test_each_way_to_gain_nothing_has_its_own_words_and_exit_status(landscape, limits, cause, status, capsys):
    result = made_up(landscape, **{"candidates": 20} | limits)
    assert why_no_gain(result._search).cause == cause
    assert bool(result.runner_up) == (cause == "uncertain")
    try:
        exit_with(result, as_json=False)
    except typer.Exit as exit:
        assert exit.exit_code == status
    else:
        assert status == 0
    assert result.no_gain in capsys.readouterr().out


def test_a_winner_has_no_runner_up():
    result = made_up(Programs(0), candidates=20)
    assert (result.no_gain, result.runner_up) == ("", {})


def test_a_wide_forecast_does_not_keep_a_sure_gain_out_of_the_finals():
    class Wide(Programs):
        def answer(self, search, request):
            answer = super().answer(search, request)
            if request.kind == "trace" and self.good[0] in search.nodes[request.node].edit.program.source.split():
                ms = answer.forecasts[0].milliseconds
                return replace(answer, forecasts=(Forecast(ms, ms / 99, ms * 99, "dram", spread=9.0),))
            return answer

        def finalist(self, node):
            sure = super().finalist(node)
            return replace(sure, speedups=(replace(sure.speedups[0], low=0.1),)) if node.forecasts[0].spread else sure

    landscape = Wide(0, "predicted")
    result = made_up(landscape, candidates=40)
    assert result.speedup > 1
    assert landscape.good[0] not in result.source.split()
