"""A first run in whatever environment runs this: `python .ci/smoke.py CARD CUDA_MAJOR`, from the repository's root."""

import ctypes
import os
import sys
import tempfile
from pathlib import Path

from typer.testing import CliRunner

import optiml
from optiml.cli import app
from optiml.device.cuda import timing_library
from optiml.toolchain.cards import card_named
from optiml.toolchain.find import toolchain


def command(*words: object) -> None:
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output


def the_example_gains(card: str, run: Path) -> None:
    command("optimize", "examples/rms_norm.cu", "--gpu", card, "--device", "cpu", "--candidates", 1, "--out", run)
    result = optiml.load(run)
    assert result.interval[0] > 1 and len(result.trials) == len(result.tree) == 2, result.trials
    command("report", run, "-o", run / "report.html")
    print(f"CUDA {toolchain().version}, {card}: {result}")


def each_dependency_serves(card: str) -> None:
    """Those that the example does not reach."""
    from optiml import llm, mcp
    from optiml.surrogate import training  # noqa: F401
    from tests.llm.server import Response, error, serve

    for each in app.registered_commands:
        command(each.callback.__name__, "--help")
    mcp.server()
    ctypes.CDLL(str(timing_library(card_named(card).arch)), os.RTLD_NOW)
    answer = Response(body={"output": [{"type": "message", "content": "Two."}]})
    with serve(["One.", error(404, "It is only supported in v1/responses."), answer]):
        client = llm.Client("gpt-4o", is_capped=True)
        assert [client.complete("Count.").text for _ in range(2)] == ["One.", "Two."]


if __name__ == "__main__":
    _, name, major = sys.argv
    assert toolchain().release[0] == int(major), toolchain()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPTIML_HOME"] = folder
        the_example_gains(name, Path(folder) / "run")
        each_dependency_serves(name)
