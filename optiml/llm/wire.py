"""Requests and answers of the two APIs, Chat Completions and Responses, whole or streamed.

The SDK does not validate what a server sends, so answers are read here, and no shape is trusted.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
OWN_FIELDS = ("model", "messages", "input", "n", "stream", "stream_options", *LIMIT_NAMES)


@dataclass(frozen=True)
class Dialect:
    """How a server wants to be asked."""

    limit: int  # of a reply's tokens
    limit_name: str | None = "max_tokens"  # Ollama silently ignores the newer name
    api: Literal["chat", "responses"] = "chat"
    streams: bool = True
    asks_for_usage: bool = True  # a stream has none otherwise


@dataclass(frozen=True)
class Completion:
    text: str = ""
    finish: str = ""  # "length" if it was cut off
    tokens: tuple[int, int, int] | None = None  # sent, received, and the sent that were cached
    error: Any = None
    has_begun: bool = False  # the model wrote something, if only reasoning, so the call may be billed


def request_body(dialect: Dialect, model: str, prompt: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """One user message: some models refuse a system message, and a chat has no place for one."""
    body: dict[str, Any] = {"model": model, **fields}
    if dialect.api == "chat":
        body["messages"] = [{"role": "user", "content": prompt}]
    else:
        body = {"input": prompt, "store": False, **body}  # by default, this API keeps the prompt on the server
        if "reasoning_effort" in body:
            body.setdefault("reasoning", {"effort": body.pop("reasoning_effort")})
    if dialect.limit_name:
        body[dialect.limit_name] = dialect.limit
    if dialect.streams:
        body["stream"] = True
        if dialect.api == "chat" and dialect.asks_for_usage:
            body["stream_options"] = {"include_usage": True}
    return body


def read_completion(body: str) -> Completion | None:
    """None if it is no answer of either API. A stream that stopped short finishes with "dropped"."""
    events = [line[5:].strip() for line in body.split("\n") if line.startswith("data:")]
    parts = [parsed(event) for event in events] or [parsed(body)]
    responses = [each for part in parts for each in (part, at(part, "response")) if at(each, "output") is not None]
    errors = (at(part, "error") or part for part in parts if at(part, "error") or at(part, "type") == "error")
    error = next(errors, None)
    if responses:
        has_begun = any(str(at(part, "type")).endswith(".delta") for part in parts)
        return _response(responses[-1], error, has_begun=has_begun)
    choices = [choice for part in parts if (choice := at(part, "choices", 0)) is not None]
    if not (choices or error):
        return None
    messages = [at(choice, "delta") or at(choice, "message") for choice in choices]
    finishes = [str(finish) for choice in choices if (finish := at(choice, "finish_reason"))]
    counts = [tokens for part in parts if (tokens := _tokens(at(part, "usage"), "prompt", "completion"))]
    return Completion(
        "".join(_text(at(message, "content")) for message in messages),
        finishes[-1] if finishes else "dropped" if events and "[DONE]" not in events else "",
        counts[-1] if counts else None,
        error,
        any(at(message, kind) for message in messages for kind in ("content", "reasoning", "reasoning_content")),
    )


def _response(response: Any, error: Any, *, has_begun: bool) -> Completion:
    output, status = at(response, "output"), at(response, "status")
    items = output if isinstance(output, list) else []
    finish = "dropped" if status in ("queued", "in_progress") else ""
    if status == "incomplete":
        finish = "content_filter" if at(response, "incomplete_details", "reason") == "content_filter" else "length"
    return Completion(
        "".join(_text(at(item, "content")) for item in items if at(item, "type") == "message"),
        finish,
        _tokens(at(response, "usage"), "input", "output"),
        error or at(response, "error"),
        has_begun or bool(items),
    )


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(str(at(part, "text") or "") for part in content if at(part, "type") in ("text", "output_text"))
    return content if isinstance(content, str) else ""


def _tokens(usage: Any, sent_name: str, received_name: str) -> tuple[int, int, int] | None:
    sent, received, total = (at(usage, f"{kind}_tokens") for kind in (sent_name, received_name, "total"))
    if not (isinstance(sent, int) and isinstance(received, int) and sent > 0 and received >= 0):
        return None
    if isinstance(total, int):  # some servers count reasoning in the total alone
        received = max(received, total - sent)
    cached = at(usage, f"{sent_name}_tokens_details", "cached_tokens")
    return sent, received, cached if isinstance(cached, int) and 0 <= cached <= sent else 0


def parsed(text: str) -> Any:
    """None if it is not JSON. Gemini wraps its errors in a list."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return at(body, 0) if isinstance(body, list) else body


def at(value: Any, *path: str | int) -> Any:
    """The item at `path`, or None if anything on the way has another shape."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return None
    return value
