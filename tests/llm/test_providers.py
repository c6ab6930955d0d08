"""What providers do, in the words of their manuals and their users' reports, played by a local server."""

import email.utils
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from optiml.core.errors import InputError
from optiml.llm import Client, ModelError, client
from optiml.llm.refusals import Refusal
from tests.llm.server import KEY, Response, completion, delta, error, serve, stream
from tests.llm.test_client import PRICE, PROMPT, USED, failure

RESPONSES_ONLY = error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
TOO_MANY_TOKENS = [
    (400, "'max_tokens' or 'max_completion_tokens' is too large: {}."),
    (400, "This model's maximum context length is 9000 tokens. However, you requested {} in the completion."),
    (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
    (400, "Unable to submit request because it has a maxOutputTokens value that is not supported."),
    (402, "This request requires more credits, or fewer max_tokens. You can only afford 9000."),
    (413, "Request too large for model `m` on tokens per minute (TPM): Limit 12000, Requested 35012."),
    (422, "`inputs` tokens + `max_new_tokens` must be <= 12000."),
    (429, "Request too large for m on tokens per min (TPM): Limit 12000. The input or output tokens must be reduced."),
]
GEMINI = [{"error": {"code": 429, "message": "You exceeded your current quota", "details": [{"retryDelay": "41s"}]}}]


@pytest.fixture
def waits(monkeypatch):
    """The client notes its waits here, and does not sit them out."""
    noted = []
    monkeypatch.setattr(Client, "_sleep", lambda self, seconds: noted.append(seconds))
    return noted


@pytest.mark.parametrize(("status", "words"), TOO_MANY_TOKENS)
def test_a_token_limit_that_is_refused_is_lowered_for_good(status, words):
    def reply(request):
        return error(status, words.format(request["max_tokens"])) if request["max_tokens"] > 8192 else "Done."

    with serve(reply) as server:
        model = Client("coder")
        assert [model.complete(PROMPT).text for _ in range(2)] == ["Done."] * 2
    assert [request["max_tokens"] for request in server.requests] == [32768, 16384, 8192, 8192]


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        ("stream_options", "Unrecognized request argument supplied: stream_options"),
        ("stream", "Your organization must be verified to stream this model."),
    ],
)
def test_a_field_that_is_refused_is_sent_once(field, words):
    with serve(lambda request: error(400, words) if field in request else "Done.") as server:
        model = Client("coder")
        assert [model.complete(PROMPT).text for _ in range(2)] == ["Done."] * 2
    assert [field in request for request in server.requests] == [True, False, False]
    assert client.MAX_TOKENS in server.requests[-1].values()


def test_a_limit_that_is_refused_under_any_name_is_left_out_unless_the_cost_is_capped():
    def reply(request):
        return next((error(400, f"Unknown parameter: {name}") for name in request if name.startswith("max")), "Done.")

    with serve(reply):
        assert Client("coder").complete(PROMPT).text == "Done."
        with pytest.raises(ModelError, match="Unknown parameter"):
            Client("coder", PRICE, is_capped=True).complete(PROMPT)


@pytest.mark.parametrize(
    ("busy", "expected"),
    [
        (error(429, "Slow down", {"Retry-After": "45"}), [45] * 4),
        (error(429, "Slow down", {"Retry-After": "1", "retry-after-ms": "250"}), [0.25] * 4),
        (Response(429, GEMINI), [41] * 4),
        (error(429, "Rate limit reached: Requested 32768. Please try again in 1m2.5s."), [62.5] * 4),
        (error(429, "Please try again in 20ms."), [0.02] * 4),
        (error(503, "Loading model"), [2, 4, 8, 15]),
        (stream({"error": {"code": 429, "message": "Rate-limited upstream"}}), [2, 4, 8, 15]),
    ],
)
def test_a_busy_server_is_waited_for_as_it_asks(waits, busy, expected):
    with serve([busy] * 4 + ["Done."]) as server:
        assert Client("coder").complete(PROMPT).text == "Done."
    assert (waits, server.requests[-1]["max_tokens"]) == (expected, client.MAX_TOKENS)


def test_a_wait_may_be_given_as_a_date():
    date = email.utils.formatdate(time.time() + 3600, usegmt=True)
    assert Refusal(429, "", {"retry-after": date}).wait_seconds == pytest.approx(3600, abs=600)


def test_a_wait_of_hours_gives_the_model_up_at_once(waits):
    fault, requests = failure(error(429, "Daily limit reached", {"Retry-After": "52758"}))
    assert (fault.fatal, requests, waits, "Daily limit" in str(fault)) == (True, 1, [], True)


@pytest.mark.parametrize(
    "endless",
    [
        error(429, "Slow down", {"Retry-After": "600"}),
        Response(delay_s=0.01, pieces=itertools.repeat(*stream(delta("and on")).pieces)),
    ],
)
def test_a_closed_client_stops_waiting_and_hangs_up(endless):
    asked = threading.Event()
    with ThreadPoolExecutor(1) as pool, serve(lambda request: asked.set() or endless) as server:
        model = Client("coder")
        call = pool.submit(model.complete, PROMPT)
        asked.wait()
        model.close()
        assert isinstance(call.exception(60), ModelError)
    assert len(server.requests) == 1


