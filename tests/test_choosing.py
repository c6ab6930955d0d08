"""Without a reference, a draft stands as the original only if most of the drafts agree with it."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from optiml.core.events import Limits
from optiml.core.options import Options
from optiml.inputs.problem import Problem
from optiml.runner.drafts import choose as chooser
from optiml.runner.drafts.draft_store import Commission, Draft, DraftStore


@pytest.fixture
def choose(monkeypatch):
    """Each letter is a draft, and those with the same letter agree. A `?` is a reply without code."""

    def as_original(problem, machine):
        return SimpleNamespace(source=problem.files["k.cu"], exam=SimpleNamespace(of=lambda kind: []))

    monkeypatch.setattr(chooser, "_as_original", as_original)
    monkeypatch.setattr(chooser, "_objection", lambda judge, program: "differs" * (judge.source != program.source))

    def choose(first, *repairs):
        replies = [f"File: k.cu\n```\nvoid f() {{ {x}; }}\n```" * (x != "?") for x in "".join([first, *repairs])]
        drafts = [Draft("m", "", n - len(first) if n >= len(first) else None, text) for n, text in enumerate(replies)]
        store = DraftStore(Commission("", "void f()", ("m",), len(first)), Limits(), drafts)
        return chooser.choose(store, Problem({"k.cu": ""}, "k.cu", None, Options(entry="f"), 0, Path()), None)

    return choose


@pytest.mark.parametrize("rounds", [["AABB"], ["ABCDD"], ["AAAXYBB"], ["AB", "AB"], ["A?", "A?"]])
def test_a_minority_never_stands(choose, rounds):
    assert choose(*rounds).original is None


@pytest.mark.parametrize(
    ("rounds", "original", "agreeing"),
    [(["ABB"], 1, [2]), (["AA??"], 0, [1]), (["AB", "B?"], 1, [2]), (["ABCD", "EEEF"], 4, [5, 6])],
)
def test_a_majority_stands_and_a_repair_votes_in_place_of_its_draft(choose, rounds, original, agreeing):
    choice = choose(*rounds)
    assert (choice.original, choice.agreeing) == (original, agreeing)
