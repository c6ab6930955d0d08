"""Ask and tell, as someone whose model is not on this machine uses them."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import optiml
from optiml.cli import app
from optiml.core.journal import FILE
from optiml.runner.prompt_files import read_replies

SOURCE = """__global__ void scale(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x, c = blockIdx.y;
    if (r < rows) y[r * cols + c] = 2 * x[r * cols + c];
}
void run(const float* x, float* y, int rows, int cols) {
    scale<<<dim3((rows + 63) / 64, cols), 64>>>(x, y, rows, cols);
}
"""
REPLY = """Strategy: One flat pass
Neighbouring threads take neighbouring elements.
```cuda
constexpr int THREADS = 32;  // try: 256
__global__ void scale(const float* x, float* y, int n) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
void run(const float* x, float* y, int rows, int cols) {
    scale<<<(rows * cols + THREADS - 1) / THREADS, THREADS>>>(x, y, rows * cols);
}
```
"""


def optiml_command(*words, status=0):
    done = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def test_a_run_is_asked_here_told_elsewhere_and_resumed_from_its_folder_alone(device, tmp_path):
    first, second = tmp_path / "here", tmp_path / "some where"
    args = {"x": np.arange(2048 * 2048, dtype="f"), "rows": 2048, "cols": 2048}
    options = {"model": "ask", "prompts": 1, "candidates": 2, "device": device}
    result = optiml.optimize(SOURCE, args, run_dir=first, **options)
    assert (result.stop_reason, result.source) == ("waiting", SOURCE)
    ((id, prompt),) = optiml.ask(first).items()
    assert SOURCE in prompt
    assert "uncoalesced" in prompt
    assert "quartiles 1e+06, 2.1e+06 and 3.1e+06" in prompt

    shutil.move(first, second)
    shutil.rmtree(second / "prompts")
    assert f"{id}.md" in optiml_command("ask", second).stdout
    assert (second / "prompts" / f"{id}.md").read_text() == prompt
    before = (second / FILE).read_bytes()
    assert "No replies were found" in optiml_command("tell", second, status=2).stderr
    for replies, message in [
        ({id: REPLY, 99: REPLY}, "99 is not open"),
        ({id: " "}, "empty"),
        ({id: prompt}, "itself"),
    ]:
        with pytest.raises(optiml.InputError, match=message):
            optiml.tell(second, replies)
    assert (second / FILE).read_bytes() == before

    (second / "replies" / f"{id}.md").write_text(REPLY, encoding="utf-16", newline="\r\n")
    assert json.loads(optiml_command("tell", second, "--no-resume", "--json").stdout) == {"stored": [id]}
    with pytest.raises(optiml.InputError, match="another reply already"):
        optiml.tell(second, {id: "Something else"})
    done = json.loads(optiml_command("tell", second, "--json").stdout)
    assert done["edits"] == ["One flat pass", "Try a listed value (THREADS=256)"]
    assert (done["stop_reason"], list((second / "prompts").iterdir())) == ("candidates", [])
    assert (second / "best.cu").read_text() == done["source"]

    optiml_command("export", second, tmp_path / "rows.jsonl")
    (row,) = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    assert (row["prompt"], row["reply"].split(), row["verdict"]) == (prompt, REPLY.split(), "valid")
    assert row["reward"] == pytest.approx(np.log(row["speedup"]), abs=0.05)


def test_asking_needs_a_folder_and_telling_makes_none(tmp_path):
    with pytest.raises(optiml.InputError, match="Pass run_dir="):
        optiml.optimize(SOURCE, model="ask")
    with pytest.raises(optiml.InputError, match="holds no OptiML run"):
        optiml.tell(tmp_path / "mistyped", {1: REPLY})
    assert not (tmp_path / "mistyped").exists()


def test_a_budget_that_cannot_apply_is_pointed_out(tmp_path, caplog):
    for budget, words in [({"seconds": -1}, "no limit"), ({"candidates": 5, "resume": False}, "there is none")]:
        with pytest.raises(optiml.InputError, match=words):
            optiml.tell(tmp_path, {1: REPLY}, **budget)
    with pytest.raises(optiml.InputError, match="Pass run_dir="):
        optiml.optimize(SOURCE, model="ask", dollars=2)
    assert "this run names none" in caplog.text


def test_reply_files_must_name_their_prompt_once(tmp_path):
    for name in ("reply.md", "7.md", "7.md.txt"):
        (tmp_path / name).write_text("a reply")
    assert read_replies([tmp_path / "7.md.txt"]) == {7: "a reply"}
    with pytest.raises(optiml.InputError, match="which prompt"):
        read_replies([tmp_path / "reply.md"])
    with pytest.raises(optiml.InputError, match="Two files"):
        read_replies([tmp_path / "7.md", tmp_path / "7.md.txt"])
