"""Getting the replies to a store's prompts."""

import contextlib
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from optiml import llm
from optiml.core.errors import AwaitingReplies
from optiml.core.events import ASK
from optiml.runner.drafts.draft_store import Draft, DraftStore, total
from optiml.runner.panel import client_for
from optiml.runner.prompt_files import how_to_answer, write_prompts


def draw(store: DraftStore, run_dir: Path, price: tuple[float, float] | None) -> None:
    """Ask the servers, as many at once as fit under the cap at the worst that each call can cost."""
    clients = {model: client_for(model, store.limits, price) for model in store.commission.models if model != ASK}
    with ThreadPoolExecutor(store.limits.prompts) as pool, contextlib.ExitStack() as stack:
        for client in clients.values():
            stack.callback(client.close)
        store.save(run_dir)
        while calls := _affordable(store, clients):
            for done in as_completed(
                [pool.submit(_fill, draft, clients[draft.model], tokens) for draft, tokens in calls]
            ):
                done.result()
                store.save(run_dir)
    store.save(run_dir)
    if store.open_prompts:
        write_prompts(run_dir, store.open_prompts)
        raise AwaitingReplies(how_to_answer(run_dir))


def _affordable(store: DraftStore, clients: Mapping[str, llm.Client]) -> list[tuple[Draft, int]]:
    """The next calls, with their token limits. Only one that goes alone is shortened to what is left."""
    left = (math.inf if store.limits.dollars is None else store.limits.dollars) - (store.usage.dollars or 0.0)
    calls: list[tuple[Draft, int]] = []
    for draft in (each for each in store.drafts if each.is_open and each.model != ASK):
        client = clients[draft.model]
        tokens = client.max_tokens if calls else client.tokens_for(draft.prompt, left)
        cost = client.worst_cost(draft.prompt, tokens) or 0.0
        if cost <= left:
            calls.append((draft, tokens))
            left -= cost
        elif not calls:
            draft.error = f"It could cost ${cost:.2f}, which dollars= does not leave."
    return calls


def _fill(draft: Draft, client: llm.Client, max_tokens: int) -> None:
    try:
        reply = client.complete(draft.prompt, max_tokens)
        draft.reply, usage = reply.text, reply.usage
    except llm.ModelError as error:
        draft.error, usage = str(error), error.usage
    draft.usage = total([draft.usage, usage])
