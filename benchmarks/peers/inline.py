"""Candidates a minute: OptiML against loops around PyTorch's `load_inline`, on the same cores. Needs a GPU.

    python -m benchmarks.peers.inline [--seconds 60] [--out DIR]

OptiML searches layernorm, and the loops then evaluate its candidates. `load_inline` compiles two files at once, so the
usual loop runs one build for every two cores. The lean loop leaves PyTorch's headers out, and runs one for each core.
Each loop is timed over one full wave of builds. Finished steps are not repeated.
"""

import argparse
import json
import os
import resource
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.peers.searching import search, timed_sources
from benchmarks.peers.tuner import read
from benchmarks.workloads import RESULTS
from optiml.api.limits import DEFAULT_SECONDS

KERNEL = "layernorm"
CORES_PER_BUILD = {"usual": 2, "lean": 1}
BINDINGS = Path(__file__).with_name("bindings")


def built(loop: str, name: str, source: str, folder: str):
    from torch.utils.cpp_extension import load_inline

    common = {"build_directory": tempfile.mkdtemp(dir=folder), "extra_cuda_cflags": ["-O3"]}
    if loop == "lean":
        return load_inline(name, (BINDINGS / "lean.cpp").read_text(), source, no_implicit_headers=True, **common)
    declaration = "void run(torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor, int, int);"
    return load_inline(name, declaration, source + (BINDINGS / "usual.cu").read_text(), functions=["run"], **common)


def evaluate(loop: str, sources: list[str], out: Path) -> None:
    """One check against a reference that is computed beforehand, and the referee's timing."""
    import torch

    from benchmarks.suite.cases import CASES
    from benchmarks.suite.referee import milliseconds

    case, cores, gpu = CASES[KERNEL], len(os.sched_getaffinity(0)), threading.Lock()
    inputs = case.make("cuda", **case.sizes)
    expected = case.reference(**inputs)["y"]
    values = [each.data_ptr() if loop == "lean" and torch.is_tensor(each) else each for each in inputs.values()]

    def is_counted(index: int) -> bool:
        module = built(loop, f"{loop}_{index}", sources[index % len(sources)], folder)
        with gpu:
            inputs["y"].fill_(torch.nan)
            module.run(*values)
            is_right = torch.allclose(inputs["y"], expected, rtol=1e-3, atol=1e-3)
            ms = milliseconds(lambda: module.run(*values))
            print(f"{loop} {index}: right {is_right}, {ms:.3f} ms, at {time.perf_counter() - start:.1f} s", flush=True)
        return is_right

    builds, start, before = max(1, cores // CORES_PER_BUILD[loop]), time.perf_counter(), _childrens_cpu_seconds()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(builds) as pool:
        tried = sum(pool.map(is_counted, range(builds)))
        seconds, cpu_seconds = time.perf_counter() - start, _childrens_cpu_seconds() - before
    summary = {"tried": tried, "seconds": seconds, "cpu_seconds": cpu_seconds, "cores": cores}
    (out / f"{loop}.json").write_text(json.dumps(summary))


def _childrens_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def table(out: Path) -> None:
    rows = {}
    if ours := read(out, "optiml"):
        rows["OptiML, the whole call"] = ours["tried"], ours["seconds"]
        rows["OptiML, while it searches"] = ours["tried"], ours["search_seconds"]
    for loop in CORES_PER_BUILD:
        if theirs := read(out, loop):
            rows[f"`load_inline`, {loop}"] = theirs["tried"], theirs["seconds"]
            rows[f"The same, if no core idled ({loop})"] = theirs["tried"], theirs["cpu_seconds"] / theirs["cores"]
    print("| Loop | Candidates | Seconds | A minute |\n|---|--:|--:|--:|")
    for label, (count, seconds) in rows.items():
        print(f"| {label} | {count} | {seconds:.1f} | {60 * count / seconds:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=DEFAULT_SECONDS)
    parser.add_argument("--out", type=Path, default=RESULTS / "peers")
    parser.add_argument("--only", choices=("optiml", *CORES_PER_BUILD, "table"))
    options = parser.parse_args()
    (out := options.out / KERNEL).mkdir(parents=True, exist_ok=True)
    for step in ("optiml", *CORES_PER_BUILD):
        if options.only not in (None, step) or read(out, step):
            continue
        if step == "optiml":
            search(KERNEL, options.seconds, out)
        else:
            evaluate(step, timed_sources(out / "run"), out)
    table(out)


if __name__ == "__main__":
    main()
