#!/usr/bin/env python3
"""Check and time patches to whole applications, independently of OptiML. Needs a GPU.

    referee.py [--apps DIR] [--patches DIR ...] [--json FILE] [NAME ...]

Each application is built by its own build command, as it is and with each DIR/NAME.patch. A patch is right if every
command in apps.json prints the original's results. Its time is the GPU time of the "run" command, by clock.py.
"""

import argparse
import json
import math
import shlex
import shutil
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clock import kernel_times

TOLERANCE = 2e-3  # on the printed digests, some of which come from half precision


def build(source: Path, folder: Path, command: str, patch: Path | None) -> Path | None:
    shutil.copytree(source, folder)
    if patch and patch.read_text().strip():
        command = f"git init -q && git apply {shlex.quote(str(patch.resolve()))} && {command}"
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        print(f"{folder.name} does not build:\n{done.stderr[-600:]}")
    return None if done.returncode else folder


def run(folder: Path, command: str) -> tuple[dict, dict[str, float]]:
    """The kernels' times and the printed results; no results if the program failed."""
    times, done = kernel_times(shlex.split(command), cwd=folder, capture_output=True, text=True, timeout=120)
    lines = [line.split() for line in done.stdout.splitlines() if line.startswith("result ")]
    return times, {} if done.returncode else {" ".join(words[1:-1]): float(words[-1]) for words in lines}


def error(expected: dict[str, float], got: dict[str, float]) -> float:
    if not expected or expected.keys() != got.keys():
        return math.inf
    errors = [abs(got[name] - value) / max(abs(value), 1e-30) for name, value in expected.items()]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def measure(app: dict, folders: dict[str, Path | None]) -> dict:
    commands = [app["run"], *app["others"]]
    runs = {label: [run(folder, command) for command in commands] for label, folder in folders.items() if folder}
    row: dict = {}
    for label in folders:
        pairs = zip(runs["original"], runs[label], strict=True) if {"original", label} <= runs.keys() else []
        row[f"{label}_error"] = max((error(old[1], new[1]) for old, new in pairs), default=math.inf)
        if row[f"{label}_error"] <= TOLERANCE:
            row[f"{label}_kernels"] = runs[label][0][0]
            row[label] = sum(ms for _, ms in row[f"{label}_kernels"].values())
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--apps", type=Path, default=Path(__file__).parent)
    parser.add_argument("--patches", type=Path, nargs="*", default=[])
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    apps = json.loads((options.apps / "apps.json").read_text())
    labels = {"original": None, **{folder.name: folder for folder in options.patches}}
    rows = {}
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor() as pool:
        jobs = {
            name: {
                label: pool.submit(
                    build,
                    options.apps / name,
                    Path(work, f"{name}-{label}"),
                    apps[name]["build"],
                    folder and folder / f"{name}.patch",
                )
                for label, folder in labels.items()
                if not folder or (folder / f"{name}.patch").exists()
            }
            for name in options.names or apps
        }
        built = {name: {label: job.result() for label, job in group.items()} for name, group in jobs.items()}
        print(f"{'ms':12}" + "".join(f"{label:>12}" for label in labels))
        for name, folders in built.items():
            row = rows[name] = measure(apps[name], folders)
            cells = [f"{row[label]:.2f}" if label in row else "WRONG" if label in folders else "-" for label in labels]
            print(f"{name:12}" + "".join(f"{cell:>12}" for cell in cells), flush=True)
    for label in list(labels)[1:]:  # A wrong or missing patch scores as the original.
        ratios = [row["original"] / row.get(label, row["original"]) for row in rows.values() if "original" in row]
        print(f"{label}: {statistics.geometric_mean(ratios):.2f}x in geometric mean over {len(ratios)} applications")
    if options.json:
        gpu = subprocess.getoutput("nvidia-smi --query-gpu=name --format=csv,noheader")
        options.json.write_text(json.dumps({"gpu": gpu, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
