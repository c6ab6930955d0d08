"""The user's files are theirs: nothing is lost, and nothing becomes more readable than it was."""

import gc
import os
import re
import stat
from pathlib import Path

import numpy as np
import pytest

import optiml
from optiml.core.files import PRIVATE, SHARED, mode_for
from optiml.core.journal import FILE, Journal
from optiml.core.run_files import write_output
from optiml.inputs.problem import read_problem
from optiml.runner.delivery import refuse_overwriting, write_in_place, write_winner
from optiml.runner.prompt_files import clear_replies, write_prompts

MAIN = '#include "k.cuh"\nvoid run(float* v) { k<<<1, 1>>>(v); }\n'
HEADER = "__global__ void k(float* v) { *v *= 2; }\n"
STRIDED = """__global__ void scale(const float* x, const float* by, float* y, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x, c = blockIdx.y;
    if (r < rows) y[r * cols + c] = *by * x[r * cols + c];
}
void run(const float* x, const float* by, float* y, int rows, int cols) {
    scale<<<dim3((rows + 63) / 64, cols), 64>>>(x, by, y, rows, cols);
}
"""
ARGS = {"by": np.float32([2]), "rows": 2048, "cols": 2048}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "k.cu").write_text(MAIN)
    (tmp_path / "k.cuh").write_text(HEADER)
    return tmp_path


def problem_in(folder, name="k.cu", **task):
    return read_problem(folder / name, None, task, 0, folder)


def edited(problem, name, remark):
    return problem.given | {name: f"{problem.given[name]}// {remark}\n"}


def texts(folder, pattern="*"):
    found = (path for path in folder.rglob(pattern) if path.is_file() and not path.name.startswith("."))
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def test_a_run_among_the_users_files_keeps_them_and_is_as_private_as_the_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = ["best.cu", "best.diff", "call.json", "report.html", "rows.jsonl", "prompts/1.md", "prompts/999.md"]
    Path("prompts").mkdir()
    for name in mine:
        Path(name).write_text(f"my {name}")
    Path("scale.cu").write_text(STRIDED)
    Path("scale.cu").chmod(0o600)
    result = optiml.optimize("scale.cu", ARGS, model="ask", rewrites=False, device="cpu", run_dir=".")
    for _ in range(2):
        result.report("report.html")
        result.export("rows.jsonl")
    assert texts(tmp_path, "*.bak") == {f"{name}.1.bak": f"my {name}" for name in mine}
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".bak"]
    assert {path.suffix for path in written} >= {".cu", ".jsonl", ".json", ".md", ".npy", ".html"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in written} == {0o600}
    with pytest.raises(optiml.InputError, match="record of the run itself"):
        result.export(FILE)


def test_in_place_without_a_run_dir_leaves_a_backup_that_stays(tmp_path):
    (tmp_path / "scale.cu").write_text(STRIDED)
    source = optiml.optimize(tmp_path / "scale.cu", ARGS, device="cpu", candidates=1, in_place=True).source
    gc.collect()
    assert source != STRIDED
    assert texts(tmp_path) == {"scale.cu": source, "scale.cu.1.bak": STRIDED}


@pytest.mark.parametrize(("is_lasting", "first"), [(True, "run/original/k.cuh"), (False, "k.cuh.1.bak")])
def test_later_runs_and_legs_in_place_never_lose_the_first_version(project, is_lasting, first):
    (project / "k.cuh").chmod(0o640)
    for run in ("one", "two"):
        problem = problem_in(project)
        for leg in ("a", "b"):
            winner = edited(problem, "k.cuh", f"{run} {leg}")
            write_winner(winner, problem, project / "run")
            write_in_place(winner, problem, project / "run", is_lasting=is_lasting)
    found = texts(project)
    assert (found["k.cuh"], found[first]) == (f"{HEADER}// one b\n// two b\n", HEADER)
    assert [text for name, text in found.items() if name.endswith(".bak") and name != first] == [f"{HEADER}// one b\n"]
    assert [stat.S_IMODE((project / name).stat().st_mode) for name in ("k.cuh", first)] == [0o640, 0o600]


