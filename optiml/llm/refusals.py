"""What a server's refusal means: ask in another way, wait, or give up. Providers agree on no codes, so words decide."""

import email.utils
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from optiml.llm.endpoint import Endpoint
from optiml.llm.wire import Dialect, at, parsed

FEWEST_TOKENS = 1024  # that are worth asking for
OVERFLOW_FIX = "Use a model with a longer context, or raise the server's limit."
_QUOTA = re.compile(r"(?i)insufficient_quota|insufficient (balance|credit|funds)|credit balance")
_BAD_KEY = re.compile(r"(?i)(invalid|incorrect)[ _]api[ _]key|api[ _]key.{0,12}(invalid|not valid)")
_BAD_MODEL = re.compile(r"(?i)model_not_found|(invalid|unknown|not a valid) model|model.{0,80}not (found|exist)")
_OVERFLOW = re.compile(r"(?i)context.(length|size|window)|too long|request too large")
_RESPONSES_ONLY = re.compile(r"(?i)v1/responses|Responses API|not (supported in|accessible via) the \S*chat/compl")
_LIMIT = re.compile(r"(?i)max_?(completion|output|new)?_?tokens")
_UNKNOWN_FIELD = re.compile(
    r"(?i)(unsupported|unknown|unrecognized|unexpected|extra) (request )?(param|field|arg|key|name|input)"
    r"|use \W?max_completion_tokens"
)
_DELAY = re.compile(r"(?i)(?:retryDelay\W+|(?:try again|retry) in )(?:(\d+)h)?(?:(\d+)m)?(\d+(?:\.\d+)?) ?(ms|s)")


@dataclass(frozen=True)
class Refusal:
    status: int  # 0 when there was no connection
    text: str
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def words(self) -> str:
        """The provider's own. A gateway such as OpenRouter keeps them under `metadata.raw`."""
        body = parsed(self.text)
        error = at(body, "error") or body
        said = str(at(error, "message") or at(error, "detail") or error or self.text)
        raw = at(error, "metadata", "raw")
        return f"{said}: {Refusal(self.status, str(raw)).words}" if raw else said

    @property
    def is_busy(self) -> bool:
        """It is a rate limit, an overload, or a model that is still loading."""
        return self.status in (429, 503, 529) and self.may_pass

    @property
    def may_pass(self) -> bool:
        is_lasting = _QUOTA.search(self.text) or _OVERFLOW.search(self.text)
        return (self.status in (0, 408, 409, 429) or self.status >= 500) and not is_lasting

    @property
    def wait_seconds(self) -> float | None:
        """How long the server asks to be left alone."""
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
            if re.fullmatch(r"\d+(\.\d+)?", self.headers.get(name, "")):
                return float(self.headers[name]) * unit
        if date := email.utils.parsedate_tz(self.headers.get("retry-after", "")):
            return max(0.0, email.utils.mktime_tz(date) - time.time())
        if delay := _DELAY.search(self.text):
            hours, minutes, rest = (float(each or 0) for each in delay.groups()[:3])
            return 3600 * hours + 60 * minutes + (rest / 1000 if delay[4] == "ms" else rest)
        return None


def adapted(dialect: Dialect, refusal: Refusal, *, needs_limit: bool) -> Dialect | None:
    """Another way to ask, if the refusal points to one. No way comes twice. A cap on the cost `needs_limit`."""
    text, is_invalid = refusal.text, refusal.status < 500
    if refusal.status in (0, 401) or refusal.is_busy:
        return None
    if dialect.api == "chat" and _RESPONSES_ONLY.search(text):
        return replace(dialect, api="responses", limit_name="max_output_tokens")
    if dialect.asks_for_usage and is_invalid and "stream_options" in text:
        return replace(dialect, asks_for_usage=False)
    is_named, is_unknown = bool(_LIMIT.search(text)), bool(_UNKNOWN_FIELD.search(text))
    # The limit also counts against a context, and against the tokens that an account may use in a minute.
    if dialect.limit_name and (is_named or re.search(rf"(?i)\b{dialect.limit}\b|request too large", text)):
        if dialect.limit > FEWEST_TOKENS and not is_unknown:
            return replace(dialect, limit=max(dialect.limit // 2, FEWEST_TOKENS))
        if is_named and dialect.limit_name == "max_tokens" and (is_unknown or "max_completion_tokens" in text):
            return replace(dialect, limit_name="max_completion_tokens")
        if is_named and not needs_limit:
            return replace(dialect, limit_name=None)
    if dialect.streams and is_invalid and re.search(r"(?i)\bstream(ing)?\b", text):
        return replace(dialect, streams=False)
    return None


def explained(refusal: Refusal, endpoint: Endpoint, fields: Iterable[str]) -> tuple[str, bool]:
    """What to tell the user, and whether every later request would fare the same. `fields` are the user's own."""
    status, text, host, said = refusal.status, refusal.text, endpoint.host, endpoint.quoted(refusal.words)
    url, key = endpoint.url_setting, endpoint.key_setting
    if status == 0:
        return f"{host} cannot be reached ({said}). Check {url}, and that the server is running.", True
    if status == 401 or _BAD_KEY.search(text):
        return f"{host} refused the key. Check {key}.", True  # its words may quote part of the key
    if status == 402 or _QUOTA.search(text):
        return f"The account at {host} is out of quota ({said}). Add credit, or use another key.", True
    if status == 403:
        return f"{host} denied access to {endpoint.model!r} ({said}). Check what {key} may use.", True
    if status in (404, 405) or _BAD_MODEL.search(text):
        advice = f"Check the name, and {url}, which usually ends in /v1."
        return f"{host} has no model {endpoint.model!r} ({said}). {advice}", True
    if refusal.is_busy:
        return f"{host} is busy for longer than OptiML waits ({said}). Resume the run later.", True
    if status == 413 or _OVERFLOW.search(text):
        return f"The prompt does not fit the model's context, or the account's limit ({said}). {OVERFLOW_FIX}", False
    if status < 500 and (refused := [name for name in fields if name in text]):
        return f"{host} refused the request's {refused[0]} ({said}). Change it, or leave it out.", True
    return f"{host} answered with an error (status {status}): {said}", False
