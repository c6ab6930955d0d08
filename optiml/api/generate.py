"""Beginning a run from plain words."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from optiml.api.folder import PROMPTS_WAIT, Folder
from optiml.api.limits import checked_limits, model_names, with_request
from optiml.api.result import Result
from optiml.core.errors import InputError
from optiml.core.events import ASK, Limits, Started
from optiml.core.journal import has_begun, read_journal
from optiml.core.options import Args, TaskKeywords
from optiml.inputs.pytorch import kernelbench
from optiml.runner.drafts.draft_store import Commission, DraftStore, read_drafts
from optiml.runner.drafts.start import first_kernels
from optiml.runner.prompt_files import read_text
from optiml.runner.stored import Call, store_call

_SIGNATURE = re.compile(r'(?:extern\s*"C"\s*)?(?:\w+\s+)+(\w+)\s*\([^(){};]*\*[^(){};]*\)')
_PYTHON_SIGNATURE = re.compile(r"def (\w+)\(.+\)( -> [^:]+)?")


def generate(
    description: str | os.PathLike[str],
    *,
    signature: str | None = None,
    model: str | Sequence[str],
    args: Args | Sequence[Args] | None = None,
    drafts: int = 4,
    price: tuple[float, float] | None = None,
    max_tokens: int | None = None,
    reasoning_effort: str | None = None,
    request_fields: Mapping[str, Any] | None = None,
    device: str = "auto",
    candidates: int | None = None,
    gpu_runs: int | None = None,
    seconds: float | None = None,
    dollars: float | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    seed: int = 0,
    **task: Unpack[TaskKeywords],
) -> Result:
    """Have models write a kernel, keep the drafts that pass, and search on from them.

    `description` is plain words, and `signature` declares the host function to write; a Python `def` asks for Triton.
    Or it is a PyTorch problem file, with `Model` and `get_inputs`, which supplies both and serves as the reference.
    Without a `reference`, agreement between the drafts is the only evidence. Several models take turns with the drafts,
    and share the search.
    """
    models: Any = model  # checked below
    limits = Limits(candidates, gpu_runs, seconds, dollars, models, skip=True)
    limits = with_request(limits, max_tokens, reasoning_effort, request_fields)
    folder, words, keywords = Folder(run_dir), _words(description), dict[str, Any](task)
    bench = kernelbench.read_problem(description) if kernelbench.is_problem(words) else None
    if bench is not None:
        if signature is not None:
            raise InputError("A PyTorch problem file has a signature of its own. Leave signature= out.")
        folder.require_lasting("The answer to a problem file is written")
        words, signature, args = bench.description, bench.signature, args or bench.args
        keywords = {**bench.task, "reference": bench.reference, **{name: each for name, each in task.items() if each}}
    signature = " ".join(str(signature or "").split()).rstrip(";: ")
    entry, blank = _declared(signature)
    wanted = _commission(words, signature, model, drafts, has_reference=bool(keywords.get("reference")))
    limits = checked_limits(replace(limits, model=wanted.models[0] if ASK in wanted.models else wanted.models))
    if ASK in wanted.models:
        folder.require_lasting(PROMPTS_WAIT)
    problem = folder.problem_for(blank, args, keywords | {"entry": entry}, seed)
    store = read_drafts(folder.path) or DraftStore(wanted, limits)
    if store.commission != wanted or (not store.drafts and has_begun(folder.path)):
        raise InputError(f"{folder.path} holds a run with another description, signature or model. Use a new folder.")
    return from_drafts(folder, replace(store, limits=limits), Call(problem, device, price, bench=bench))


def from_drafts(folder: Folder, store: DraftStore, call: Call) -> Result:
    if has_begun(folder.path):
        given = read_journal(folder.path)[0][1]
        assert isinstance(given, Started)
        return folder.search(replace(call, problem=replace(call.problem, files=given.given)), store.limits)
    store_call(call, folder.path)
    problem, drafted = first_kernels(store, call, folder.path)
    return folder.search(replace(call, problem=problem), store.limits, [drafted])


def _declared(signature: str) -> tuple[str, str]:
    """The entry's name, and a source that only declares it."""
    if found := _PYTHON_SIGNATURE.fullmatch(signature):
        return found[1], f"import triton\n\n\n{signature}: ...\n"
    if (found := _SIGNATURE.fullmatch(signature)) and "__global__" not in signature:
        return found[1], f"{signature};"
    raise InputError(
        'signature= must declare a host function, such as "void run(const float* x, float* y, int n)", '
        'or for Triton a Python function, such as "def run(x, eps)".'
    )


def _commission(words: str, signature: str, model: Any, drafts: int, *, has_reference: bool) -> Commission:
    fewest = 1 if has_reference else 2
    if not isinstance(drafts, int) or not fewest <= drafts <= 32:
        raise InputError(f"drafts={drafts!r} must be from {fewest} to 32. Without a reference, two must agree.")
    return Commission(words, signature, model_names(model), drafts)


def _words(description: str | os.PathLike[str]) -> str:
    is_path = isinstance(description, os.PathLike) or re.fullmatch(r"[^\n]*\S\.py|\S+\.(md|txt)", str(description))
    if is_path:
        description = read_text(Path(description).expanduser())
    if not isinstance(description, str) or not description.strip():
        raise InputError("The description is empty. Say in plain words what the kernel computes.")
    return description
