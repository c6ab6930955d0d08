import re
from dataclasses import replace

import pytest

from optiml.core.events import Confirmed, Measured, Recalled, Request
from optiml.core.records import Move
from optiml.runner import experience
from optiml.runner.conversation import worded
from optiml.search import fold
from optiml.toolchain.cards import CARDS
from tests.search.landscape import Landscape, explore

H100 = CARDS["H100"]


def finished(evidence="measured"):
    landscape = Landscape(0, evidence)
    landscape.factors["Tiles"] = 0.25
    landscape.replies = ["Tiles"]
    return explore(landscape, candidates=8, model="m", prompts=1)[0]


def test_the_gains_of_rewrites_reach_a_later_prompt_on_the_same_card_and_no_title_does(home):
    experience.remember(finished())
    assert experience.recall(CARDS["A100"]) == ()
    later, _ = explore(Landscape(1), candidates=0)
    fold.apply(later, 0.0, Recalled(experience.recall(H100)))
    prompt = worded(later, Request(9, "propose", 0, Move("model", "", size="algorithm"))).prompt
    assert re.search(r"whose bottleneck was `dram`:\n- e\d+: 1\.\d\dx measured", prompt)
    assert "Tiles" not in prompt + (home / "experience.jsonl").read_text()
    assert (home / "experience.jsonl").stat().st_mode & 0o077 == 0


def test_forecasts_teach_nothing():
    experience.remember(finished("predicted"))
    assert experience.recall(H100) == ()


def test_a_run_that_is_remembered_twice_counts_once_and_other_lines_are_kept(home):
    strange = b'{"format": 2, "card": "H100"}\n{"format": 1, "ca'
    (home / "experience.jsonl").write_bytes(strange)
    experience.remember(finished())
    lessons = experience.recall(H100)
    experience.remember(finished())
    assert experience.recall(H100) == lessons != ()
    assert (home / "experience.jsonl").read_bytes().startswith(strange + b"\n")


@pytest.mark.parametrize(("kind", "sign"), [(Measured, {"is_disturbed": True}), (Confirmed, {"note": "It was hot."})])
def test_a_run_whose_timings_were_disturbed_teaches_nothing(kind, sign):
    _, entries = explore(Landscape(0), candidates=8)
    experience.remember(fold.replay([(at, replace(e, **sign) if isinstance(e, kind) else e) for at, e in entries]))
    assert experience.recall(H100) == ()
    experience.remember(fold.replay(entries))
    assert experience.recall(H100)
