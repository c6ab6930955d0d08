"""The models of one leg of a run: which of them gets a prompt, and how long a reply may be."""

import logging
import math
from dataclasses import replace

from optiml import llm
from optiml.core.events import ASK, Judged, Limits, Proposed, Request
from optiml.core.records import Program
from optiml.runner import model_records
from optiml.runner.conversation import answer_from
from optiml.search import budget, router
from optiml.search.state import Search

_USUAL_TOKENS = 4096  # of a reply, to compare prices by
_LOG = logging.getLogger("optiml")


def client_for(model: str, limits: Limits, price: tuple[float, float] | None) -> llm.Client:
    is_capped = limits.dollars is not None
    return llm.Client(model, price, max_tokens=limits.max_tokens, fields=limits.request_fields, is_capped=is_capped)


class Panel:
    def __init__(self, limits: Limits, price: tuple[float, float] | None, *, learn: bool) -> None:
        self._clients = {model: client_for(model, limits, price) for model in limits.models if model != ASK}
        self._learns = learn and len(self._clients) > 1
        self._earlier = model_records.recall(self._clients) if self._learns else []
        self._asked: set[int] = set()
        self._has_warned = False

    def routed(self, search: Search, request: Request) -> Request:
        """The request with its model, its token limit and the most that it can cost.

        A reply that is cut off is lost, so it is shortened only when no call under way could leave more to spend.
        """
        clients = {model: each for model, each in self._clients.items() if model not in search.model.lost}
        if not clients:
            return request
        prompt, left = request.prompt, math.inf if search.open_prompts else budget.dollars_left(search)
        tokens = {model: client.tokens_for(prompt, left) for model, client in clients.items()}
        worst = {model: client.worst_cost(prompt, tokens[model]) or 0.0 for model, client in clients.items()}
        affordable = [model for model in clients if worst[model] <= left] or [min(worst, key=worst.__getitem__)]
        usual = {model: clients[model].worst_cost(prompt, _USUAL_TOKENS) or 0.0 for model in affordable}
        model = router.choose(search, request, usual, self._earlier) if len(usual) > 1 else affordable[0]
        if worst[model] > left and not (self._asked or self._has_warned):
            self._has_warned = True
            _LOG.warning("dollars= does not pay for even a short reply, so the model is not asked.")
        return replace(request, model=model, max_tokens=tokens[model], dollars=worst[model])

    def ask(self, request: Request, subject: Program) -> Proposed | Judged:
        """A prompt that was written for model="ask" names no model, and goes to the first."""
        client = self._clients.get(request.model) or next(iter(self._clients.values()))
        self._asked.add(request.id)
        try:
            reply = client.complete(request.prompt, request.max_tokens)
        except llm.ModelError as error:
            if request.kind == "judge":
                return Judged(request.id, None, str(error), usage=error.usage)
            return Proposed(request.id, None, str(error), usage=error.usage, fatal=error.fatal)
        return answer_from(request, subject, reply.text, reply.usage)

    def is_turned_away(self, request: Request) -> bool:
        """It waits to be sent again, and has cost nothing so far."""
        return any(request.prompt in client.turned_away for client in self._clients.values())

    def remember(self, search: Search) -> None:
        if self._learns and not search.is_disturbed:
            model_records.remember(outcome for id, outcome in router.outcomes(search) if id in self._asked)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
