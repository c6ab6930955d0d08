from dataclasses import replace

from optiml.core.events import ASK, MODEL, Drafted, Request
from optiml.core.records import Edit, Move, Usage, Verdict
from optiml.runner.conversation import worded
from optiml.search import fold
from tests.search.landscape import Landscape, explore


def test_a_generated_kernels_first_prompt_asks_to_join_the_plans_of_all_drafts():
    search, _ = explore(Landscape(0), candidates=0)
    request = Request(9, "propose", 0, Move(MODEL, "", size="algorithm"))
    assert "joins the best ideas" not in worded(search, request).prompt
    plans = {"Tiles": "Stage it in shared memory.", "Warps": "One warp for each row."}
    drafts = tuple(Edit(search.root.edit.program.with_source(name), name, plan) for name, plan in plans.items())
    fold.apply(search, 0.0, Drafted(drafts, Usage(), ()))
    prompt = worded(search, request).prompt
    assert all(words in prompt for words in ("joins the best ideas", *plans.values()))


def prompts_after(landscape, *replies, **limits):
    limits |= {"model": ASK, "candidates": 100}
    search, entries = explore(landscape, **limits)
    landscape.replies = list(replies)
    search, _ = explore(
        landscape, after=[*entries, *((0.0, landscape.answer(search, r)) for r in search.open_prompts)], **limits
    )
    return search


def test_two_designs_that_gain_apart_are_shown_together_to_be_joined():
    landscape = Landscape(0)
    landscape.factors |= {"tiles": 0.2, "shuffles": 0.25, "slow": 0.9}
    search = prompts_after(landscape, "slow", "shuffles", "tiles", rewrites=False)
    prompts = []
    for search.best.model_calls in range(3):
        move = Move(MODEL, "", size="algorithm")
        prompts.append(worded(search, Request(9, "propose", search.best.id, move)).prompt)
    assert ["has both gains" in each for each in prompts] == [False, True, False]
    assert "```cuda\ntiles\n" in prompts[1] and "```cuda\nshuffles\n" in prompts[1]


def test_a_prompt_tells_the_time_to_beat_and_what_each_value_brought():
    class Tunable(Landscape):
        def answer(self, search, request):
            answer = super().answer(search, request)
            if request.kind != "survey":
                return answer
            return replace(
                answer, moves=tuple(replace(m, size="constants", settings={m.rewrite: 4}) for m in answer.moves)
            )

    landscape = Tunable(0)
    search, _ = explore(landscape, model=ASK, candidates=100, prompts=2)
    first, last = (worded(search, request).prompt for request in search.open_prompts)
    assert f"{search.best.measured_ms:.4g} ms measured" in first.partition("The time to beat")[2]
    assert f"{landscape.good[0]}=4: 5.00x" in last and "The time to beat" not in last


def test_a_cliff_goes_back_for_repair_and_a_program_as_fast_without_one_wins():
    class Steep(Landscape):
        def finalist(self, node):
            notes = ("Cliff: on n=7 it takes 90 ms.",) if "steep" in node.edit.program.source else ()
            return replace(super().finalist(node), verdict=Verdict("passed", notes=notes))

    landscape = Steep(0)
    landscape.factors |= {"steep": 0.2, "even": 0.204}
    search = prompts_after(landscape, "steep", prompts=1, rewrites=False)
    prompt = worded(search, search.open_prompts[0]).prompt
    assert "on n=7 it takes 90 ms" in prompt and "Remove the cliffs" in prompt
    assert prompts_after(landscape, "steep", "even", prompts=2, rewrites=False).winner.edit.title == "even"
