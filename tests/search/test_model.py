"""How a search uses its model."""

from optiml.core import events
from optiml.core.events import ASK, Steered
from optiml.core.records import Edit, Lesson, Move, Usage
from optiml.search import fold
from optiml.search.exchanges import exchanges
from optiml.search.priors import prior
from tests.search.landscape import Landscape, explore, requests, shape


def told(landscape, search, entries, *texts):
    landscape.replies = list(texts)
    return [*entries, *((0.0, landscape.answer(search, request)) for request in search.open_prompts[: len(texts)])]


def test_asking_starts_from_the_original_and_the_rewrites_best_and_then_builds_on_the_best_reply():
    landscape, limits = Landscape(0), {"model": ASK, "prompts": 2, "candidates": 100}
    landscape.factors["plan"] = 0.01
    search, entries = explore(landscape, **limits)
    assert search.stop_reason == "waiting" and search.winner.by_rewrite
    assert [(r.node, r.move.size) for r in search.open_prompts] == [(0, "algorithm"), (search.best.id, "algorithm")]

    after = told(landscape, search, entries, f"plan {landscape.good[0]}", f"plan {landscape.good[3]}")
    search, entries = explore(landscape, after=after, **limits)
    assert search.stop_reason == "waiting"
    assert search.speedup(search.winner) > 1.5 * search.speedup(search.winner.plan)  # tuned without another reply
    assert [(r.node, r.move.size) for r in search.open_prompts] == [
        (search.winner.id, "patch"),
        (search.winner.id, "algorithm"),
    ]
    assert search.winner.is_examined and search.winner.profile_asked
    assert shape(fold.replay(entries)) == shape(search)


def test_the_rewrites_leave_a_short_round_the_time_to_write_its_prompts():
    search, _ = explore(Landscape(0), model=ASK, seconds=1.0)
    assert (search.stop_reason, len(search.open_prompts)) == ("waiting", 3) and len(search.nodes) > 2


def test_tuning_leaves_the_last_candidates_to_the_next_prompts():
    landscape, limits = Landscape(0), {"model": ASK, "prompts": 2, "candidates": 20}
    search, entries = explore(landscape, **limits)
    search, _ = explore(landscape, after=told(landscape, search, entries, "one", "two"), **limits)
    assert (search.stop_reason, len(search.open_prompts)) == ("waiting", 2)


def test_the_values_that_a_reply_lists_are_tried_though_the_rewrites_are_ahead():
    class Listing(Landscape):
        def answer(self, search, request):
            if request.kind == "survey" and search.nodes[request.node].by_model:
                return events.Surveyed(request.id, (Move("alternatives", ""),))
            return super().answer(search, request)

    landscape, limits = Listing(0), {"model": ASK, "prompts": 1, "candidates": 100}
    search, entries = explore(landscape, **limits)
    landscape.factors |= {"plan": 1.8 / search.speedup(search.best), "alternatives": 0.1}
    search, _ = explore(landscape, after=told(landscape, search, entries, "plan"), **limits)
    assert search.winner.plan.by_model


def test_the_first_prompt_waits_for_the_drafts_times():
    landscape = Landscape(0)
    drafts = tuple(Edit(landscape.started().program.with_source(name), name) for name in landscape.good)
    begun = [(0.0, landscape.started()), (0.0, events.Drafted(drafts, Usage(), ()))]
    _, entries = explore(landscape, after=begun, candidates=8, model="m", rewrites=False)
    before = entries[: [event for _, event in entries].index(requests(entries, "propose")[0])]
    assert [node.status for node in fold.replay(before).nodes] == ["valid"] * 5


def test_a_prompt_that_is_not_answered_stays_open():
    landscape, limits = Landscape(0), {"model": ASK, "prompts": 2, "candidates": 100, "rewrites": False}
    search, entries = explore(landscape, **limits)
    unanswered = search.open_prompts[1]
    search, _ = explore(landscape, after=told(landscape, search, entries, landscape.good[0]), **limits)
    assert [request.node for request in search.open_prompts] == [0, 1]
    assert search.open_prompts[0] == unanswered


