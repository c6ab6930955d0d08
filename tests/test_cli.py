import io
import json
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console
from typer.testing import CliRunner

from optiml.cli import app
from optiml.cli.options import as_keywords, numbers
from optiml.core.records import Verdict
from optiml.report.terminal import show_verdict
from tests.support import SUITE

RELU = SUITE / "relu.cu"


def run(*words, cwd=None):
    return subprocess.run([sys.executable, "-m", "optiml", *map(str, words)], capture_output=True, text=True, cwd=cwd)


def test_optimize_prints_one_object_and_writes_the_winner(tmp_path):
    options = ["--arg", "n=1<<18", "--device", "cpu", "--candidates", 1, "--json"]
    done = run("optimize", SUITE / "reduce_sum.cu", *options, "--out", tmp_path / "run")
    result = json.loads(done.stdout)
    assert (done.returncode, result["evidence"], result["workloads"][0]["workload"]) == (0, "predicted", "n=262144")
    assert result["speedup"] > 5
    assert (tmp_path / "run" / "best.cu").read_text() == result["source"]
    assert done.stderr.startswith("Studying the original\n")
    assert "best so far" in done.stderr


def test_check_reads_npy_files_and_exits_with_the_verdict(tmp_path):
    np.save(tmp_path / "x.npy", np.linspace(-1, 1, 1000, dtype=np.float32))
    options = ["--arg", f"x={tmp_path / 'x.npy'}", "--arg", "n=1e3", "--device", "cpu"]
    good, bad = (run("check", RELU, other, *options, "--json") for other in (RELU, SUITE / "wrong/relu.identity.cu"))
    assert (good.returncode, json.loads(good.stdout)["caveats"]) == (0, [])
    assert (bad.returncode, json.loads(bad.stdout)["status"]) == (1, "failed")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["nowhere.cu"], 2, "Cannot read"),
        ([RELU, "--arg", "n"], 2, "NAME=VALUE"),
        ([RELU, "--arg", "n=2^20"], 2, "not a number"),
        ([RELU, "--arg", "x=nowhere.npy"], 2, "cannot read nowhere.npy"),
        ([RELU, "--device", "cuda:99"], 3, "GPUs were found"),
    ],
)
def test_an_error_is_one_message_without_a_traceback(tmp_path, words, status, message):
    done = run("optimize", *words, cwd=tmp_path)
    assert (done.returncode, done.stderr.removeprefix("Studying the original\n").count("\n")) == (status, 1)
    assert message in done.stderr
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.parametrize(
    ("text", "values"),
    [("0xff", (255,)), ("1<<0x1f", (2**31,)), ("0.5f,1e-3f", (0.5, 1e-3)), ("1.f/4", (0.25,)), ("max(1,2),3", (2, 3))],
)
def test_a_number_is_read_as_in_c(text, values):
    assert numbers("--arg", text) == values


def test_an_error_that_names_keywords_gives_their_flags_too():
    done = CliRunner().invoke(app, ["optimize", str(RELU), "--block", "x"])
    assert (done.exit_code, done.stderr.splitlines()[-1].startswith("On the command line: --")) == (2, True)


def test_an_index_range_reaches_the_library_as_it_was_typed():
    assert as_keywords({"arg": ["ids=randint(0, n / 2)", "n=8"]})["args"] == {"ids": "randint(0, n / 2)", "n": 8}


def test_the_users_file_is_never_the_one_written(tmp_path):
    (tmp_path / "best.cu").write_text(RELU.read_text())
    done = run("optimize", "best.cu", "--out", ".", cwd=tmp_path)
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)


def test_doctor_finds_nvcc_and_gives_a_remedy_for_whatever_is_missing():
    done = run("doctor", "--json")
    findings = json.loads(done.stdout)
    assert (done.returncode, "nvcc" in findings["nvcc"]["found"]) == (0, True)
    assert all(each["found"] or each["remedy"] for each in findings.values())


def test_a_reason_is_shown_as_text():
    console = Console(file=io.StringIO())
    show_verdict(console, Verdict("failed", "y[bold]x[/i] \x1b[2J"))
    assert console.file.getvalue() == "failed: y[bold]x[/i] \ufffd[2J\n"
