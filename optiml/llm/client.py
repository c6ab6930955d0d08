"""A client for OpenAI-compatible servers, which trusts nothing that they send."""

import json
import math
import os
import re
import threading
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from optiml.core.errors import InputError, OptimlError
from optiml.core.records import Usage

OPENAI_URL = "https://api.openai.com/v1"
MAX_TOKENS = 32768  # a whole file, after a reasoning model's thoughts
MIN_TOKENS = 1024
TEMPLATE_TOKENS = 256  # allowance for what a server's chat template adds to a message
RETRY_DELAYS_S = (1.0, 4.0)
MAX_RETRY_AFTER_S = 30.0
QUOTA = re.compile(r"insufficient_quota|insufficient (balance|credit|funds)|credit balance", re.IGNORECASE)
BAD_KEY = re.compile(r"(invalid|incorrect)[ _]api[ _]key|api[ _]key.{0,12}(invalid|not valid)", re.IGNORECASE)
BAD_MODEL = re.compile(r"model_not_found|(invalid|unknown|not a valid) model|model.{0,80}not (found|exist)", re.I)
TOO_LARGE = re.compile(r"too large|at most|maximum|exceed|less than|range|[<>]", re.IGNORECASE)
OVERFLOW = re.compile(r"context.(length|size|window)|too long", re.IGNORECASE)
OVERFLOW_FIX = "Use a model with a longer context, or raise the server's limit."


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


@dataclass(frozen=True)
class _Answer:
    """What came of one HTTP request."""

    status: int  # 0 when there was no connection
    text: str
    retry_after_s: float | None = None


