"""Optimize a whole program with three kernels, then build the original and the result with plain nvcc and run both.

python benchmarks/programs.py [--candidates 40] [--out FOLDER]. Needs a GPU.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import optiml
from optiml.toolchain.find import toolchain
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.machine import open_machine

PROGRAM = Path(__file__).parents[1] / "examples" / "programs" / "retrieval.cu"


def run_alone(source, place, folder):
    """What the program prints, and the time that it measures itself."""
    tools = toolchain()
    (folder / "program.cu").write_text(source)
    command = [tools.nvcc, "-O3", f"-arch=sm_{place.card.arch}", f"-L{tools.cudart.parent}", "program.cu"]
    subprocess.run(command, cwd=folder, check=True)
    with gpu_lock(place, alone=True):
        output = subprocess.run(["./a.out"], cwd=folder, check=True, capture_output=True, text=True).stdout
    return " / ".join(output.splitlines()), float(re.search(r"kernels: (\S+) ms", output)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=40)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    result = optiml.optimize(PROGRAM, device="cuda", candidates=options.candidates, run_dir=options.out)
    print(result, *result.edits, *result.assumptions, result.cost, sep="\n", flush=True)
    with open_machine("cuda", None, with_spare=False) as machine, tempfile.TemporaryDirectory() as folder:
        place = machine.workers.place
        runs = [run_alone(source, place, Path(folder)) for source in (PROGRAM.read_text(), result.source)]
    print(f"{place.card.name}\noriginal: {runs[0][0]}\npatched:  {runs[1][0]}")
    print(f"By the program's own timer, {runs[0][1] / runs[1][1]:.2f}x")


if __name__ == "__main__":
    main()
