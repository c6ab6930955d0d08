"""Asking a model whether an edit addressed the bottleneck that it was aimed at."""

import difflib
import re

from optiml.core.records import Diagnosis, Edit, Program
from optiml.llm.prompt_builder import render
from optiml.llm.replies import after_reasoning

MAX_DIFF_CHARACTERS = 24000
_SCORE = re.compile(r"(?im)^[\s#*_>]*score[*_ ]*:[\s*_]*(\d+(?:\.\d+)?)[*_ ]*(?:(?:/|out of) *10)?[*_. ]*$")


def judge_prompt(before: Program, diagnosis: Diagnosis, edit: Edit) -> str:
    """It holds no time of the edit, so that the score is not the measurement over again."""
    lines: list[str] = []
    for name, text in edit.program.files.items():
        lines += difflib.unified_diff(
            before.files.get(name, "").splitlines(), text.splitlines(), name, name, lineterm=""
        )
    return render("judge", diagnosis=diagnosis, edit=edit, diff="\n".join(lines)[:MAX_DIFF_CHARACTERS])


def read_judgement(reply: str) -> tuple[float | None, str]:
    """The score from 0 to 1, or None if the reply gives none, and its reason."""
    answer = after_reasoning(reply)
    scores = [float(score) for score in _SCORE.findall(answer)]
    if not scores or scores[-1] > 10 or answer.lstrip().startswith("<think>"):
        return None, "The judge gave no score."
    return scores[-1] / 10, " ".join(_SCORE.sub("", answer).split())[:500]