class Client:
    """One model at OPENAI_BASE_URL. `price` is dollars per million input and output tokens. Thread-safe."""

    def __init__(
        self,
        model: str,
        price: tuple[float, float] | None = None,
        *,
        max_tokens: int = MAX_TOKENS,
        seconds: float = 600,
    ) -> None:
        self.model, self.price, self.max_tokens, self.seconds = model, price, max_tokens, seconds
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        url = os.environ.get("OPENAI_BASE_URL", "").strip()
        if not (self._key or url):
            raise InputError(f"model={model!r} needs OPENAI_API_KEY, or OPENAI_BASE_URL for a server without keys.")
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError("OPENAI_API_KEY holds a space or a character that is not ASCII. Copy the key again.")
        if price is not None and (len(price) != 2 or not all(0 <= rate < math.inf for rate in price)):
            raise InputError("The price must be two numbers: dollars per million input tokens, and output tokens.")
        self._url = url or OPENAI_URL
        self._host = _host(self._url)
        self._limit_name = "max_tokens"  # Ollama silently ignores the newer name
        self._sdk: Any = None
        self._lock = threading.Lock()

    def worst_cost(self, prompt: str) -> float | None:
        """An upper bound in dollars on one `complete`, or None without a price. No token is shorter than a byte."""
        tokens = len(prompt.encode(errors="replace")) + TEMPLATE_TOKENS
        return self._usage(tokens, self.max_tokens).dollars

    def complete(self, prompt: str) -> Reply:
        """Only a request that the server turned down is sent again, so at most one is ever billed."""
        limit, delays = self.max_tokens, list(RETRY_DELAYS_S)
        while True:
            name = self._limit_name
            answer = self._post(prompt, {name: limit})
            if 200 <= answer.status < 300:
                return self._read(answer.text, prompt)
            refused = answer.status in {400, 422}
            about_limit = refused and (name in answer.text or re.search(rf"\b{limit}\b", answer.text))
            transient = answer.status in {0, 408, 409, 429} or answer.status >= 500
            if about_limit and TOO_LARGE.search(answer.text) and limit > MIN_TOKENS:
                limit //= 2
            elif refused and name == "max_tokens" and name in answer.text and not TOO_LARGE.search(answer.text):
                self._limit_name = "max_completion_tokens"
            elif transient and delays and not (QUOTA.search(answer.text) or OVERFLOW.search(answer.text)):
                delay = delays.pop(0)
                time.sleep(delay if answer.retry_after_s is None else answer.retry_after_s)
            else:
                raise self._refusal(answer.status, answer.text)

    def _post(self, prompt: str, limit: dict[str, int]) -> _Answer:
        import openai

        with self._lock:
            if self._sdk is None:
                # The SDK's own retries repeat requests that may have been billed, and those that ran out of quota.
                self._sdk = openai.OpenAI(
                    api_key=self._key or "none",
                    base_url=self._url,
                    max_retries=0,
                    timeout=openai.Timeout(self.seconds, connect=10),
                )
        # One user message: some models refuse a system message, and a chat has no place for one.
        messages = [{"role": "user", "content": prompt}]
        try:
            response = self._sdk.chat.completions.with_raw_response.create(model=self.model, messages=messages, **limit)
        except openai.APIStatusError as error:
            wait = error.response.headers.get("retry-after", "")
            seconds = min(float(wait), MAX_RETRY_AFTER_S) if re.fullmatch(r"\d+(\.\d+)?", wait) else None
            return _Answer(error.status_code, error.response.text, seconds)
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__ in {"ConnectError", "ConnectTimeout", "ProxyError"}:
                return _Answer(0, str(error.__cause__))
            late = isinstance(error, openai.APITimeoutError)
            fault = f"did not answer within {self.seconds:g} s" if late else "dropped the connection"
            raise ModelError(f"{self._host} {fault}.", usage=Usage(dollars=self.worst_cost(prompt))) from None
        return _Answer(response.status_code, response.text)

    def _read(self, text: str, prompt: str) -> Reply:
        body = _json(text)
        choice = _get(body, "choices", 0)
        if choice is None and _get(body, "error"):
            code = _get(body, "error", "code")
            raise self._refusal(code if isinstance(code, int) and code else 200, text)
        usage = self._billed(_get(body, "usage")) or Usage(dollars=self.worst_cost(prompt))
        content = _get(choice, "message", "content")
        if isinstance(content, list):
            content = "".join(str(_get(part, "text") or "") for part in content if _get(part, "type") == "text")
        finish = _get(choice, "finish_reason")
        if choice is None and text.strip():
            fault = f"{self._host} sent no chat completion; check OPENAI_BASE_URL. It sent: {self._quote(text)}"
        elif finish == "length":
            fault = "The reply was cut off at the token limit."
        elif finish in ("content_filter", "error"):
            fault = f"The server ended the reply early ({finish})."
        elif not isinstance(content, str) or not content.strip():
            fault = "The reply was empty, which may mean that the prompt does not fit the model's context."
        elif _truncated(prompt, usage.input_tokens):
            fault = f"The server read only {usage.input_tokens} tokens of the prompt. {OVERFLOW_FIX}"
        else:
            return Reply(content.encode(errors="replace").decode(), usage)
        raise ModelError(fault, usage=usage)

    def _refusal(self, status: int, text: str) -> ModelError:
        said = self._quote(text)
        fatal = True
        if status == 0:
            message = f"{self._host} cannot be reached ({said}). Check OPENAI_BASE_URL, and that the server is running."
        elif status == 401 or BAD_KEY.search(text):
            message = f"{self._host} refused the key. Check OPENAI_API_KEY."  # its words may quote part of the key
        elif status == 402 or QUOTA.search(text):
            message = f"The account at {self._host} is out of quota. Add credit, or use another key."
        elif status == 403:
            message = f"{self._host} denied access to {self.model!r} ({said}). Check what OPENAI_API_KEY may use."
        elif status in {404, 405} or BAD_MODEL.search(text):
            message = (
                f"{self._host} has no model {self.model!r} ({said}). "
                "Check the name, and OPENAI_BASE_URL, which usually ends in /v1."
            )
        elif status == 413 or OVERFLOW.search(text):
            message, fatal = f"The prompt does not fit the model's context ({said}). {OVERFLOW_FIX}", False
        else:
            message, fatal = f"{self._host} answered with an error (status {status}): {said}", False
        return ModelError(message, fatal, self._usage(0, 0))

    def _quote(self, text: str) -> str:
        """The server's own words, shortened, without anything that looks like a key."""
        body = _json(text)
        said = str(_get(body, "error", "message") or _get(body, "error") or _get(body, "message") or text)
        for secret in filter(None, [self._key, urlsplit(self._url).password]):
            said = said.replace(secret, "[key]")
        return " ".join(re.sub(r"\bsk-[\w*.-]+", "[key]", said).split())[:300]

    def _billed(self, usage: object) -> Usage | None:
        sent, received, total = (_get(usage, f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
        if not (isinstance(sent, int) and isinstance(received, int) and sent > 0 and received >= 0):
            return None
        # Some servers count reasoning in the total alone.
        return self._usage(sent, max(received, total - sent) if isinstance(total, int) else received)

    def _usage(self, sent: int, received: int) -> Usage:
        dollars = None if self.price is None else (sent * self.price[0] + received * self.price[1]) / 1e6
        return Usage(sent, received, dollars)


def _host(url: str) -> str:
    """The server's name for messages. The rest of a URL may hold credentials."""
    try:
        parts = urlsplit(url)
        if parts.scheme in {"http", "https"} and parts.hostname and url.isprintable():
            return parts.hostname + (f":{parts.port}" if parts.port else "")
    except ValueError:
        pass
    raise InputError("OPENAI_BASE_URL is not a URL. It should look like http://localhost:8000/v1.")


def _truncated(prompt: str, tokens_read: int) -> bool:
    """Whether the server read far too few tokens, and a round number of them, as when it silently cuts a prompt."""
    return len(prompt) > 5 * tokens_read and any(abs(tokens_read - 2**power) <= 4 for power in range(10, 18))


def _json(text: str) -> Any:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return _get(body, 0) if isinstance(body, list) else body


def _get(value: Any, *path: str | int) -> Any:
    """The item at `path`, or None if anything on the way has another shape."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return None
    return value
