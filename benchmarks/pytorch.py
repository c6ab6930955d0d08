"""The PyTorch examples, end to end on a GPU.

    python -m benchmarks.pytorch [inline] [problem] [--candidates N] [--out DIR]

`inline` optimizes a load_inline file, builds the file that comes back with PyTorch, and compares and times the two.
`problem` optimizes a plain answer to a problem file against its model, and times the ModelNew file.
"""

import argparse
import runpy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import optiml
from optiml.inputs.pytorch import kernelbench
from optiml.inputs.pytorch.kernelbench.timing import interleaved_medians

EXAMPLES = Path(__file__).parents[1] / "examples" / "pytorch"
SHAPES = [(8192, 2048), (1, 1), (37, 1001), (3, 5, 64), (2, 70000)]


def inline(given):
    source = EXAMPLES / "softmax_inline.py"
    renamed = given.out / "as_given.py"  # two extensions of one name cannot be loaded together
    renamed.write_text(source.read_text().replace("row_softmax", "row_softmax_as_given"))
    with ThreadPoolExecutor(1) as background:
        before = background.submit(runpy.run_path, str(renamed), run_name="as_given")
        if given.returned is None:
            sizes, folder = dict(zip(("rows", "cols"), SHAPES[0], strict=True)), given.out / "inline"
            result = optiml.optimize(source, sizes, device="cuda", candidates=given.candidates, run_dir=folder)
            print(result, *result.assumptions, sep="\n  ", flush=True)
        new = runpy.run_path(str(given.returned or given.out / "inline" / "best.py"))["Softmax"]()
        old = before.result()["Softmax"]()
    print("PyTorch built both files.", flush=True)
    for shape in SHAPES:
        x = torch.randn(shape, device="cuda")
        for view in (x, x.transpose(0, -1), x.flatten()[1:][:4000] if x.numel() > 1 else x):
            torch.testing.assert_close(new(view), old(view), rtol=2e-4, atol=0)  # the given sum is serial
    print(f"The outputs agree at {len(SHAPES)} shapes, and on transposed and offset views.", flush=True)
    x = torch.randn(SHAPES[0], device="cuda")
    calls = {"given": lambda: old(x), "returned": lambda: new(x), "torch.softmax": lambda: x.softmax(-1)}
    times = interleaved_medians(torch, calls)
    print(torch.cuda.get_device_name(), {name: round(ms, 4) for name, ms in times.items()}, "ms")
    print(f"{times['given'] / times['returned']:.1f}x as PyTorch calls them", flush=True)


def problem(given):
    bench = kernelbench.read_problem(EXAMPLES / "gated_norm_problem.py")
    task = {"reference": bench.reference, "device": "cuda", "run_dir": given.out / "problem", **bench.task}
    result = optiml.optimize(EXAMPLES / "gated_norm.cu", bench.args, candidates=given.candidates, **task)
    print(result, flush=True)
    print(
        *kernelbench.write_answer(bench, result.source, result._search.started, given.out / "problem"),
        sep="\n",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["inline", "problem"])
    parser.add_argument("--candidates", type=int, default=4)
    parser.add_argument("--returned", type=Path, help="the best.py of an earlier `inline`, to spare the search")
    parser.add_argument("--out", type=Path, help="keeps the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.out = options.out or Path(scratch)
        options.out.mkdir(parents=True, exist_ok=True)
        for part in options.parts:
            {"inline": inline, "problem": problem}[part](options)
