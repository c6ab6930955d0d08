from optiml.core.events import Recalled, Request
from optiml.core.records import Move
from optiml.runner import experience
from optiml.runner.conversation import worded
from optiml.toolchain.cards import CARDS
from tests.search.landscape import Landscape, explore

H100 = CARDS["H100"]


def finished(evidence="measured"):
    landscape = Landscape(0, evidence)
    landscape.factors["Tiles"] = 0.25
    landscape.replies = ["Tiles"]
    return explore(landscape, candidates=8, model="m", prompts=1)[0]


def test_what_was_measured_reaches_a_later_prompt_on_the_same_card_only():
    experience.remember(finished())
    assert experience.recall(CARDS["A100"]) == ()
    later, _ = explore(Landscape(1), candidates=0)
    later.apply(0.0, Recalled(experience.recall(H100)))
    prompt = worded(later, None, Request(9, "propose", 0, Move("model", "", size="algorithm"))).prompt
    assert "whose bottleneck was `dram`:\n- Tiles: 4.00x measured" in prompt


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
