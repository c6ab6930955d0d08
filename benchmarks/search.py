"""Optimize a tier of kernels with no model, then have the referee time the winners beside PyTorch. Needs a GPU.

    python benchmarks/search.py suite|unseen|oneshot [--seconds 15] [--out DIR] [NAME ...]

`oneshot` starts from the tuned files instead of the plain ones. Finished kernels are not searched again. No search
learns from another. The shipped surrogate was trained on these kernels, so it skips more surely here than on new code.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import RESULTS, SUITE, UNSEEN, arguments, scalars

import optiml
from optiml.core.events import Started, Stopped
from optiml.core.journal import read_journal

TIERS = {"suite": (SUITE, SUITE), "unseen": (UNSEEN, UNSEEN), "oneshot": (SUITE, SUITE / "oneshot")}


def search(tier: str, name: str, out: Path, seconds: float) -> None:
    cases, sources = TIERS[tier]
    summary = out / f"{name}.json"
    if summary.exists():
        return
    args, start = arguments(cases, name), time.perf_counter()
    try:
        source, run_dir = sources / f"{name}.cu", out / "runs" / name
        result = optiml.optimize(source, args, device="cuda", seconds=seconds, learn=False, run_dir=run_dir)
    except optiml.OptimlError as error:
        print(f"{name}: {error}", flush=True)
        return
    row = {"speedup": result.speedup, "wall": time.perf_counter() - start, "edits": result.edits, **result.cost}
    (out / "tuned" / f"{name}.cu").write_text(result.source)
    summary.write_text(json.dumps(row))
    print(f"{name}: {result} in {row['wall']:.1f} s, {result.workloads[0].milliseconds:.4f} ms", flush=True)


def rate(run_dir: Path) -> float:
    """Candidates built, checked and timed for each second of search, preparation and confirmation aside."""
    if not run_dir.exists():
        return 0.0
    at = {type(event): seconds for seconds, event in read_journal(run_dir)}
    return (optiml.load(run_dir).trials.measured_ms.notna().sum() - 1) / (at[Stopped] - at[Started])


def referee(tier: str, names: list[str], out: Path, *flags: str) -> dict:
    cases, sources = TIERS[tier]
    folder = out / "originals"
    shutil.copytree(sources, folder, dirs_exist_ok=True, ignore=lambda _, files: [f for f in files if ".cu" not in f])
    shutil.copy(cases / "cases.py", folder)
    command = [sys.executable, SUITE / "referee.py", "--suite", folder, "--tuned", out / "tuned", *flags, *names]
    subprocess.run([*command, "--json", out / "referee.json"], check=True)
    return json.loads((out / "referee.json").read_text())


def table(timed: dict, out: Path) -> None:
    print(f"\n{timed['gpu']}, ms by the referee\n")
    print(
        "| Kernel | Original | Best of PyTorch | OptiML | Against PyTorch "
        "| Speedup | As reported | Candidates | Seconds |"
    )
    print("|---|" + "--:|" * 8)
    ratios = []
    for name, row in timed["rows"].items():
        ours = json.loads((out / f"{name}.json").read_text()) if (out / f"{name}.json").exists() else {}
        torch_ms, ms = min(row["eager"], row.get("compiled", row["eager"])), row.get("tuned", row["original"])
        ratios.append(torch_ms / ms)
        wrong = " WRONG" * ("tuned_error" in row and "tuned" not in row)
        print(
            f"| {name}{wrong} | {row['original']:.4g} | {torch_ms:.3g} | {ms:.3g} | {ratios[-1]:.2f}x "
            f"| {row['original'] / ms:.3g}x | {ours.get('speedup', 1):.3g}x | {ours.get('candidates', 0)} "
            f"| {ours.get('wall', 0):.1f} |"
        )
    print(
        f"\nAgainst PyTorch: geometric mean {statistics.geometric_mean(ratios):.3f}x, "
        f"median {statistics.median(ratios):.3f}x"
    )
    rates = [rate(out / "runs" / name) for name in timed["rows"]]
    print(f"Candidates timed a second: median {statistics.median(rates):.1f}, least {min(rates):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tier", choices=TIERS)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument(
        "--jobs", type=int, default=1, help="searches at once; they share the cores and take turns on the GPU"
    )
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--no-referee", action="store_true")
    options = parser.parse_intermixed_args()
    names, out = options.names or list(scalars(TIERS[options.tier][0])), options.out / options.tier
    (out / "tuned").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda name: search(options.tier, name, out, options.seconds), names))
    if not options.no_referee:
        table(referee(options.tier, names, out, *["--compile"] * (options.tier != "oneshot")), out)


if __name__ == "__main__":
    main()
