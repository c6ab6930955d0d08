"""A client for OpenAI-compatible servers, which trusts nothing that they send."""

import bisect
import json
import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from optiml.core.errors import InputError, OptimlError
from optiml.core.records import Usage
from optiml.llm.endpoint import Rates, read_endpoint
from optiml.llm.prices import price_at
from optiml.llm.refusals import FEWEST_TOKENS, OVERFLOW_FIX, Refusal, adapted, explained
from optiml.llm.wire import Completion, Dialect, at, read_completion, request_body

MAX_TOKENS = 32768  # a whole file, after a reasoning model's thoughts
TEMPLATE_TOKENS = 256  # allowance for what a server's chat template adds to a message
# Seconds between the tries of one request, unless the server names its own.
FAULT_DELAYS = (1, 4)
BUSY_DELAYS = (2, 4, 8, 15, 30, 60, 60, 60, 60, 60, 60, 60)
PATIENCE_SECONDS = 900  # the most that one request waits in all
_MOST_BYTES = 64 << 20  # of an answer
_LOG = logging.getLogger("optiml")


@dataclass(frozen=True)
class Reply:
    text: str
    usage: Usage


class ModelError(OptimlError):
    """A request that gave no reply. When `fatal`, no later one will either. `usage` is what it may have cost."""

    def __init__(self, message: str, fatal: bool = False, usage: Usage | None = None) -> None:
        super().__init__(message)
        self.fatal = fatal
        self.usage = usage or Usage()


