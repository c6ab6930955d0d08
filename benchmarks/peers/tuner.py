"""OptiML against Kernel Tuner by wall time. Needs a GPU, and `pip install kernel_tuner cupy-cuda13x`.

    python -m benchmarks.peers.tuner [--seconds 13] [--out DIR] [NAME ...]

OptiML goes first, one kernel at a time. Kernel Tuner's searches then run side by side. Each gets as long as OptiML's
whole call took, and half as much again for sharing the cores. Finished steps are not repeated.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.peers.searching import search
from benchmarks.peers.spaces import KERNELS, LEVELS
from benchmarks.workloads import RESULTS, SUITE

STEPS = ("optiml", "tuner", "referee")
_ALLOWANCE = 1.5
_PATIENCE = 3  # times a search's own seconds, for its start and its waits for the GPU


def read(folder: Path, step: str) -> dict:
    path = folder / f"{step}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def run_tuner(*job: object) -> None:
    from benchmarks.peers.tuning import tune

    tune(*job)


def run_tuners(folders: list[Path], seconds: float) -> None:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.peers.tuning", "benchmarks.peers.searching"])
    limits = {folder: _ALLOWANCE * read(folder, "optiml").get("seconds", seconds) for folder in folders}
    jobs = [(level, f.name, limits[f], f) for f in folders for level in LEVELS if not read(f, level)]
    processes = [context.Process(target=run_tuner, args=job) for job in jobs]
    for process in processes:
        process.start()
    deadline = time.monotonic() + _PATIENCE * max(limits.values())
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()


def run_referee(folders: list[Path]) -> None:
    import torch

    from benchmarks.suite import referee
    from benchmarks.suite.cases import CASES

    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor() as pool:
        builds = {
            folder: {
                label: pool.submit(referee.build, path, Path(work, f"{folder.name}_{label}.so"))
                for label, path in [("original", SUITE / f"{folder.name}.cu")]
                + [(each.stem, each) for each in folder.glob("*.cu")]
            }
            for folder in folders
            if not read(folder, "referee")
        }
        built = {folder: {label: job.result() for label, job in jobs.items()} for folder, jobs in builds.items()}
        for folder, libraries in built.items():
            case, row = CASES[folder.name], {"gpu": torch.cuda.get_device_name()}
            inputs = case.make("cuda", **case.sizes)
            for label, library in libraries.items():
                if library and all(referee.error(library, case, s) <= case.tolerance for s in (case.sizes, case.odd)):
                    row[label] = referee.milliseconds(referee.bind(library, inputs))
            (folder / "referee.json").write_text(json.dumps(row))
            print(folder.name, row, flush=True)


def table(folders: list[Path]) -> None:
    print("| Kernel | Original | OptiML | Knobs | Ratio | Tried | Rewritten | Ratio | Tried | Seconds |")
    print("|---|" + "--:|" * 9)
    ratios = {level: [] for level in LEVELS}
    for folder in folders:
        ms = read(folder, "referee")
        if missing := [label for label in ("original", "optiml", *LEVELS) if label not in ms]:
            print(f"| {folder.name} | missing or wrong: {', '.join(missing)} |")
            continue
        cells = [folder.name, f"{ms['original']:.4g}", f"{ms['optiml']:.3g}"]
        for level in LEVELS:
            ratios[level].append(ms[level] / ms["optiml"])
            tried = "{tried} of {size}".format(**read(folder, level))
            cells += [f"{ms[level]:.3g}", f"{ratios[level][-1]:.2f}x", tried]
        print(f"| {' | '.join(cells)} | {read(folder, 'optiml')['seconds']:.1f} |")
    for level, found in ratios.items():
        if found:
            print(f"Against {level}: geometric mean {statistics.geometric_mean(found):.2f}x, least {min(found):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=KERNELS)
    parser.add_argument("--seconds", type=float, default=13)
    parser.add_argument("--out", type=Path, default=RESULTS / "peers")
    parser.add_argument("--only", choices=(*STEPS, "table"))
    options = parser.parse_args()
    folders, steps = [options.out / name for name in options.names], [options.only] if options.only else STEPS
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        if "optiml" in steps and not read(folder, "optiml"):
            search(folder.name, options.seconds, folder)
    if "tuner" in steps:
        run_tuners(folders, options.seconds)
    if "referee" in steps:
        run_referee(folders)
    if options.only in (None, "referee", "table"):
        table(folders)


if __name__ == "__main__":
    main()
