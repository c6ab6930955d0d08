"""A model's name, its server and its key, from what the user wrote: `NAME [url=URL] [key=VARIABLE] [price=IN,OUT]`."""

import math
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from optiml.core.errors import InputError

OPENAI_URL = "https://api.openai.com/v1"
Rates = tuple[float, float]  # dollars per million input tokens, and per million output tokens
_SETTING = re.compile(r"\s+(\w+)=(\S*)")
_SHORTEST_SECRET = 12  # characters. Anything shorter is a local server's placeholder, and may well occur in code


@dataclass(frozen=True)
class Endpoint:
    model: str
    url: str = field(repr=False)
    key: str = field(repr=False)
    rates: Rates | None
    url_setting: str  # where the user gave each, for messages
    key_setting: str

    @property
    def host(self) -> str:
        """The server's name for messages. The rest of a URL may hold credentials."""
        parts = urlsplit(self.url)
        return f"{parts.hostname}:{parts.port}" if parts.port else str(parts.hostname)

    def without_key(self, text: str) -> str:
        return text.replace(self.key, "[key]") if len(self.key) >= _SHORTEST_SECRET else text

    def quoted(self, text: str) -> str:
        """The server's own words, shortened, without anything that looks like a key."""
        for secret in filter(None, [self.key, urlsplit(self.url).password]):
            text = text.replace(secret, "[key]")
        return " ".join(re.sub(r"\bsk-[\w*.-]+", "[key]", text).split())[:400]


def read_endpoint(written: str, rates: Rates | None = None) -> Endpoint:
    """Runs store what was written, so it names the key's variable, and never holds a key."""
    model, settings = _SETTING.sub("", written).strip(), dict(_SETTING.findall(written))
    if unknown := settings.keys() - {"url", "key", "price"}:
        raise InputError(f"The model {model!r} has the setting {min(unknown)}=. Choose from url=, key= and price=.")
    if "key" in settings and not os.environ.get(settings["key"]):
        raise InputError(f"The model {model!r}: key= must name an environment variable that is set, not hold a key.")
    if re.search(r"[@?]", settings.get("url", "")):
        raise InputError(f"The model {model!r}: url= is stored with the run, so it may hold no password or query.")
    url_setting = "the model's url=" if "url" in settings else "OPENAI_BASE_URL"
    url = settings.get("url", os.environ.get("OPENAI_BASE_URL", "")).strip()
    # OPENAI_API_KEY goes to no server of the model's own, unless key= says so.
    variable = settings.get("key") or ("" if "url" in settings else "OPENAI_API_KEY")
    key = os.environ.get(variable, "").strip()
    if not (key or url):
        raise InputError(f"model={model!r} needs OPENAI_API_KEY, or OPENAI_BASE_URL for a server without keys.")
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(f"{variable} holds a space or a character that is not ASCII. Copy the key again.")
    if (url or "url" in settings) and not _is_url(url):
        raise InputError(f"{url_setting} is not a URL. It should look like http://localhost:8000/v1.")
    given = settings["price"].split(",") if "price" in settings else rates
    return Endpoint(
        model, url or OPENAI_URL, key, None if given is None else _rates(given), url_setting, variable or "its key="
    )


def _rates(given: list[str] | Rates) -> Rates:
    try:
        sent, received = map(float, given)
        if 0 <= sent < math.inf and 0 <= received < math.inf:
            return sent, received
    except (TypeError, ValueError):
        pass
    raise InputError("The price must be two numbers: dollars per million input tokens, and output tokens.")


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in {"http", "https"} and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
