import pytest

from optiml.core.records import Bottleneck, Diagnosis, Edit, Program
from optiml.llm import judge_prompt, read_judgement


def test_the_judge_sees_the_bottleneck_and_the_change():
    before = Program({"k.cu": "a\nx[i * n]\n"}, "k.cu", "run")
    diagnosis = Diagnosis("ncu", (Bottleneck("uncoalesced", "k", 0.9, "32 sectors per load."),), {})
    prompt = judge_prompt(before, diagnosis, Edit(before.with_source("a\nx[i]\n"), "Coalesce {{ 1 + 1 }}"))
    assert "32 sectors per load." in prompt
    assert "-x[i * n]\n+x[i]" in prompt
    assert "Coalesce {{ 1 + 1 }}" in prompt


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("It does.\nScore: 8", 0.8),
        ("It does.\r\n**Score:** 7.5/10.\r\n", 0.75),
        ("Score: 10</think>It does not.\nScore: 0", 0.0),
        ("<think>Perhaps\nScore: 9", None),
        ("Score: 85", None),
        ("Score: 3/5", None),
        ("Score: high", None),
    ],
)
def test_only_a_clear_score_counts(reply, score):
    assert read_judgement(reply)[0] == score
