"""The client against `transformers serve`, with a model far too small to help.

pip install torch "transformers[serving]" requests && pytest -m server
"""

import os
import shutil
import socket
import subprocess
import time

import pytest

import optiml
from tests.test_api import STRIDED

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
pytestmark = [
    pytest.mark.server,
    pytest.mark.skipif(not shutil.which("transformers"), reason="needs the `transformers` command"),
]


@pytest.fixture
def server(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["transformers", "serve", MODEL, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        try:
            while True:
                assert process.poll() is None, "the server ended"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
            monkeypatch.delenv("OPENAI_API_KEY", raising=False)
            yield
        finally:
            process.kill()


def test_useless_replies_leave_the_rewrites_result(server):
    options = {"args": {"rows": 4096, "cols": 4096}, "candidates": 8, "device": "cpu"}
    # It rambles until the limit, which on one core would take an hour.
    result = optiml.optimize(STRIDED, model=MODEL, prompts=1, max_tokens=100, **options)
    print(result.trials[["proposer", "title", "status", "reason"]].to_string(), result.cost, result.assumptions)
    assert result.cost["input_tokens"] > 1000
    assert "model" not in set(result.trials.query("winner").proposer)
    assert result.speedup > 0.95 * optiml.optimize(STRIDED, **options).speedup > 1.5
