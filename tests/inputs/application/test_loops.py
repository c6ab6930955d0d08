"""A loop whose trips make the same launches becomes a graph."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from optiml.core.application import Project, patched
from optiml.core.options import Options
from optiml.inputs.application.loops import loops_around
from optiml.inputs.application.workspace import open_workspace
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.confirm import Confirmation, Trial
from optiml.runner.application.judge import Judge
from optiml.workers.machine import place_for

SOURCE = Path(__file__).with_name("loops.cu").read_text()


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def app(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    (folder / "main.cu").write_text(SOURCE)
    project = Project(str(folder), "nvcc main.cu -o app", ("./app 247",))
    with open_workspace(project, place_for(request.param, None)) as workspace:
        baseline = Baseline(workspace)
        [kernel] = baseline.kernels.values()
        yield SimpleNamespace(baseline=baseline, loops=list(loops_around(kernel, baseline.units)))


def test_a_loop_whose_trips_may_differ_or_do_other_work_stays(app):
    marked = [number for number, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("// graph")]
    assert sorted(each.line for each in app.loops) == marked


@pytest.mark.parametrize(("wall", "gpu", "where"), [(0.5, 1.0, "loops"), (0.5, 1.1, "runner_up"), (0.95, 1.0, "")])
def test_graphs_must_save_wall_time_and_cost_no_gpu_time(app, monkeypatch, wall, gpu, where):
    [run] = app.baseline.timed
    slower = replace(run, totals={symbol: replace(each, ms=each.ms * gpu) for symbol, each in run.totals.items()})
    seconds = iter([1.0, wall])
    monkeypatch.setattr(Confirmation, "_repeats", lambda self, at: [])
    monkeypatch.setattr(Confirmation, "_plain_runs", lambda self: [[replace(run, seconds=next(seconds))]])
    monkeypatch.setattr(Confirmation, "_tried", lambda self, winners, loops: Trial(runs=[[slower]], loops=loops))
    trial = Confirmation(Judge(app.baseline, Options()), {}, must_gain=True, loops=app.loops).best([])
    assert [name for name in ("loops", "runner_up") if getattr(trial, name)] == ([where] if where else [])


def test_the_graphs_make_the_same_launches_on_the_same_buffers(app):
    files = patched({"main.cu": SOURCE}, [change for each in app.loops for change in each.changes])
    built = app.baseline.workspace.build(files)
    assert built.status == 0, built.output
    judge = Judge(app.baseline, Options(precision="exact"))
    seen = judge.run(0, app.baseline.plan_beside(0))
    assert len(seen.finals) == 3 and judge.verdict(0, seen).status == "passed"
    assert [each.launches for each in seen.totals.values()] == [each.launches for each in app.baseline.totals.values()]
    assert "    });\n    CHECK(cudaDeviceSynchronize());\n" in files["main.cu"]