def test_a_reply_may_take_longer_than_a_silence_may():
    letters = "Slow\u2028but sure"  # with a character that some readers take for the end of a line
    with serve([stream(*map(delta, letters), delta(finish_reason="stop"), delay_s=0.1)]):
        assert Client("coder", seconds=1).complete(PROMPT).text == letters


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (stream(delta("half a ker")), "early"),
        (stream(delta("half a ker"), {"error": {"code": 502, "message": "The provider left"}}), "provider left"),
        (Response(delay_s=0.01, pieces=itertools.repeat(": PROCESSING\n\n")), "sent nothing for"),
    ],
)
def test_a_stream_that_breaks_off_is_charged_and_not_repeated(response, words):
    fault, requests = failure(response, seconds=0.5)
    assert (words in str(fault), fault.fatal, requests) == (True, False, 1)
    assert fault.usage.dollars > client.MAX_TOKENS * PRICE[1] / 1e6


def response(status="completed", **more):
    thought = {"type": "reasoning", "content": [{"type": "text", "text": "draft"}]}
    message = {"type": "message", "content": [{"type": "output_text", "text": "Done."}]}
    return {"status": status, "output": [thought, message], "usage": {"input_tokens": 9, "output_tokens": 7}, **more}


def test_a_model_that_serves_only_the_responses_api_is_asked_through_it():
    begun = {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    streamed = stream(begun, {"type": "response.completed", "response": response()})
    cut_off = Response(body=response("incomplete", incomplete_details={"reason": "max_output_tokens"}))
    with serve([RESPONSES_ONLY, streamed, Response(body=response()), cut_off, stream(begun)]) as server:
        model = Client("coder", max_tokens=5000, fields={"reasoning_effort": "high"})
        replies = [model.complete(PROMPT) for _ in range(2)]
        for words in ("cut off", "early"):
            with pytest.raises(ModelError, match=words):
                model.complete(PROMPT)
    assert [(each.text, each.usage.output_tokens) for each in replies] == [("Done.", 7)] * 2
    assert server.paths == ["/v1/chat/completions"] + ["/v1/responses"] * 4
    asked = {"model": "coder", "input": PROMPT, "max_output_tokens": 5000, "reasoning": {"effort": "high"}}
    assert server.requests[1] == asked | {"stream": True, "store": False}


@pytest.mark.parametrize("status", [200, 400])
def test_a_gateways_error_shows_the_providers_own(status):
    raw = json.dumps({"error": {"message": f"The region is closed to {KEY}"}})
    fault, _ = failure(error(status, "Provider returned error", code=400, metadata={"raw": raw}))
    assert "Provider returned error: The region is closed to [key]" in str(fault)


def test_a_refused_field_of_the_users_is_named_and_not_sent_again():
    fault, requests = failure(error(400, "'temperature' does not support 0.2"), fields={"temperature": 0.2})
    assert ("request's temperature" in str(fault), fault.fatal, requests) == (True, True, 1)


def test_a_listed_model_needs_no_price_and_its_cached_tokens_cost_less():
    cached = USED | {"prompt_tokens_details": {"cached_tokens": 900}}
    with serve([completion("Done.", usage=USED), completion("Done.", usage=cached)]):
        model = Client("gpt-4o", is_capped=True)
        whole, less = (model.complete(PROMPT).usage.dollars for _ in range(2))
        assert 0 < less < whole < model.worst_cost(PROMPT)
        assert Client("gpt-4o").worst_cost(PROMPT) is None  # an unknown server's price is guessed only for a cap
        with pytest.raises(InputError, match="price="):
            Client("coder", is_capped=True)


def test_a_call_is_sized_to_what_is_left():
    with serve([]):
        model = Client("coder", (3, 15))
    tokens = model.tokens_for(PROMPT, 0.2)
    assert model.worst_cost(PROMPT, tokens) <= 0.2 < model.worst_cost(PROMPT, tokens + 1)
    assert (model.tokens_for(PROMPT, 9), model.tokens_for(PROMPT, 0)) == (client.MAX_TOKENS, 1024)


def test_a_model_with_a_server_of_its_own_gets_only_the_key_that_it_names(monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "other-key")
    with serve(lambda request: "Done.") as other, serve([]) as usual:
        assert Client(f"coder url={other.url} price=1,2").complete(PROMPT).usage.dollars > 0
        Client(f"coder url={other.url} key=OTHER_KEY").complete(PROMPT)
    assert (other.authorizations, usual.requests) == (["Bearer none", "Bearer other-key"], [])
    assert other.requests[0]["model"] == "coder"


@pytest.mark.parametrize(
    ("model", "fields"),
    [(f"m key={KEY}", {}), (f"m api_key={KEY}", {}), (f"m url=http://me:{KEY}@localhost", {}), ("m", {"key": KEY})],
)
def test_what_would_store_a_key_with_the_run_is_refused(model, fields):
    with serve([]), pytest.raises(InputError) as caught:
        Client(model, fields=fields)
    assert KEY not in str(caught.value)


def test_a_reply_that_holds_the_key_loses_it():
    with serve([f"You sent {KEY}."]):
        assert Client("coder").complete(PROMPT).text == "You sent [key]."
