"""How time and memory grow with the source: python -m benchmarks.source_size [--times 1 10 100] [--search].

The usual size is 250 lines: one launcher to optimize, among a dozen other kernels with their launchers and constants.
Each figure is processor time, clang's worker included, and the peak of Python's allocations. With --search, `optimize`
runs whole on the CPU.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from optiml import rewrites
from optiml.core.errors import InputError
from optiml.core.records import Terms
from optiml.emulator import ptx
from optiml.inputs.excerpt import cut_to_entry
from optiml.inputs.problem import read_problem
from optiml.llm.replies import read_reply
from optiml.source import read
from optiml.source.clang import client
from optiml.toolchain.build import build
from optiml.toolchain.cards import card_named

PART = """
#define WIDTH_{n} 128
constexpr float GAIN_{n} = 1.{n}f;

// Scales the sum of each row.
__global__ void sum_{n}(const float* x, float* y, int rows, int cols) {{
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0.0f;
    for (int c = 0; c < cols; c++) {{
        sum += x[row * cols + c];
    }}
    y[row] = sum * GAIN_{n};
}}

void run_{n}(const float* x, float* y, int rows, int cols) {{
    int blocks = (rows + WIDTH_{n} - 1) / WIDTH_{n};
    sum_{n}<<<blocks, WIDTH_{n}>>>(x, y, rows, cols);
}}
"""
PARTS, SIZES = 13, {"rows": 8192, "cols": 1024}


def seconds():
    return time.process_time() + client._workers(os.getpid()).run(time.process_time)


def cost(work):
    figures = []
    for tracing in (False, True):
        read.cache_clear(), ptx.parse.cache_clear(), client._parse.cache_clear()
        tracemalloc.start() if tracing else None
        start = seconds()
        work()
        figures.append(tracemalloc.get_traced_memory()[1] / 1e6 if tracing else seconds() - start)
        tracemalloc.stop()
    return "{:.3f} s, {:.1f} MB".format(*figures)


def whole_search(text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "k.cu")).write_text(text)
        command = [sys.executable, "-m", "optiml", "optimize", path, "--entry", "run_0", "--device", "cpu"]
        command += ["--candidates", "1", "--out", f"{folder}/run", *(f"--arg={n}={v}" for n, v in SIZES.items())]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OPTIML_CACHE": f"{folder}/cache"})
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return f"{seconds:.0f} s, {after.ru_maxrss / 1e3:.0f} MB in the largest process"


def measure(times, search):
    text = "".join(PART.format(n=n) for n in range(PARTS * times))
    print(f"{times}x: {text.count(chr(10))} lines, {len(text) / 1e3:.0f} kB", flush=True)

    def entry():
        return read_problem(text, None, {"entry": "run_0"}, 0, Path()).entry().program

    program, terms = entry(), Terms(card_named("H100"), (SIZES,))
    reply = f"```cuda\n{text.replace('0.0f', '0', 1)}```"
    steps = {"reading": entry, "a reply": lambda: read_reply(program, reply)}
    if times <= 100:
        code = build(program, "90a").ptx
        steps["the PTX"] = lambda: [function.body for function in ptx.parse(code).functions.values()]
        problem = read_problem(text, None, {"entry": "run_0"}, 0, Path())
        steps["the cut"] = lambda: cut_to_entry(problem, "90a", on_gpu=False)
        cut = steps["the cut"]().entry().program
        steps["the moves of the cut"] = lambda: rewrites.moves(cut, terms)
        steps["the moves of the whole"] = lambda: rewrites.moves(program, terms)
    for name, work in steps.items():
        print(f"  {name}: {cost(work)}", flush=True)
    if search:
        print(f"  a search: {whole_search(text)}", flush=True)


def refusal(text):
    start = time.process_time()
    try:
        read_problem(text, None, {}, 0, Path()).entry()
    except InputError as error:
        return f"{time.process_time() - start:.3f} s: {error}"
    raise AssertionError("it was accepted")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--search", action="store_true")
    given = parser.parse_args()
    for each in given.times:
        measure(each, given.search)
    macros = "".join(f"#define A{n} A{n + 1} A{n + 1}\n" for n in range(64))
    for each in (PART * 20_000, "int x = " + "(" * 1_000_000 + ";", f"{macros}__global__ void k() {{ A0; }}"):
        print("refused in", refusal(each))