@pytest.mark.parametrize("changed", ["k.cu", "k.cuh"])
@pytest.mark.parametrize("text", ["", "typed meanwhile"])
def test_no_file_is_overwritten_if_one_changed_during_the_search(project, changed, text):
    problem = problem_in(project)
    write_winner(problem.given, problem, project / "run")
    (project / changed).write_text(text)
    before = texts(project)
    with pytest.raises(optiml.InputError, match=re.escape(f"{changed} changed during the search")):
        write_in_place(edited(problem, "k.cuh", "faster"), problem, project / "run", is_lasting=True)
    assert texts(project) == before


def test_the_main_file_never_stands_alone_for_a_winner_that_changed_a_header(project):
    problem, run = problem_in(project), project / "run"
    write_winner(edited(problem, "k.cu", "launch"), problem, run)
    assert sorted(texts(run)) == ["best.cu", "best.diff", "best/k.cu", "best/k.cuh"]
    winner = edited(problem, "k.cuh", "kernel")
    write_winner(winner, problem, run)
    assert sorted(texts(run)) == ["best.diff", "best/k.cu", "best/k.cuh"]
    assert texts(run / "best") == winner


def test_a_runner_up_goes_when_there_is_none_and_a_winner_that_the_user_edited_is_kept(project):
    problem, run = problem_in(project), project / "run"
    write_winner(edited(problem, "k.cu", "close"), problem, run, "runner_up")
    assert "// close" in texts(run)["runner_up.cu"]
    (run / "runner_up.diff").write_text("mine")
    write_winner({}, problem, run, "runner_up")
    assert texts(run) == {"runner_up.diff": "mine"}
    for _ in range(2):
        write_winner(problem.given, problem, run)
        (run / "best.cu").write_text("tuned further")
    assert texts(run, "*.bak") == {"best.cu.1.bak": "tuned further"}


def test_a_winner_that_would_land_on_the_source_or_below_a_file_is_refused_first(project):
    (project / "k.cu").rename(project / "best.cu")
    with pytest.raises(optiml.InputError, match=r"overwrite \S*best\.cu"):
        refuse_overwriting(problem_in(project, "best.cu"), project)
    (project / "run").mkdir()
    (project / "run" / "best").write_text("a program")
    with pytest.raises(optiml.InputError, match=r"overwrite \S*run/best\."):
        refuse_overwriting(problem_in(project, "best.cu"), project / "run")


def test_a_link_in_a_runs_folder_is_not_written_through_and_replies_are_only_moved(project):
    run = project / "run"
    (run / "prompts").mkdir(parents=True)
    (run / "prompts" / "1.md").symlink_to(project / "k.cu")
    write_prompts(run, {1: "prompt"})
    assert (project / "k.cu").read_text() == MAIN
    for reply in ("first", "second"):
        (run / "replies" / "1.md").write_text(reply)
        clear_replies(run, [1])
    assert sorted(texts(run / "replies").values()) == ["first", "second"]


def test_a_file_of_the_users_that_is_named_like_the_journal_is_left_alone(tmp_path):
    (tmp_path / FILE).write_text('{"day": 1}')
    with pytest.raises(optiml.InputError, match="not an OptiML journal"):
        Journal(tmp_path)
    assert (tmp_path / FILE).read_text() == '{"day": 1}'


def test_a_copy_is_shared_only_with_those_who_can_reach_and_read_every_source(project):
    inner = project / "closed" / "k.cu"
    inner.parent.mkdir(0o700)
    inner.write_text(MAIN)
    assert mode_for(project / "run" / "best.cu", [project / "k.cu"]) == SHARED
    assert mode_for(inner.with_name("best.cu"), [inner]) == SHARED
    assert mode_for(project / "best.cu", [project / "k.cu", inner]) == PRIVATE
    assert mode_for(project / "best.cu", []) == PRIVATE  # source text
    (project / FILE).touch()
    write_output(project, project / "report.md", b"open")
    assert stat.S_IMODE((project / "report.md").stat().st_mode) == 0o644
