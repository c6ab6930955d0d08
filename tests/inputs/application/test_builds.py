"""The ways in which an application may be built and run, as far as its kernels are found."""

import json
import sys

import numpy as np
import pytest

from optiml.core.options import read_options
from optiml.core.signature import Element
from optiml.core.workload import Allocation, Stored
from optiml.device.arrays import Arrays
from optiml.device.values import write_contents
from optiml.inputs.application.project import read_project
from optiml.inputs.application.workspace import open_workspace
from optiml.inputs.problem import Problem
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.targets import problems_of
from optiml.workers.machine import place_for

FILES = {
    "kernel.cu": """__global__ void scale(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= FACTOR;
}
extern "C" void run(int n) {
    float* x;
    cudaMalloc(&x, n * sizeof(float));
    scale<<<(n + 255) / 256, 256>>>(x, n);
    if (n > 300) scale<<<1, 256>>>(x + n / 2, 1);
}
""",
    "main.cpp": '#include <cstdlib>\nextern "C" void run(int);\nint main(int, char** argv) { run(atoi(argv[1])); }\n',
    "train.py": 'import ctypes\nctypes.CDLL("./extension.so").run(300)\n',
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def sources(folder, size=300):
    options = read_options({"argv": str(size), "flags": "-DFACTOR=2"})
    return read_project([folder / "main.cpp", folder / "kernel.cu"], options, None, None, None, None)


def database(folder):
    commands = {"kernel.cu": "nvcc -DFACTOR=2 -c kernel.cu -o kernel.o", "main.cpp": "g++ -c main.cpp -o main.o"}
    entries = [{"directory": str(folder), "file": name, "command": text} for name, text in commands.items()]
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return read_project(folder / "compile_commands.json", read_options({"argv": "300"}), None, None, None, None)


def extension(folder):
    build = "nvcc -DFACTOR=2 -shared -Xcompiler -fPIC kernel.cu -o extension.so"
    return read_project(folder, read_options({}), build, f"{sys.executable} train.py", None, None)


@pytest.mark.parametrize("project", [database, extension])
def test_a_kernel_is_found_with_the_flags_that_it_was_built_with(folder, project):
    with open_workspace(project(folder), place_for("cpu", None)) as workspace:
        baseline = Baseline(workspace)
        [kernel], [launch] = baseline.kernels.values(), baseline.launches
        assert (kernel.file, launch.grid) == ("kernel.cu", (2, 1, 1)) and "-DFACTOR=2" in kernel.unit.flags


def test_a_long_buffer_reaches_past_other_launches_pointers_and_a_part_of_it_stands_for_all(folder, tmp_path_factory):
    count, run_dir = 33 << 20, tmp_path_factory.mktemp("run")
    with open_workspace(sources(folder, count), place_for("cpu", None)) as workspace:
        given = Problem({}, "", None, read_options({}), 0, run_dir)
        [(_, problem)] = problems_of(Baseline(workspace), given, run_dir).values()
        part = problem.workloads[0]["x"].view(np.float32)
        assert part.nbytes < 8 << 20 and problem.repeats == {"x": (part.nbytes, 4 * count)}
        long = Allocation("x", Element.of("float32"), 2 * part.size + 5, Stored(str(run_dir / "part.npy")))
        np.save(run_dir / "part.npy", np.arange(part.size, dtype=np.float32).view(np.uint8))
        whole = np.zeros(long.count, np.float32)
        write_contents(Arrays(None), whole.ctypes.data, long)
        assert np.array_equal(whole, np.arange(long.count) % part.size)
