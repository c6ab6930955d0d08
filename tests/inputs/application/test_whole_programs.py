"""One source that is a whole program."""

import shutil
from pathlib import Path

import pytest

import optiml
from optiml.core.errors import InputError
from optiml.inputs.application.program import Whole, whole_program
from optiml.runner.application import run
from tests.support import problem_of

EXAMPLES = Path(__file__).parents[3] / "examples" / "programs"
LAUNCHER = "__global__ void k(float* x) { x[threadIdx.x + 32] = 1; }\nvoid run(float* x) { k<<<1, 1>>>(x); }\n"


def test_main_is_used_unless_a_launcher_is_named_or_described():
    source = LAUNCHER + "int main() { run(0); }"
    assert whole_program(problem_of(source)) == Whole("main", "run")
    assert whole_program(problem_of(source, entry="run")) is whole_program(problem_of(source, scratch="x")) is None
    assert whole_program(problem_of((EXAMPLES / "column_means.cu").read_text())) == Whole("columnMeans")
    with pytest.raises(InputError, match="are for a whole program"):
        whole_program(problem_of(LAUNCHER, argv="1"))


@pytest.mark.parametrize(
    ("main", "words"),
    [
        ("int main() { float* x; cudaMalloc(&x, 128); run(x); }", r"The program itself fails.*kernel\.cu:1"),
        ("void fill(float*);\nint main() { fill(0); run(0); }", "`fill` is in none of the sources. Give its file"),
    ],
)
def test_a_program_that_cannot_run_is_explained(main, words):
    with pytest.raises(InputError, match=words):
        optiml.optimize(LAUNCHER + main, entry="main", device="cpu")


def test_a_program_reads_its_file_and_goes_on_after_replies_with_its_arrays_or_without(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "src")
    source, run_dir = tmp_path / "src" / "pagerank.cu", tmp_path / "run"
    keywords = {"argv": "links.txt 3", "device": "cpu", "run_dir": run_dir, "candidates": 2}
    waiting = optiml.optimize(source, model="ask", prompts=1, rewrites=False, **keywords)
    [(number, prompt)] = optiml.ask(run_dir).items()
    assert waiting.stop_reason == "waiting" and (run_dir / "prompts" / f"{number}.md").read_text() == prompt
    assert "launches this kernel 3 times" in prompt and any("is a toy" in note for note in waiting.assumptions)
    assert "`Pull` runs after it, and also takes" in prompt
    with monkeypatch.context() as patch:
        patch.setattr(run, "Baseline", None)
        optiml.tell(run_dir, {number: "No idea."})
    run_dir = keywords["run_dir"] = shutil.copytree(run_dir, tmp_path / "far", ignore=shutil.ignore_patterns("arrays"))
    result = optiml.tell(run_dir, dict.fromkeys(optiml.ask(run_dir), "None."), candidates=1)
    assert list(result.trials.status) == ["valid", "failed", "failed"] and result.stop_reason == "waiting"
    assert result.source == source.read_text() and result.kernels.kernel.tolist() == ["Pull"]
    assert not (tmp_path / "src" / "ranks.txt").exists()
    with pytest.raises(InputError, match="another source"):
        optiml.optimize(source, **keywords | {"argv": "links.txt 4"})


def test_a_prompt_names_the_values_of_launches_that_are_not_timed(tmp_path):
    source = """__global__ void k(float* x, int t, float p) { x[threadIdx.x] = t * p; }
    int main() { float* x; cudaMalloc(&x, 128); for (int t = 0; t < 9; t++) k<<<1, 32>>>(x, t, t % 2 + 0.5f); }"""
    optiml.optimize(source, model="ask", prompts=1, rewrites=False, device="cpu", run_dir=tmp_path)
    [prompt] = optiml.ask(tmp_path).values()
    assert "`t` runs from 0 to 8. `p` takes the values 0.5, 1.5." in prompt


def test_a_kernel_that_other_values_lead_astray_is_tested_on_a_part_of_the_programs_own():
    result = optiml.optimize(Path(__file__).with_name("capped_list.cu"), device="cpu", candidates=1)
    original, candidate = result.trials.status
    assert original == "valid" and candidate in ("valid", "failed")  # an edit may fill the lists in another order
    assert "Smaller values of `n` were tested" in " ".join(result._search.started.assumptions)


def test_a_kernel_that_writes_nothing_is_left_alone_and_the_program_is_not_refused(tmp_path):
    kernel = "__global__ void idle(float* x) { if (threadIdx.x > 5000) x[0] = 1; }\n"
    main = "int main() { float* x; cudaMalloc(&x, 4); idle<<<1, 32>>>(x); }"
    result = optiml.optimize(kernel + main, device="cpu", candidates=1, run_dir=tmp_path)
    assert not result.diff and "writes to none" in result.no_gain and result.cost["candidates"] == 0
    assert optiml.load(tmp_path).no_gain == result.no_gain


def test_a_gain_on_the_first_of_five_calls_is_reported_over_all_five(tmp_path):
    source = """__global__ void k(const float* x, float* y, int n, float p) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 0;
    for (int j = 0; j < 64; j++) sum += powf(fabsf(x[i + j]), p);
    y[i] = sum;
}
int main() {
    float *x, *y;
    cudaMalloc(&x, 4 * ((1 << 20) + 64)), cudaMalloc(&y, 4 << 20), cudaMemset(x, 0x3f, 4 * ((1 << 20) + 64));
    for (float p = 1; p <= 3; p += 0.5f) k<<<4096, 256>>>(x, y, 1 << 20, p);
}"""
    loop = "    for (int j = 0; j < 64; j++) sum += powf(fabsf(x[i + j]), p);"
    shortcut = f"    if (p == 1) for (int j = 0; j < 64; j++) sum += fabsf(x[i + j]);\n    else\n{loop}"
    optiml.optimize(source, model="ask", prompts=1, rewrites=False, device="cpu", run_dir=tmp_path, candidates=1)
    [number] = optiml.ask(tmp_path)
    result = optiml.tell(tmp_path, {number: f"<<<<<<< SEARCH\n{loop}\n=======\n{shortcut}\n>>>>>>> REPLACE"})
    assert result.trials.speedup.max() > 1.3  # on the few launches that it was searched on
    assert 1 <= result.speedup < 1.3  # no gain on one call in five can give over 1.25x
