"""How large the reports of 5,000 candidates are, and how soon Chromium shows them.

    python benchmarks/views.py [FOLDER]

The runs are made up: a recorded run's candidates with their counters, over and over, in a random tree. Every
fifth program has 60 lines that no other has, as a model's rewrite would. One run is a single search. The other is an
application of 20 kernels in five files of 1,000 lines, each kernel with its own search and edit.
"""

import random
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import optiml
from optiml.core.application import ApplicationRun, Change, KernelReport, Project
from optiml.core.records import Speedup
from optiml.report.application import Application
from optiml.report.application_pages import report_html

CANDIDATES, KERNELS, KERNELS_PER_FILE, LINES_PER_KERNEL = 5000, 20, 4, 250
RECORDED = Path(__file__).parents[1] / "tests" / "report" / "rms_norm_run"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"


def made_up_lines(count: int, rng: random.Random) -> str:
    return "".join(f"    sum{rng.randrange(999)} += x[{rng.getrandbits(40)} + i] * w[i];\n" for _ in range(count))


def large_run(candidates: int, seed: int = 0) -> optiml.Result:
    result, rng = optiml.load(RECORDED), random.Random(seed)
    nodes = result._search.nodes
    models, parents = nodes[1:], [node for node in nodes if node.status == "valid"]
    while len(nodes) <= candidates:
        model, parent = rng.choice(models), rng.choice(parents)
        fresh = made_up_lines(60 if len(nodes) % 5 == 0 else 1, rng)
        edit = replace(model.edit, program=model.edit.program.with_source(model.edit.program.source + fresh))
        times = tuple(ms * rng.uniform(1.0, 3.0) for ms in model.milliseconds)
        node = replace(model, id=len(nodes), parent=parent, edit=edit, milliseconds=times, confirmation=None)
        nodes.append(node)
        if node.status == "valid" and node.depth < 6:
            parents.append(node)
    return result


def large_application() -> Application:
    rng, given, kernels, searches = random.Random(0), {}, [], {}
    for index in range(KERNELS):
        name, file = f"kernel_{index}", f"src/part_{index // KERNELS_PER_FILE}.cu"
        result = large_run(CANDIDATES // KERNELS, seed=index)
        before, original = given.get(file, ""), result._search.root.edit.program.source
        given[file] = before + original + made_up_lines(LINES_PER_KERNEL, rng)
        change = Change(file, len(before), len(before + original), result.source.replace("rms_norm", name))
        kernels.append(KernelReport(name, 100, 10.0, 1.0, file, 1, target=name, changes=(change,)))
        searches[name] = result._search
    project, times = Project("solver", "make", ("./solver",)), (Speedup("./solver", 200, 20, 10, 9.9, 10.1),)
    run = ApplicationRun(project, "measured", "H200", tuple(kernels), given, times, stop_reason="candidates")
    return Application(run, searches)


def time_page(browser: Browser, path: Path, button: str) -> None:
    """From asking for the page until it is painted, and the same for a press of the button."""
    opening, working, pressing = [], [], []
    for _ in range(5):
        page = browser.new_page()
        start = time.perf_counter()
        page.goto(path.resolve().as_uri())
        page.wait_for_function("() => 'ready' in document.body.dataset")
        page.evaluate(PAINTED)
        opening.append(time.perf_counter() - start)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        metrics = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
        working.append(metrics["ProcessTime"])
        target = page.locator(f"button:text-is('{button}')").element_handle()
        start = time.perf_counter()
        target.dispatch_event("click")
        page.wait_for_function("() => document.querySelector('.om-node')")
        page.evaluate(PAINTED)
        pressing.append(time.perf_counter() - start)
        page.close()
    for what, seconds in (("opening", opening), ("its renderer's CPU time", working), (f"pressing {button}", pressing)):
        print(f"  {what}: {statistics.median(seconds):.2f} s (median of 5; slowest {max(seconds):.2f} s)")


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp())
    folder.mkdir(parents=True, exist_ok=True)
    application, run = large_application(), large_run(CANDIDATES)
    reports = [
        (folder / "application.html", lambda path: path.write_text(report_html(application)), "kernel_7"),
        (folder / "search.html", run.report, "Expand"),
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        for path, write, button in reports:
            start = time.perf_counter()
            write(path)
            print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB, written in {time.perf_counter() - start:.1f} s")
            time_page(browser, path, button)


if __name__ == "__main__":
    main()
