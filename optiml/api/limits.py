"""Checking the limits that a user gave."""

import json
import logging
import math
from dataclasses import replace
from typing import Any

from optiml.core.errors import InputError
from optiml.core.events import ASK, Limits
from optiml.llm.wire import OWN_FIELDS

DEFAULT_SECONDS = 60.0  # when no limit is given and there is no model
DEFAULT_CANDIDATES = 200  # when a model is used and nothing but dollars is limited
_LOG = logging.getLogger("optiml")


def checked_limits(limits: Limits) -> Limits:
    given: dict[str, Any] = {}
    for name, kind in (("candidates", int), ("gpu_runs", int), ("seconds", float), ("dollars", float)):
        value = getattr(limits, name)
        if value is None:
            continue
        if (
            isinstance(value, str | bool)
            or not hasattr(value, "real")
            or not 0 <= value < math.inf
            or value != kind(value)
        ):
            raise InputError(
                f"{name}={value!r} is no limit. Give a {'whole ' if kind is int else ''}number, zero or more."
            )
        given[name] = kind(value)
    if limits.model is None and not limits.rewrites:
        raise InputError("With rewrites=False and no model, nothing could propose an edit. Pass model=.")
    if limits.model is None and limits.judge:
        raise InputError("judge=True asks the model to score its edits. Pass model=.")
    if not hasattr(limits.prompts, "__index__") or not 1 <= limits.prompts <= 64:
        raise InputError(f"prompts={limits.prompts!r} must be a whole number from 1 to 64.")
    if not given.keys() - {"dollars"}:
        given |= {"seconds": DEFAULT_SECONDS} if limits.model is None else {"candidates": DEFAULT_CANDIDATES}
    switches: dict[str, Any] = {name: bool(getattr(limits, name)) for name in ("rewrites", "judge", "skip")}
    return replace(limits, **given, **switches, prompts=int(limits.prompts), model=_checked_model(limits.model))


def with_request(limits: Limits, max_tokens: Any, reasoning_effort: Any, request_fields: Any) -> Limits:
    """The limits, with what the user wants of each request to a server."""
    if limits.dollars is not None and limits.model in (None, ASK):
        _LOG.warning("dollars= caps the calls to a model's server, and this run names none. Pass model=NAME.")
    if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 1):
        raise InputError(f"max_tokens={max_tokens!r} must be a whole number, one or more.")
    if reasoning_effort is not None and not isinstance(reasoning_effort, str):
        raise InputError(f"reasoning_effort={reasoning_effort!r} must be a word of the server's, such as 'high'.")
    try:
        fields = json.loads(json.dumps({**(request_fields or {})}, allow_nan=False))
    except (TypeError, ValueError):
        raise InputError("request_fields= must be a dict that JSON can hold, such as {'temperature': 0.7}.") from None
    if taken := [name for name in OWN_FIELDS if name in fields]:
        raise InputError(f"request_fields= may not set {taken[0]!r}. OptiML sets that, by model= and max_tokens=.")
    fields |= {"reasoning_effort": reasoning_effort} if reasoning_effort else {}
    return replace(limits, max_tokens=max_tokens, request_fields=fields)


def model_names(model: Any) -> tuple[str, ...]:
    models = tuple(model) if isinstance(model, list | tuple) else (model,)
    if not models or not all(isinstance(each, str) and each.strip() for each in models):
        advice = f"Give a name, a list of names, or {ASK!r} to answer the prompts yourself."
        raise InputError(f"model={model!r} is no model's name. {advice}")
    return models


def _checked_model(model: Any) -> str | tuple[str, ...] | None:
    if model is None:
        return None
    models = tuple(dict.fromkeys(model_names(model)))
    if ASK in models and len(models) > 1:
        raise InputError(f"model={ASK!r} cannot share a search with other models.")
    return models if len(models) > 1 else models[0]
