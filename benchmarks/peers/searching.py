"""One search by OptiML, and how its candidates are counted."""

import json
import time
from pathlib import Path

import optiml
from benchmarks.workloads import SUITE, arguments
from optiml.core.events import Started, Stopped
from optiml.core.journal import read_journal
from optiml.search import fold


def search(name: str, seconds: float, out: Path) -> None:
    """It skips nothing, since the shipped surrogate was trained on these kernels, and recalls no earlier run."""
    source, run_dir, start = SUITE / f"{name}.cu", out / "run", time.perf_counter()
    result = optiml.optimize(
        source, arguments(SUITE, name), device="cuda", seconds=seconds, skip=False, learn=False, run_dir=run_dir
    )
    wall, at = time.perf_counter() - start, {type(event): when for when, event in read_journal(run_dir)}
    summary = {"seconds": wall, "search_seconds": at[Stopped] - at[Started], "tried": len(timed_sources(run_dir))}
    (out / "optiml.cu").write_text(result.source)
    (out / "optiml.json").write_text(json.dumps(summary))
    print(name, result, summary, flush=True)


def timed_sources(run_dir: Path) -> list[str]:
    """The candidates that were built, passed their check and were timed. No two compile to the same code."""
    nodes = fold.replay(read_journal(run_dir)).nodes[1:]
    return [node.edit.program.source for node in nodes if node.milliseconds and node.verdict.status == "passed"]
