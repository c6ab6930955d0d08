"""A search and its models' servers."""

import itertools
import json
import threading

from typer.testing import CliRunner

import optiml
from optiml.cli import app
from optiml.core.events import Limits
from optiml.llm.client import MAX_TOKENS, Client
from optiml.runner import model_records
from optiml.search.router import Outcome
from tests.llm.server import KEY, completion, error, serve
from tests.runner.served import reply_with, served_search
from tests.search.landscape import Landscape
from tests.test_asking import SOURCE


def idle_replies():
    """Each a new program, and none faster."""
    numbers = itertools.count()
    return lambda request: reply_with(f"idea{next(numbers)}")


def test_each_call_is_sized_to_what_is_left_and_the_rewrites_go_on_after_the_last():
    def longest(request):
        used = {"prompt_tokens": 1500, "completion_tokens": min(request["max_tokens"], 15000)}
        return completion(idle(request), usage=used)

    idle = idle_replies()
    with serve(longest) as server:
        search = served_search(Landscape(0), Limits(candidates=80, dollars=0.5, model="m"), (3, 15))
    limits = [request["max_tokens"] for request in server.requests]
    assert len(limits) == 3 and MAX_TOKENS > limits[0] > limits[1] > limits[2]
    assert 0.45 < search.spent.dollars <= 0.5
    assert (search.stop_reason, search.speedup(search.winner) > 5) == ("candidates", True)


def test_a_cap_that_pays_for_no_call_is_pointed_out(caplog):
    with serve([]) as server:
        search = served_search(Landscape(0), Limits(candidates=20, dollars=0.001, model="m"), (3, 15))
    assert (server.requests, len(search.nodes), caplog.text.count("does not pay")) == ([], 21, 1)


def test_the_rewrites_go_on_during_a_rate_limit_and_the_model_comes_back(monkeypatch):
    has_passed, idle = threading.Event(), idle_replies()
    monkeypatch.setattr(Client, "_sleep", lambda self, seconds: has_passed.wait(60))
    busy = error(429, "Slow down", {"Retry-After": "15"})
    with serve(lambda request: idle(request) if has_passed.is_set() else busy):
        search = served_search(
            Landscape(0), Limits(candidates=60, model="m"), watch=lambda s, _: len(s.nodes) > 5 and has_passed.set()
        )
    assert not any(node.by_model for node in search.nodes[:6])
    assert search.model.is_available and len(search.model.replies) >= 3


def test_a_call_that_still_waits_at_the_end_has_cost_nothing(monkeypatch):
    is_waiting, sleep = threading.Event(), Client._sleep
    monkeypatch.setattr(Client, "_sleep", lambda self, seconds: (is_waiting.set(), sleep(self, seconds)))

    def interrupt(search, now):
        if is_waiting.is_set() and not search.stop_reason:
            raise KeyboardInterrupt

    with serve([error(429, "Slow down", {"Retry-After": "600"})]):
        search = served_search(Landscape(0), Limits(candidates=9, model="m", prompts=1), (3, 15), watch=interrupt)
    assert (search.is_finished, search.spent.dollars) == (True, 0)


def test_the_dear_model_goes_first_and_keeps_to_its_pace_unless_earlier_runs_have_shown_it_useless(home):
    landscape, idle = Landscape(0), idle_replies()
    models = ("dear price=3,15", "cheap price=0.6,3")

    def asked():
        limits = Limits(candidates=6, model=models, prompts=1, rewrites=False)
        with serve(lambda request: idle(request) if request["model"] == "dear" else reply_with(landscape.optimum)) as s:
            assert served_search(landscape, limits, learn=True).winner.edit.program.source.strip() == landscape.optimum
        return [request["model"] for request in s.requests]

    first = asked()
    assert first[:2] == ["dear", "cheap"] and first.count("dear") <= 3
    recalled = model_records.recall(models)
    assert recalled[:2] == [Outcome(models[0], "algorithm", 0), Outcome(models[1], "algorithm", 1)]
    assert not any(name in (home / "models.jsonl").read_text() for name in ("dear", "cheap"))
    model_records.remember(recalled * 5)
    assert asked()[0] == "cheap"


def test_one_lost_model_leaves_the_others():
    idle = idle_replies()
    with serve(lambda request: error(404, "No such model") if request["model"] == "gone" else idle(request)) as server:
        search = served_search(Landscape(0), Limits(candidates=3, model=("gone", "m"), prompts=1, rewrites=False))
    assert [request["model"] for request in server.requests] == ["gone", "m", "m", "m"]
    assert any("went on without gone" in note for note in search.notes)


def test_the_request_settings_survive_a_resume_and_the_key_is_not_stored(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    words = f"optimize {tmp_path}/k.cu --arg rows=2048 --arg cols=2048 --device cpu --out {tmp_path}/run --json"
    words += " --model gpt-4o --dollars 1 --candidates 1 --no-rewrites --max-tokens 3000 --reasoning-effort low"
    words += " --request-field temperature=0.5 --request-field service_tier=flex"
    with serve(lambda request: f"I was sent {KEY}, and see no way.") as server:
        assert json.loads(CliRunner().invoke(app, words.split()).stdout)["cost"]["dollars"] > 0
        optiml.load(tmp_path / "run").resume(candidates=1)
    wanted = {"max_tokens": 3000, "reasoning_effort": "low", "temperature": 0.5, "service_tier": "flex"}
    assert [{name: request[name] for name in wanted} for request in server.requests] == [wanted] * 2
    assert not any(KEY.encode() in path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
