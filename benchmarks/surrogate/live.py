"""Search four kernels with skipping and without. Needs a GPU that nothing else is using.

    python -m benchmarks.surrogate.live [--candidates 50] [--out DIR] [NAME ...]

Each kernel is forecast by a model that was trained without it. The search that skips goes first, so the other finds
some of its builds cached. Finished searches are not run again.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path

import optiml
from benchmarks.surrogate.folds import fold_of, model_file
from benchmarks.workloads import RESULTS, SUITE, arguments
from optiml.core import events
from optiml.core.journal import read_journal
from optiml.search import fold
from optiml.search.skip_policy import savings
from optiml.surrogate.learned import FILE

KERNELS = ("softmax", "conv2d", "transpose", "matmul")


def search(name: str, run_dir: Path, candidates: int, skip: bool) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["OPTIML_HOME"] = home
        shutil.copy(model_file(fold_of(name)), Path(home) / FILE)
        source, args = SUITE / f"{name}.cu", arguments(SUITE, name)
        optiml.optimize(source, args, device="cuda", candidates=candidates, skip=skip, run_dir=run_dir)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=KERNELS)
    parser.add_argument("--candidates", type=int, default=50)
    parser.add_argument("--out", type=Path, default=RESULTS / "surrogate" / "live")
    options = parser.parse_args()
    print("| Kernel | Skipping | Winner, ms | Candidates | GPU runs | GPU seconds | Wall seconds | Wrong audits |")
    print("|---|---|" + "--:|" * 6)
    answers = []
    for name in options.names:
        for skip in (True, False):
            run_dir = options.out / f"{name}-{'skip' if skip else 'all'}"
            if not (run_dir / "best.cu").exists():
                search(name, run_dir, options.candidates, skip)
            result, entries = optiml.load(run_dir), read_journal(run_dir)
            cost, saved = result.cost, savings(fold.replay(entries))
            answers += [event for _, event in entries]
            print(
                f"| {name} | {'on' if skip else 'off'} | {result.workloads[0].milliseconds:.4f} | {cost['candidates']} "
                f"| {cost['gpu_runs']} | {cost['gpu_seconds']:.1f} | {cost['seconds']:.1f} "
                f"| {f'{saved.wrong_audits} of {saved.audits}' * skip} |",
                flush=True,
            )
    for kind in (events.Measured, events.Profiled, events.Confirmed):
        seconds = [each.gpu_seconds for each in answers if isinstance(each, kind)]
        print(f"{kind.__name__}: {len(seconds)}, median {statistics.median(seconds or [0]):.3f} s")


if __name__ == "__main__":
    main()
