"""Getting the replies to a store's prompts."""

import math
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from optiml import llm
from optiml.core.errors import AwaitingReplies
from optiml.core.events import ASK
from optiml.runner.drafts.draft_store import Draft, DraftStore, total
from optiml.runner.prompt_files import how_to_answer, write_prompts


def draw(store: DraftStore, run_dir: Path, price: tuple[float, float] | None) -> None:
    """Ask the servers all at once, as far as the worst that each call can cost fits under the cap."""
    clients = {model: llm.Client(model, price) for model in store.commission.models if model != ASK}
    left = (math.inf if store.limits.dollars is None else store.limits.dollars) - (store.usage.dollars or 0.0)
    affordable = []
    for draft in (each for each in store.drafts if each.is_open and each.model != ASK):
        cost = clients[draft.model].worst_cost(draft.prompt) or 0.0
        if cost <= left:
            affordable.append(draft)
            left -= cost
        else:
            draft.error = f"It could cost ${cost:.2f}, which dollars= does not leave."
    store.save(run_dir)
    with ThreadPoolExecutor(store.limits.prompts) as pool:
        for done in as_completed([pool.submit(_fill, draft, clients[draft.model]) for draft in affordable]):
            done.result()
            store.save(run_dir)
    if store.open_prompts:
        write_prompts(run_dir, store.open_prompts)
        raise AwaitingReplies(how_to_answer(run_dir))


def _fill(draft: Draft, client: llm.Client) -> None:
    try:
        reply = client.complete(draft.prompt)
        draft.reply, usage = reply.text, reply.usage
    except llm.ModelError as error:
        draft.error, usage = str(error), error.usage
    draft.usage = total([draft.usage, usage])
