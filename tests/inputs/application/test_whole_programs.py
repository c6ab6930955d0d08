"""The example programs, from their own main() to the patched file."""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from optiml.core.errors import InputError, UnsupportedError
from optiml.inputs.application import reduce_whole
from optiml.inputs.problem import read_problem
from optiml.inputs.reduce import reduce
from optiml.runner.candidates import Refused, build_candidate, full_check
from optiml.runner.other_entries import Neighbours
from optiml.runner.prepare import prepare
from tests.support import problem_of, shared_machine

EXAMPLES = Path(__file__).parents[3] / "examples" / "programs"
FOLDER = tempfile.TemporaryDirectory()
SMALL_PLATE = "-DWIDTH=48 -DHEIGHT=20"


def reduced(path, device, args=None, **task):
    return reduce(read_problem(path, args, task, 0, Path(FOLDER.name)), shared_machine(device))


@functools.cache
def heat(device):
    problem = reduced(EXAMPLES / "heat.cu", device, flags=SMALL_PLATE)
    return problem, prepare(problem, shared_machine(device))


def edited(problem, *changes):
    program = problem.entry().program
    for old, new in changes:
        assert old in program.source
        program = program.with_source(program.source.replace(old, new))
    return program


def test_a_program_is_ranked_and_captured_with_its_device_variables_and_its_loop(device):
    problem, examiner = heat(device)
    ranking, toy = (next(note for note in examiner.exam.notes if word in note) for word in ("spends", "toy"))
    assert ranking.index("`diffuse`") < ranking.index("(12 launches)") < ranking.index("`add_up`")
    assert "--arg width=" in toy
    assert problem.args[0]["weight"].view(np.float32).tolist() == pytest.approx([0.6, 0.1])
    assert "energy" in examiner.exam.outputs and examiner.exam.task.workloads[0].arguments["repeats"] == (12, 1)
    assert not (EXAMPLES / "plate.bin").exists() and not Path("plate.bin").exists()


def test_a_second_reduction_is_the_same_although_the_program_seeds_from_the_clock(device):
    first, again = heat(device)[0], reduced(EXAMPLES / "heat.cu", device, flags=SMALL_PLATE)
    assert (again.files, again.origin) == (first.files, first.origin)


def test_an_edit_of_kernel_and_launch_is_patched_back_and_the_program_runs_as_it_did(device):
    problem, examiner = heat(device)
    swaps = [("int y = blockIdx.x", "int x = blockIdx.x"), ("int x = blockIdx.y", "int y = blockIdx.y")]
    program = edited(problem, *swaps, ("grid.x = (height", "grid.x = (width"), ("grid.y = (width", "grid.y = (height"))
    neighbours = Neighbours(problem, examiner.exam, shared_machine(device))
    verdict = full_check(examiner, neighbours, program, build_candidate(examiner.exam, program))
    assert verdict.status == "passed", verdict.reason
    assert any("its 2 device buffers agree" in note for note in verdict.notes)
    patched = problem.form.patch_back(program)["heat.cu"]
    assert "\t\tlaunch_diffuse(a, b, HEIGHT, WIDTH);" in patched and "\tadd_up<<<(CELLS + 255)" in patched


def test_fewer_steps_are_refused_unbuilt_and_a_fault_that_only_later_steps_show_is_found(device):
    problem, examiner = heat(device)
    with pytest.raises(Refused, match="`STEPS`"):
        build_candidate(examiner.exam, edited(problem, ("STEPS 12", "STEPS 1")))
    lazy = edited(problem, ("\tdiffuse<<<", "\tstatic int calls;\n\tif (++calls <= 9) diffuse<<<"))
    verdict = problem.form.confirm(problem.form.patch_back(lazy))
    assert verdict.status == "failed" and "`a` ends up different" in verdict.reason


def test_a_struct_of_pointers_and_its_index_arrays_come_from_the_input_file(device, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"status 1 before it launched a kernel.*usage: pagerank.*argv="):
        reduced(tmp_path / "pagerank.cu", device, entry="main")
    problem = reduced(tmp_path / "pagerank.cu", device, argv="links.txt 3")
    links = np.loadtxt(tmp_path / "links.txt", int, skiprows=1)
    assert problem.args[0]["graph_first_link"].view(np.int32)[-1] == len(links)
    assert sorted(problem.args[0]["graph_from"].view(np.int32)) == sorted(links[:, 0])
    assert "launch_Pull(graph, now, next);" in problem.files["pagerank.cu"]
    assert not (tmp_path / "ranks.txt").exists()


def test_a_launcher_that_takes_host_pointers_is_timed_without_its_copies(device):
    table = np.arange(21 * 40, dtype=np.float32)
    problem = reduced(EXAMPLES / "column_means.cu", device, {"h_table": table, "rows": 21, "columns": 40})
    np.testing.assert_array_equal(problem.args[0]["d_table"].view(np.float32), table)
    assert "cudaMemcpy" not in problem.files[problem.main]
    assert problem.form.patch_back(problem.entry().program) == problem.form.given


AWKWARD = """__global__ void gather(float** rows, float* out) { out[threadIdx.x] = rows[0][threadIdx.x]; }
__global__ void shift(float* x, int by) {
    x[threadIdx.x] = x[threadIdx.x + by];
}
int main(int argc, char** argv) {
    float *x, **rows;
    cudaMalloc(&x, 128), cudaMalloc(&rows, 8);
    cudaMemcpy(rows, &x, 8, cudaMemcpyHostToDevice);
    gather<<<1, 32>>>(rows, x);
    if (argc > 1) shift<<<1, 32>>>(x, 32);
}"""


def test_a_program_that_reads_out_of_bounds_is_reported_with_its_line():
    with pytest.raises(InputError, match=r"The program itself fails.*kernel\.cu:3"):
        reduce(problem_of(AWKWARD, argv="1"), shared_machine())


def test_a_launch_that_cannot_be_captured_is_named_with_the_reason(device):
    with pytest.raises(UnsupportedError, match="`gather` is left alone: `rows` points to further device pointers"):
        reduce(problem_of(AWKWARD), shared_machine(device))


def test_a_launcher_beside_main_is_still_taken_alone_when_it_is_named_or_given_args():
    source = "__global__ void k(float* x) {}\nvoid run(float* x) { k<<<1, 1>>>(x); }\nint main() { run(0); }"
    for problem in (problem_of(source, entry="run"), problem_of(source, {"x": np.zeros(1, np.float32)})):
        assert reduce_whole(problem, None) is problem
    with pytest.raises(InputError, match="are for a whole program"):
        reduce(problem_of(source.replace("main", "other"), argv="1"), None)
