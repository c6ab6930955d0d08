"""From plain words to a checked kernel."""

import numpy as np
import pytest

import optiml
from optiml.core.journal import FILE
from tests.llm.server import prompt_of, serve

SIGNATURE = "void soften(const float* x, float* y, int n)"
WORDS = "y[i] is x[i] / (1 + |x[i]|)."
PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
n = 1024
def get_inputs(): return [torch.rand(n)]
def get_init_inputs(): return []
"""


def draft(title, value="x[i] / (1 + fabsf(x[i]))", guard="if (i < n)", signature=SIGNATURE):
    return f"""Strategy: {title}
```cuda
__global__ void k(const float* x, float* y, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    {guard} y[i] = {value};
}}
{signature} {{ k<<<(n + 127) / 128, 128>>>(x, y, n); }}
```"""


RIGHT, ALSO_RIGHT = draft("Plain"), draft("Select", "x[i] / (x[i] < 0 ? 1 - x[i] : 1 + x[i])")
CANCELLING = draft("Cancels on tiny values", "copysignf(1 - 1 / (1 + fabsf(x[i])), x[i])")
NEARLY = draft("Nearly", "x[i] / (1.0005f + fabsf(x[i]))")


def by_strategy(plain, expert, other="No.", repair="No."):
    def reply(request):
        prompt = prompt_of(request)
        known = {"What went wrong": repair, "plainest version": plain, "expert would expect": expert}
        return next((text for words, text in known.items() if words in prompt), other)

    return reply


def test_a_draft_that_misses_the_reference_is_repaired(device):
    options = {"args": {"n": 4096}, "drafts": 1, "candidates": 0, "price": (1, 2), "device": device}
    with serve(by_strategy(NEARLY, None, repair=CANCELLING)) as server:
        result = optiml.generate(
            WORDS, signature=SIGNATURE, model="m", reference=lambda x, **_: {"y": x / (1 + np.abs(x))}, **options
        )
    assert "1 + fabsf" in result.source
    assert "but the reference gives" in server.prompts[1]
    assert any("matched the reference" in note for note in result.assumptions)
    assert result.cost["dollars"] == pytest.approx(
        (result.cost["input_tokens"] + 2 * result.cost["output_tokens"]) / 1e6
    )
    assert result.cost["input_tokens"] == sum(len(prompt) // 4 + 1 for prompt in server.prompts)


def test_without_a_reference_the_majority_stands_and_the_result_says_so(device, tmp_path):
    options = {"signature": SIGNATURE, "model": "ask", "args": {"n": 4096}, "drafts": 3, "candidates": 0}
    with pytest.raises(optiml.OptimlError, match="Prompts wait in"):
        optiml.generate(WORDS, run_dir=tmp_path, device=device, **options)
    (tmp_path / FILE).write_text('{"optiml_journal": 1}\n')  # as a kill just before the search leaves it
    prompts = optiml.ask(tmp_path)
    assert len(set(prompts.values())) == 3
    assert all(WORDS in prompt and SIGNATURE in prompt for prompt in prompts.values())
    result = optiml.tell(tmp_path, dict(zip(prompts, [NEARLY, RIGHT, ALSO_RIGHT], strict=True)))
    assert list(result.trials.title) == ["original", "Select"]
    assert "1 + fabsf" in result.source
    notes = " ".join(result.assumptions)
    assert "The only evidence that it does what was described is that 2 of 3" in notes
    assert "Draft 0 was left out: Too few other drafts agree" in notes
    with pytest.raises(optiml.InputError, match="another description"):
        optiml.generate("Something else.", run_dir=tmp_path, **options)


def test_a_problem_file_is_answered_by_telling_from_the_folder_alone(tmp_path):
    pytest.importorskip("torch")
    problem, run = tmp_path / "problem.py", tmp_path / "run"
    problem.write_text(PROBLEM)
    with pytest.raises(optiml.OptimlError, match="Prompts wait in"):
        optiml.generate(problem, model="ask", drafts=1, candidates=0, device="cpu", run_dir=run)
    problem.unlink()
    signature = "void forward(const float* x, float* out, int n, cudaStream_t stream)"
    reply = draft("Plain", "2 * x[i]", signature=signature).replace("128>>>(x, y", "128, 0, stream>>>(x, out")
    result = optiml.tell(run, {0: reply})
    assert any("matched the reference" in note for note in result.assumptions)
    assert "y[i] = 2 * x[i]" in (run / "model_new.py").read_text()


def test_drafts_that_never_pass_end_in_an_error_that_lists_why():
    renamed = draft("Renamed", signature=SIGNATURE.replace("int n", "long n"))
    refusal = pytest.raises(optiml.UnsupportedError, match=r"(?s)No draft passed.*Draft 0: The file does not define")
    with serve(by_strategy(renamed, "I would rather not.", repair=renamed)) as server, refusal:
        optiml.generate(WORDS, signature=SIGNATURE, model=["one", "two"], drafts=2, device="cpu")
    assert sorted(request["model"] for request in server.requests) == ["one"] * 3 + ["two"] * 3


def test_no_draft_is_asked_for_beyond_the_cap_until_it_is_raised(tmp_path):
    options = {"signature": SIGNATURE, "model": "m", "price": (10, 10), "device": "cpu", "run_dir": tmp_path}
    with serve([]) as server:
        with pytest.raises(optiml.UnsupportedError, match="dollars= does not leave"):
            optiml.generate(WORDS, dollars=0.01, **options)
        assert server.requests == []
        with pytest.raises(optiml.UnsupportedError, match="out of quota"):
            optiml.generate(WORDS, dollars=10, **options)
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (" ", {}, "description is empty"),
        ("missing.txt", {}, "Cannot read missing.txt"),
        (WORDS, {"signature": None}, "must declare a host function"),
        (WORDS, {"signature": "__global__ void k(float* x)"}, "must declare a host function"),
        (WORDS, {"drafts": 1}, "two must agree"),
        (WORDS, {"model": []}, "is no model's name"),
        (WORDS, {"model": "ask"}, "Pass run_dir="),
    ],
)
def test_bad_input_is_refused_before_any_call(words, options, message):
    with pytest.raises(optiml.InputError, match=message):
        optiml.generate(words, **{"signature": SIGNATURE, "model": "m"} | options)