class Client:
    """One model at its server. Thread-safe.

    `fields` go into each request. `is_capped` says that the cost must be bounded, which takes a price and a token
    limit. `seconds` is how long the server may say nothing.
    """

    def __init__(
        self,
        model: str,
        price: Rates | None = None,
        *,
        max_tokens: int | None = None,
        fields: Mapping[str, Any] | None = None,
        is_capped: bool = False,
        seconds: float = 600,
    ) -> None:
        self.endpoint = read_endpoint(model, price)
        self._price = price_at(self.endpoint, by_name=is_capped)
        if is_capped and self._price is None:
            raise InputError(
                f"dollars= needs the price of {self.endpoint.model!r}, which is not listed. "
                "Pass price=(input, output), in dollars per million tokens."
            )
        self._fields, self._is_capped, self._seconds = dict(fields or {}), is_capped, seconds
        if self.endpoint.without_key(json.dumps(self._fields)) != json.dumps(self._fields):
            raise InputError("request_fields= is stored with the run, so it may not hold the key.")
        self._dialect = Dialect(max_tokens or MAX_TOKENS)  # as the last reply was asked for
        self.turned_away: set[str] = set()  # the prompts that wait to be sent again
        self._sdk: Any = None
        self._lock, self._closed = threading.Lock(), threading.Event()

    @property
    def max_tokens(self) -> int:
        return self._dialect.limit

    def worst_cost(self, prompt: str, max_tokens: int | None = None) -> float | None:
        """An upper bound in dollars on one `complete`, or None without a price. No token is shorter than a byte."""
        sent = len(prompt.encode(errors="replace")) + TEMPLATE_TOKENS
        return self._usage(sent, max_tokens or self.max_tokens).dollars

    def tokens_for(self, prompt: str, dollars: float) -> int:
        """The longest reply that so much surely pays for, but no less than the shortest that is worth asking for."""
        limits = range(min(FEWEST_TOKENS, self.max_tokens), self.max_tokens + 1)
        affordable = bisect.bisect_right(limits, dollars, key=lambda limit: self.worst_cost(prompt, limit) or 0.0)
        return limits[max(affordable - 1, 0)]

    def complete(self, prompt: str, max_tokens: int | None = None) -> Reply:
        """Only a request that the server turned down is sent again, so at most one is ever billed."""
        limit = min(max_tokens or self.max_tokens, self.max_tokens)
        dialect, worst, waits = replace(self._dialect, limit=limit), self.worst_cost(prompt, limit), list[float]()
        while isinstance(answer := self._post(dialect, prompt, worst), Refusal):
            if other := adapted(dialect, answer, needs_limit=self._is_capped):
                dialect = other
            elif not self._waited(prompt, answer, waits):
                raise ModelError(*explained(answer, self.endpoint, self._fields), self._usage(0, 0))
        self._dialect = dialect if dialect.limit < limit else replace(dialect, limit=self.max_tokens)
        usage = self._usage(*answer.tokens) if answer.tokens else Usage(dollars=worst)
        if fault := self._fault(answer, prompt, dialect.limit):
            raise ModelError(fault, usage=usage)
        return Reply(self.endpoint.without_key(answer.text.encode(errors="replace").decode()), usage)

    def close(self) -> None:
        """Calls under way hang up or stop waiting, so that nothing is sent or paid for after a run has ended."""
        self._closed.set()

    def _waited(self, prompt: str, refusal: Refusal, waits: list[float]) -> bool:
        """False if the request is not to be sent again."""
        delays = BUSY_DELAYS if refusal.is_busy else FAULT_DELAYS
        if not refusal.may_pass or len(waits) >= len(delays):
            return False
        waits.append(delays[len(waits)] if refusal.wait_seconds is None else refusal.wait_seconds)
        if sum(waits) > PATIENCE_SECONDS:
            return False
        if refusal.is_busy:
            said = self.endpoint.quoted(refusal.words)
            _LOG.warning("%s is busy, and is asked again in %.3g s: %r", self.endpoint.host, waits[-1], said)
        self.turned_away.add(prompt)
        self._sleep(waits[-1])
        self.turned_away.discard(prompt)
        return not self._closed.is_set()

    def _sleep(self, seconds: float) -> None:
        self._closed.wait(seconds)

    def _post(self, dialect: Dialect, prompt: str, worst: float | None) -> Completion | Refusal:
        import openai

        host, body = self.endpoint.host, request_body(dialect, self.endpoint.model, prompt, self._fields)
        api = self._connected().chat.completions if dialect.api == "chat" else self._connected().responses
        required = {name: body.pop(name) for name in ("model", "messages", "input") if name in body}
        try:
            with api.with_streaming_response.create(**required, extra_body=body) as response:
                text = self._received(response)
        except openai.APIStatusError as error:
            return Refusal(error.status_code, error.response.text, error.response.headers)
        except Exception as error:  # while it streams, the SDK passes on whatever its HTTP library raises
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
            if type(cause).__name__ in {"ConnectError", "ConnectTimeout", "ProxyError"}:
                return Refusal(0, str(cause))
            is_late = "Timeout" in type(cause).__name__
            fault = f"sent nothing for {self._seconds:g} s" if is_late else "dropped the connection"
            raise ModelError(f"{host} {fault}.", usage=Usage(dollars=worst)) from None
        answer = read_completion(text) if text.strip() else Completion()
        if answer is None:
            fault = f"{host} sent no chat completion; check {self.endpoint.url_setting}."
            raise ModelError(f"{fault} It sent: {self.endpoint.quoted(text)}", usage=Usage(dollars=worst))
        return _refusal_in(answer) if answer.error and not answer.has_begun else answer

    def _connected(self) -> Any:
        import openai

        with self._lock:
            if self._sdk is None:
                # The SDK's own retries repeat requests that may have been billed, and those that ran out of quota.
                self._sdk = openai.OpenAI(
                    api_key=self.endpoint.key or "none",
                    base_url=self.endpoint.url,
                    max_retries=0,
                    timeout=openai.Timeout(self._seconds, connect=10),
                )
            return self._sdk

    def _received(self, response: Any) -> str:
        body, heard = bytearray(), time.monotonic()
        for piece in response.iter_bytes():
            body += piece
            if b'"' in piece:  # blank lines and comments only keep the connection alive
                heard = time.monotonic()
            if time.monotonic() - heard > self._seconds:
                raise TimeoutError
            if self._closed.is_set() or len(body) > _MOST_BYTES:
                raise ConnectionAbortedError
        return body.decode(errors="replace")

    def _fault(self, answer: Completion, prompt: str, limit: int) -> str:
        if answer.error:
            return f"{self.endpoint.host} broke the reply off: {self.endpoint.quoted(_refusal_in(answer).words)}"
        if answer.finish == "length":
            return f"The reply was cut off by its limit of {limit} tokens, or by the model's context."
        if answer.finish in ("content_filter", "error", "dropped"):
            return f"The server ended the reply early ({answer.finish})."
        if not answer.text.strip():
            return "The reply was empty, which may mean that the prompt does not fit the model's context."
        if answer.tokens and _truncated(prompt, answer.tokens[0]):
            return f"The server read only {answer.tokens[0]} tokens of the prompt. {OVERFLOW_FIX}"
        return ""

    def _usage(self, sent: int, received: int, cached: int = 0) -> Usage:
        return Usage(sent, received, self._price(sent, received, cached) if self._price else None)


def _refusal_in(answer: Completion) -> Refusal:
    """An error that came with the status 200, since a stream's status is sent before the model is asked."""
    code = at(answer.error, "code")
    named = {"rate_limit_exceeded": 429, "server_error": 500}.get(str(code), 200)
    return Refusal(code if isinstance(code, int) and code else named, json.dumps({"error": answer.error}))


def _truncated(prompt: str, tokens_read: int) -> bool:
    """Whether the server read far too few tokens, and a round number of them, as when it silently cuts a prompt."""
    return len(prompt) > 5 * tokens_read and any(abs(tokens_read - 2**power) <= 4 for power in range(10, 18))