def test_a_fault_that_only_the_full_check_finds_goes_back_for_repair_and_nothing_built_on_it_wins():
    landscape = Landscape(0, wrong=["subtle"])
    landscape.replies = [f"subtle {landscape.optimum}", landscape.optimum]
    search, _ = explore(landscape, candidates=30, model="m", prompts=1)
    first, second = list(exchanges(search))[:2]
    assert (first["verdict"], first["reason"], first["reward"], first["led_to_winner"]) == (
        "failed",
        "wrong",
        None,
        False,
    )
    assert (second["repairs"], second["reply"], second["led_to_winner"]) == (
        first["candidate"],
        landscape.optimum,
        True,
    )
    assert "subtle" not in search.winner.edit.program.source


def test_the_judge_moves_the_reward_and_not_the_winner():
    landscape = Landscape(0)
    landscape.factors["near"] = landscape.factors[landscape.good[0]] * 1.005
    landscape.replies = [landscape.good[0], "near"]  # the judge likes the second, which is a little slower
    search, _ = explore(landscape, candidates=2, model="m", prompts=1, judge=True, rewrites=False)
    faster, liked = search.nodes[1:]
    assert (faster.reward_terms["judge"], liked.reward_terms["judge"]) == (-0.01, 0.01)
    assert liked.reward > faster.reward
    assert search.winner is faster
    assert (search.spent.input_tokens, round(search.spent.dollars, 6)) == (26, 1.4)


def test_a_call_that_is_under_way_at_the_end_counts_at_its_worst():
    landscape = Landscape(0)
    _, entries = explore(landscape, candidates=10, model="m", prompts=1, rewrites=False)
    cut = entries[: [event for _, event in entries].index(requests(entries, "propose")[1]) + 1]
    search, entries = explore(landscape, after=cut, seconds=0.0, model="m")
    assert search.spent.dollars == 0.6 + 1.0
    assert isinstance(entries[-2][1], events.Abandoned)
    assert search.root.waiting == 0


def test_lessons_move_a_rewrites_prior():
    search, _ = explore(Landscape(0), candidates=0)
    search.root.untried = list(Landscape(0).answer(search, events.Request(0, "survey", 0)).moves)
    liked, disliked, other = moves = search.root.untried[:3]
    before = [prior(search, search.root, move) for move in moves]
    lessons = [Lesson("dram", liked.rewrite, 2.0, 9), Lesson("dram", disliked.rewrite, 0.7, 9)]
    fold.apply(search, 0.0, events.Recalled((*lessons, Lesson("atomics", other.rewrite, 2.0, 9))))
    after = [prior(search, search.root, move) for move in moves]
    assert (after[0] > before[0], after[1] < before[1], after[2] == before[2]) == (True, True, True)


def test_the_user_prunes_focuses_and_adds():
    landscape = Landscape(0)
    search, entries = explore(landscape, candidates=40)
    branch = list(search.winner.lineage())[-2]
    other = next(node for node in search.root.children if node.status == "valid" and node is not branch)
    steering = [(0.0, Steered("prune", branch.id)), (0.0, Steered("focus", other.id))]
    later, entries = explore(landscape, after=entries + steering, candidates=50)
    assert all(other.id in [each.id for each in node.lineage()] for node in later.nodes[41:])
    assert branch.id not in [node.id for node in later.winner.lineage()]

    landscape.factors["mine"] = 0.001
    added = Steered("add", edit=Edit(search.root.edit.program.with_source("mine"), "My own"))
    last, _ = explore(landscape, after=[*entries, (0.0, added)], candidates=51)
    assert (last.winner.edit.title, last.root.waiting) == ("My own", 0)
