"""Checking the limits that a user gave."""

import math
from dataclasses import replace
from typing import Any

from optiml.core.errors import InputError
from optiml.core.events import ASK, Limits

DEFAULT_SECONDS = 60.0  # when no limit is given and there is no model
DEFAULT_CANDIDATES = 200  # when a model is used and nothing but dollars is limited


def checked_limits(limits: Limits, price: tuple[float, float] | None) -> Limits:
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
            raise InputError(f"{name}={value!r} is no limit. Give a {'whole ' * (kind is int)}number, zero or more.")
        given[name] = kind(value)
    if limits.model not in (None, ASK) and "dollars" in given and price is None:
        raise InputError("dollars= needs the model's price: pass price=(input, output), in dollars per million tokens.")
    if limits.model is None and not limits.rewrites:
        raise InputError("With rewrites=False and no model, nothing could propose an edit. Pass model=.")
    if limits.model is not None and (not isinstance(limits.model, str) or not limits.model.strip()):
        raise InputError(
            f"model={limits.model!r} is no model's name. Give one, or {ASK!r} to answer the prompts yourself."
        )
    if limits.model is None and limits.judge:
        raise InputError("judge=True asks the model to score its edits. Pass model=.")
    if not hasattr(limits.prompts, "__index__") or not 1 <= limits.prompts <= 64:
        raise InputError(f"prompts={limits.prompts!r} must be a whole number from 1 to 64.")
    if not given.keys() - {"dollars"}:
        given |= {"seconds": DEFAULT_SECONDS} if limits.model is None else {"candidates": DEFAULT_CANDIDATES}
    switches: dict[str, Any] = {name: bool(getattr(limits, name)) for name in ("rewrites", "judge", "skip")}
    return replace(limits, **given, **switches, prompts=int(limits.prompts))
