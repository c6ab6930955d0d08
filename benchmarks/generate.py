"""Three kernels from descriptions, with a model that answers through ask and tell. Needs a GPU.

    python benchmarks/generate.py [NAME ...]

Run it once for the prompts, and again when each run's replies/ holds their answers.
"""

import argparse
from pathlib import Path

import numpy as np
from workloads import HERE, RESULTS

import optiml
from optiml.core.errors import AwaitingReplies
from optiml.runner.prompt_files import waiting_replies


def divergence(p, q, rows, classes, **_):
    def logarithms(logits):
        shifted = logits.reshape(rows, classes) - logits.reshape(rows, classes).max(1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))

    return {"out": (np.exp(logarithms(p)) * (logarithms(p) - logarithms(q))).sum(1)}


COMMISSIONS = {
    "divergence": {
        "description": "p and q hold logits, one row of `classes` for each of `rows`. out[r] is the Kullback-Leibler "
        "divergence KL(softmax(p[r]) || softmax(q[r])), in nats.",
        "signature": "void divergence(const float* p, const float* q, float* out, int rows, int classes)",
        "args": {"rows": 4096, "classes": 2048},
        "reference": divergence,
        "drafts": 2,
    },
    "median": {
        "description": "A 3x3 median filter of a row-major image. A neighbour outside the image takes the value of the "
        "nearest pixel inside it.",
        "signature": "void median3(const float* image, float* out, int height, int width)",
        "args": {"height": 4096, "width": 4096},
        "drafts": 3,
    },
    "pytorch": {"description": HERE.parent / "examples" / "pytorch" / "gated_norm_problem.py", "drafts": 2},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=COMMISSIONS)
    parser.add_argument("--out", type=Path, default=RESULTS / "generate")
    options = parser.parse_args()
    for name in options.names:
        run = options.out / name
        if run.exists():
            optiml.tell(run, waiting_replies(run, optiml.ask(run)), resume=False)
        try:
            result = optiml.generate(**COMMISSIONS[name], model="ask", device="cuda", candidates=4, run_dir=run)
        except AwaitingReplies as waiting:
            print(f"{name}: {waiting}")
        else:
            print(f"{name}: {result}, {result.workloads[0]}", *result.assumptions, sep="\n  ")


if __name__ == "__main__":
    main()
