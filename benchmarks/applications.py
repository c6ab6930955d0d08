"""Optimize the applications in apps/. On a GPU, their referee then checks and times the patches, on `others` too.

python benchmarks/applications.py --out FOLDER [--seconds S] [--together] [--kernel PATTERN] [NAME ...]

With --together they share the cores and take turns on the GPU. The times stay sound, and each search gets less done.
"""

import argparse
import functools
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import optiml

APPS = Path(__file__).with_name("apps")
COMMANDS = json.loads((APPS / "apps.json").read_text())


def optimize(options, name):
    """Leaves NAME.patch, and returns what was reported."""
    start, commands = time.monotonic(), {key: COMMANDS[name][key] for key in ("build", "run")}
    limits = {"seconds": options.seconds, "kernels": options.kernel, "learn": False}
    try:
        result = optiml.optimize(APPS / name, **commands, **limits, run_dir=options.out / name)
    except optiml.OptimlError as error:
        print(f"{name}: {error}", flush=True)
        return {"reported": 1.0, "seconds": time.monotonic() - start}
    row = {"reported": result.speedup, "seconds": time.monotonic() - start, "evidence": result.evidence}
    (options.out / f"{name}.patch").write_text(result.diff)
    kernels = result.kernels[["kernel", "ms", "patched_ms", "reason"]].head(10).to_string(max_colwidth=90)
    print(f"{name}: {result} in {row['seconds']:.0f} s", *result.edits, kernels, sep="\n", flush=True)
    return row


def refereed(names, out):
    """For each application, the speedup of its `run` command and of each of its `others`; None where it is wrong."""
    sys.path.insert(0, str(APPS))
    import referee

    def built(name, label):
        patch = out / f"{name}.patch"
        wanted = patch if label == "patched" and patch.exists() else None
        return referee.build(APPS / name, Path(work, f"{name}-{label}"), COMMANDS[name]["build"], wanted)

    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(2 * len(names)) as threads:
        jobs = {name: {each: threads.submit(built, name, each) for each in ("original", "patched")} for name in names}
        folders = {name: {label: job.result() for label, job in both.items()} for name, both in jobs.items()}
        for name in names:
            commands = [COMMANDS[name]["run"], *COMMANDS[name]["others"]]
            times = [referee.measure({"run": each, "others": []}, folders[name]) for each in commands]
            yield name, [each["original"] / each["patched"] if "patched" in each else None for each in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(COMMANDS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--kernel", action="append")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    count, context = len(options.names) if options.together else 1, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context) as processes:
        rows = dict(zip(options.names, processes.map(functools.partial(optimize, options), options.names), strict=True))
    if not any(row.get("evidence") == "measured" for row in rows.values()):
        return
    for name, speedups in refereed(options.names, options.out):
        row = rows[name] = rows[name] | {"referee": speedups[0], "others": speedups[1:]}
        figures = ", ".join(f"{each:.2f}x" if each else "WRONG" for each in speedups)
        print(
            f"{name}: reported {row['reported']:.2f}x in {row['seconds']:.0f} s; run and others {figures}", flush=True
        )
        (options.out / "results.json").write_text(json.dumps(rows, indent=1))
    run = statistics.geometric_mean(row["referee"] or 1 for row in rows.values())
    others = statistics.geometric_mean(each or 1 for row in rows.values() for each in row["others"])
    print(f"In geometric mean: {run:.2f}x, and {others:.2f}x on the others")


if __name__ == "__main__":
    main()
