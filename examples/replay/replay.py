"""Ask and tell with no key: model-written replies from a recorded run stand in for a live model.

    python examples/replay/replay.py

exchanges.jsonl is that run's first round on an H200, as `Result.export` wrote it.
"""

import json
import tempfile
from pathlib import Path

import optiml

HERE = Path(__file__).parent
replies = [json.loads(line)["reply"] for line in (HERE / "exchanges.jsonl").read_text().splitlines()]

with tempfile.TemporaryDirectory() as run:
    sizes, assume = {"rows": 256, "cols": 131072, "k": 50}, ["k <= 64", "k <= cols"]
    limits = {"prompts": len(replies), "candidates": 2 * len(replies)}
    optiml.optimize(HERE / "topk.cu", sizes, assume=assume, model="ask", run_dir=run, **limits)
    prompts = optiml.ask(run)  # a live model would read these
    result = optiml.tell(run, dict(zip(prompts, replies, strict=True)))

print(result.trials[["proposer", "title", "status", "speedup", "evidence"]].to_string())
print(result)
