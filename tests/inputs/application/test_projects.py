"""A small project with its own build, from its capture to a confirmed patch. The winners are made by hand."""

import contextlib
import subprocess
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from optiml.core.application import Project, patched
from optiml.core.errors import InputError
from optiml.core.events import Limits
from optiml.core.options import Options
from optiml.core.records import Terms
from optiml.inputs.application.launcher import MAIN
from optiml.inputs.application.leaves import used_leaves
from optiml.inputs.application.patches import changes_for
from optiml.inputs.application.samples import MOST_SAMPLES, spread
from optiml.inputs.application.workspace import open_workspace
from optiml.inputs.problem import Problem
from optiml.runner import devices
from optiml.runner.application import searches, shares
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.capture import capture
from optiml.runner.application.confirm import Confirmation, Winner
from optiml.runner.application.judge import Judge
from optiml.runner.application.searches import search_all
from optiml.runner.application.shares import Leg
from optiml.runner.stored import Call
from optiml.source.saved_text import diff
from optiml.workers.capture.records import Plan
from optiml.workers.machine import place_for
from optiml.workers.worker import Pool

KERNELS = """#pragma once
struct Cell { int count; long start; int unused[3]; };
struct Table { const Cell* cells; int n; struct { const Cell* cells; } spare; };
#ifdef WIDE
typedef double real;
#else
typedef float real;
#endif
namespace tables { template <typename T> __constant__ T bias; }

template <typename T> __global__ void smooth(const T* x, T* y, int n, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    T sum = tables::bias<T>;
    for (int k = 0; k < width; k++) sum += x[(i + k) % n];
    y[i] = sum / width;
}
#define LAUNCH(kernel, n, ...) kernel<<<(n + 63) / 64, 64>>>(__VA_ARGS__)
""".replace("\n", "\r\n")
MAIN_FILE = """#include <cstdio>
#include <cstdlib>
#include "kernels.cuh"

__global__ void tally(Table table, int* total) { atomicAdd(total, table.cells[threadIdx.x].count); }
__global__ void gather(float** rows) { rows[0][threadIdx.x] += 1; }

int main(int argc, char** argv) {
    int n = atoi(argv[1]), *sum;
    float *x, **rows, one = 1;
    Cell* cells;
    cudaMallocManaged(&x, 2 * n * sizeof(float)), cudaMallocManaged(&rows, 8);
    cudaMallocManaged(&cells, 32 * sizeof(Cell)), cudaMallocManaged(&sum, 4);
    cudaMemcpyToSymbol(tables::bias<real>, &one, 4), cudaMemcpyToSymbol(tables::bias<short>, &n, 2);
    for (int i = 0; i < n; i++) x[i] = i % 7;
    for (int i = 0; i < 32; i++) cells[i].count = i, cells[i].unused[0] = (long)&i + clock();
    rows[0] = x;
    for (int width : {1, 8, 16, 32, 64}) LAUNCH(smooth<float>, n, x, x + n, n, width);
    tally<<<1, 32>>>(Table{cells, 32, {(Cell*)argv}}, sum);
    gather<<<1, 32>>>(rows);
    cudaDeviceSynchronize();
    for (const char* name : {"near.txt", FAR}) fprintf(fopen(name, "w"), "%g", x[n]);
    puts(*sum == 496 ? "PASSED" : "FAILED");
}
"""


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def app(request, tmp_path_factory):
    folder, far = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("far") / "results.txt"
    far.write_text("real")
    (folder / "kernels.cuh").write_bytes(KERNELS.encode())
    (folder / "main.cu").write_text(MAIN_FILE.replace("FAR", f'"{far}"'))
    # On a GPU the first kernel's page faults take nearly all the time, so the others must be asked for.
    project = Project(str(folder), "nvcc -O1 main.cu -o app", ("./app 256",), kernels=("*",))
    place = place_for(request.param, None)
    with open_workspace(project, place) as workspace:
        baseline, run_dir = Baseline(workspace), tmp_path_factory.mktemp("run")
        captured, calls = capture(baseline, Call(Problem({}, "", None, Options(), 0, run_dir), request.param), run_dir)
        yield SimpleNamespace(
            folder=folder, far=far, baseline=baseline, captured=captured, calls=calls, run_dir=run_dir
        )


def winner(app, name, old, new):
    target, text = next(each for each in app.captured.targets if each.name == name), app.calls[name].problem.files[MAIN]
    assert old in text
    terms = Terms(app.baseline.workspace.place.card)
    changes = changes_for(target.patch, text.replace(old, new), terms, app.captured.given, is_by_hand=False)
    return Winner(target, tuple(changes), 2.0, (1.0, 1.0))


