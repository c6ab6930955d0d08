"""How large the report of a 2,000-candidate run is, and how soon Chromium shows it.

    python benchmarks/views.py [FOLDER]

The run is made up: the recorded example's candidates with their counters, over and over, in a random tree. Every
fifth program has 60 lines that no other has, as a model's rewrite would.
"""

import random
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

import optiml

NODES = 2000
RECORDED = Path(__file__).parents[1] / "examples" / "recorded_run"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def large_run() -> optiml.Result:
    result, rng = optiml.load(RECORDED), random.Random(0)
    nodes = result._search.nodes
    models, parents = nodes[1:], [node for node in nodes if node.status == "valid"]
    while len(nodes) < NODES:
        model, parent = rng.choice(models), rng.choice(parents)
        lines = 60 if len(nodes) % 5 == 0 else 1
        fresh = "".join(f"    sum{rng.randrange(999)} += x[{rng.getrandbits(40)} + i] * w[i];\n" for _ in range(lines))
        edit = replace(model.edit, program=model.edit.program.with_source(model.edit.program.source + fresh))
        times = tuple(ms * rng.uniform(1.0, 3.0) for ms in model.milliseconds)
        node = replace(model, id=len(nodes), parent=parent, edit=edit, milliseconds=times, confirmation=None)
        nodes.append(node)
        if node.status == "valid" and node.depth < 6:
            parents.append(node)
    return result


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp())
    result, start = large_run(), time.perf_counter()
    path = result.report(folder / "large.html").resolve()
    print(f"{NODES} nodes: {path.stat().st_size / 1e6:.2f} MB, written in {time.perf_counter() - start:.2f} s")
    opening, expanding = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        painted = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"
        for _ in range(5):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-ready]")
            page.evaluate(painted)
            opening.append(time.perf_counter() - start)
            start = time.perf_counter()
            page.get_by_role("button", name="Expand").dispatch_event("click")
            page.evaluate(painted)
            expanding.append(time.perf_counter() - start)
            page.close()
    for what, seconds in (("opens", opening), ("expands every branch", expanding)):
        print(f"{what} in {statistics.median(seconds):.2f} s (median of 5; slowest {max(seconds):.2f} s)")


if __name__ == "__main__":
    main()
