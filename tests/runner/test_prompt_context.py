from optiml.core.events import MODEL, Drafted, Request
from optiml.core.records import Edit, Move, Usage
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