def test_every_launch_counts_and_several_are_captured(app):
    reports = {each.name: each for each in app.captured.kernels.values()}
    assert (reports["smooth<float>"].launches, reports["smooth<float>"].file) == (5, "kernels.cuh")
    assert reports["gather"].reason == "`rows` points to further device pointers"
    workloads = app.calls["smooth_float"].problem.workloads
    assert len({each["width"] for each in workloads}) > 1
    assert workloads[0]["bias"].view(np.float32).tolist() == [1]
    assert workloads[0]["x"].view(np.float32)[:256].tolist() == [i % 7 for i in range(256)]


@pytest.mark.parametrize("first_ms", [0.001, 0.02, 5.0])
def test_a_first_launch_that_is_slowed_by_page_faults_does_not_stand_for_the_others(app, first_ms):
    kernel = next(each for each in app.baseline.kernels.values() if each.definition.name == "smooth")
    launches, leaves = [each for each in app.baseline.launches if each.symbol == kernel.symbol], used_leaves(kernel)
    timed = [replace(each, ms=ms) for each, ms in zip(launches, [first_ms, 0.002, 0.003, 0.004, 0.007], strict=True)]
    widths = [leaves[-1].value(each) for each in spread(timed, leaves, MOST_SAMPLES, earliest=False)]
    assert len(set(widths)) > 1 and max(widths) >= 32 and (1 in widths) == (first_ms > 0.01)


def test_the_hosts_name_for_a_parameter_will_do_unless_a_kernel_has_it(app):
    assert [path for _, path in app.baseline.meanings["sum"]] == ["total"]
    assert [path for _, path in app.baseline.meanings["table_n"]] == ["table.n"]


def test_a_winner_that_fails_only_in_the_program_is_left_out_and_the_other_is_kept(app, tmp_path):
    lazy = winner(
        app, "smooth_float", "    dim3 block", "    static int calls;\n    if (++calls > 4) return;\n    dim3 block"
    )
    right = winner(app, "tally", "atomicAdd(total, ", "atomicAdd(total + 0, ")
    confirmation = Confirmation(Judge(app.baseline, Options()), app.captured.given, must_gain=False)
    trial = confirmation.best([lazy, right])
    assert trial.winners == (right,) and "`y` ends up different" in confirmation.reasons[lazy.target.name]
    assert not any("only as far as" in note for note in trial.notes)
    files = patched(app.captured.given, [*lazy.changes, *right.changes])
    assert files["kernels.cuh"].count("\n") == files["kernels.cuh"].count("\r\n")
    (tmp_path / "patch").write_bytes(diff(app.captured.given, files).encode())
    subprocess.run(["git", "apply", "--check", tmp_path / "patch"], cwd=app.folder, check=True)


def test_a_preparation_that_passes_its_deadline_is_given_up_and_the_other_search_is_kept(app, monkeypatch):
    def stuck(problem, machine, prepare=devices.prepare):
        if "tally_tuned" in problem.files[MAIN]:
            machine.workers.cpu.run(time.sleep, 600)
        return prepare(problem, machine)

    monkeypatch.setattr(devices, "prepare", stuck)
    monkeypatch.setattr(shares, "cores", lambda: 4)
    legs = {"tally": Leg(Limits(candidates=0), deadline=0), "smooth_float": Leg(Limits(candidates=0))}
    with contextlib.closing(Pool(2)) as pool:
        found = search_all(app.run_dir, app.captured.targets, legs, app.calls, "auto", lambda search, now: None, pool)
    assert "time ran out" in str(found["tally"]) and found["smooth_float"].is_finished


@pytest.mark.parametrize(
    ("is_heavy", "checked", "is_late"), [(True, 1.0, False), (True, 3.9, True), (False, 1.0, True)]
)
def test_only_a_heavy_gain_that_is_still_unchecked_is_waited_for(tmp_path, is_heavy, checked, is_late):
    job = searches._Job(tmp_path, Leg(Limits(), deadline=10, is_heavy=is_heavy), 0.5, best=4.0, checked=checked)
    assert (job.is_late(5), job.is_late(100)) == (False, is_late)


def test_a_run_that_hangs_is_ended_and_its_output_is_shown(app, monkeypatch):
    workspace = app.baseline.workspace
    monkeypatch.setattr(workspace, "patience_seconds", 0.5)
    with pytest.raises(InputError, match=r"(?s)did not finish in.*waiting"):
        workspace.run_original("echo waiting; sleep 600", Plan(workspace.new_folder()))


def test_nothing_of_the_users_is_written(app):
    assert sorted(each.name for each in app.folder.iterdir()) == ["kernels.cuh", "main.cu"]
    assert app.far.read_text() == "real"


@pytest.mark.parametrize(
    ("build", "words"), [("echo no rule; exit 2", r"(?s)The build fails.*no rule"), ("true", "compiled no CUDA source")]
)
def test_a_build_that_gives_nothing_is_explained(tmp_path, build, words):
    project = Project(str(tmp_path), build, ("./app",))
    with open_workspace(project, place_for("cpu", None)) as workspace, pytest.raises(InputError, match=words):
        Baseline(workspace)
