import os
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from optiml.core.errors import InputError
from optiml.core.records import Usage
from optiml.llm import Client, ModelError, client
from tests.llm.server import HANG_UP, KEY, Response, completion, error, prompt_of, serve

PROMPT = "Make it faster."
PRICE = (2.0, 10.0)
USED = {"prompt_tokens": 1000, "completion_tokens": 500}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(client, "FAULT_DELAYS", (0, 0))


def failure(response, prompt=PROMPT, **options):
    """The error that a server which always answers so causes, and the number of requests that it gets."""
    with serve(lambda request: response) as server, pytest.raises(ModelError) as caught:
        Client("coder", PRICE, **options).complete(prompt)
    return caught.value, len(server.requests)


def test_a_reply_comes_with_its_tokens_and_dollars():
    with serve([completion("Done.", usage=USED)]) as server:
        reply = Client("coder", PRICE).complete(PROMPT)
    assert (reply.text, reply.usage) == ("Done.", Usage(1000, 500, 0.007))
    sent = {"model": "coder", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": client.MAX_TOKENS}
    assert server.requests == [sent | {"stream": True, "stream_options": {"include_usage": True}}]
    assert server.authorizations == [f"Bearer {KEY}"]


def test_without_a_price_dollars_are_unknown():
    with serve(["Done."]):
        model = Client("coder")
        assert model.complete(PROMPT).usage.dollars is None
        assert model.worst_cost(PROMPT) is None


def test_reasoning_that_only_the_total_counts_is_billed():
    with serve([completion("Done.", usage={**USED, "total_tokens": 4000})]):
        assert Client("coder").complete(PROMPT).usage.output_tokens == 3000


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": None, "completion_tokens": "7"}, []])
def test_a_reply_without_usage_is_charged_the_worst_case(usage):
    with serve([completion("Done.", usage=usage)]):
        model = Client("coder", PRICE)
        assert model.complete(PROMPT).usage.dollars == model.worst_cost(PROMPT)


def test_the_worst_cost_covers_a_token_for_every_byte_and_a_full_reply():
    prompt = "µ" * 1000
    with serve([completion("Done.", usage={"prompt_tokens": 2010, "completion_tokens": 4096})]):
        model = Client("coder", PRICE, max_tokens=4096)
        assert model.complete(prompt).usage.dollars <= model.worst_cost(prompt) < 0.05


def test_content_in_parts_is_joined_without_the_reasoning():
    parts = [{"type": "thinking", "text": "draft"}, {"type": "text", "text": "Do"}, {"type": "text", "text": "ne."}]
    with serve([completion(parts)]):
        assert Client("coder").complete(PROMPT).text == "Done."


def test_a_local_server_needs_no_key():
    with serve(["Done."]):
        del os.environ["OPENAI_API_KEY"]
        assert Client("coder").complete(PROMPT).text == "Done."


def test_importing_and_constructing_load_no_sdk_and_send_nothing():
    script = "import sys, optiml.llm; optiml.llm.Client('coder'); print('openai' in sys.modules)"
    with serve([]) as server:
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
    assert not server.requests


@pytest.mark.parametrize(
    ("key", "url", "price", "words"),
    [
        ("", "", None, "needs OPENAI_API_KEY"),
        ("a\nsecret", "", None, "Copy the key again"),
        ("", "localhost:8000", None, "not a URL"),
        ("", "http://localhost:port", None, "not a URL"),
        ("secret", "", (1, -1), "two numbers"),
    ],
)
def test_bad_settings_are_refused_at_once(monkeypatch, key, url, price, words):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(InputError, match=words) as caught:
        Client("coder", price)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (error(401, "Incorrect API key provided"), "OPENAI_API_KEY"),
        (Response(400, [{"error": {"message": "API key not valid."}}]), "OPENAI_API_KEY"),
        (error(403, "Not in your region"), "Not in your region"),
        (error(404, "The model does not exist"), "no model 'coder'"),
        (error(400, "coder is not a valid model ID"), "no model 'coder'"),
        (error(429, "You exceeded your quota", code="insufficient_quota"), "out of quota"),
        (error(200, "Pay first", code=402), "out of quota"),
    ],
)
def test_a_fault_that_will_last_is_fatal_free_and_not_retried(response, words):
    fault, requests = failure(response)
    assert words in str(fault)
    assert (fault.fatal, fault.usage.dollars, requests) == (True, 0, 1)


def test_an_unreachable_server_is_fatal(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://user:secret@127.0.0.1:{unheard.getsockname()[1]}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(ModelError, match="cannot be reached") as caught:
            Client("coder").complete(PROMPT)
    assert caught.value.fatal
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (Response(body={"choices": None}), "no chat completion"),
        (Response(body={"choices": []}), "no chat completion"),
        (Response(body={"choices": [{"message": None}]}), "empty"),
        (Response(body="<html>Sign in</html>", headers={"Content-Type": "text/html"}), "Sign in"),
        (Response(body=""), "empty"),
        (Response(body=[]), "no chat completion"),
        (Response(body="[" * 200_000), "no chat completion"),
        (Response(body={"error": "overloaded"}), "overloaded"),
        (Response(400, [{"error": {"message": "bad request"}}]), "bad request"),
        (completion(None), "empty"),
        (completion("half a ker", finish_reason="length"), "cut off"),
        (completion("half a ker", finish_reason="content_filter"), "early"),
        (error(400, "Too many tokens", code="context_length_exceeded"), "longer context"),
        (error(500, "The request exceeds the available context size"), "longer context"),
    ],
)
def test_a_malformed_answer_loses_one_request(response, words):
    fault, requests = failure(response)
    assert words in str(fault)
    assert (fault.fatal, requests) == (False, 1)


@pytest.mark.parametrize(
    ("response", "requests"),
    [(error(500, "oops"), 3), (error(400, "max_tokens, max_completion_tokens?"), 8), (error(400, "max_tokens > 1"), 7)],
)
def test_retries_end(response, requests):
    fault, sent = failure(response)
    assert (fault.fatal, sent) == (False, requests)


def test_a_reply_that_was_cut_off_is_still_paid_for():
    fault, _ = failure(completion("half", finish_reason="length", usage=USED))
    assert fault.usage == Usage(1000, 500, 0.007)


def test_a_reply_to_a_silently_truncated_prompt_is_discarded():
    response = completion("Done.", usage={"prompt_tokens": 2048, "completion_tokens": 5})
    fault, _ = failure(response, "x = y; " * 4000)
    assert "only 2048 tokens" in str(fault)


@pytest.mark.parametrize(("response", "seconds"), [(HANG_UP, 60), (Response(delay_s=60), 0.5)])
def test_a_request_that_may_have_been_billed_is_charged_in_full_and_not_repeated(response, seconds):
    fault, requests = failure(response, seconds=seconds)
    assert (fault.fatal, requests) == (False, 1)
    assert fault.usage.dollars > client.MAX_TOKENS * PRICE[1] / 1e6


@pytest.mark.parametrize("status", [200, 400, 401, 403, 404, 500])
def test_a_key_that_the_server_echoes_is_not_shown(status):
    fault, _ = failure(error(status, f"Bearer {KEY}, also known as sk-test****6789"))
    shown = "".join(traceback.format_exception(fault))
    assert KEY not in shown and "6789" not in str(fault)


def test_threads_share_a_client():
    words = [f"request {number}" for number in range(8)]
    with serve(prompt_of), ThreadPoolExecutor(4) as pool:
        model = Client("coder")
        assert list(pool.map(lambda text: model.complete(text).text, words)) == words
