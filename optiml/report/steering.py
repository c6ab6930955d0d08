"""What `Result.resume` was asked for, checked and put in the search's terms."""

import math
import numbers
import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from pathlib import Path

from optiml.core.errors import InputError
from optiml.core.events import Limits, Steered
from optiml.core.options import require_known
from optiml.core.records import Edit, Program
from optiml.core.text import decoded
from optiml.search.budget import gpu_runs_used
from optiml.search.state import Search
from optiml.search.tree import Node
from optiml.source import saved_text

MORE_CANDIDATES = 20
_CUT_SHORT = ("interrupted", "waiting")

Addition = str | os.PathLike[str] | Mapping[str, str]  # the main file as text or a path, or files' texts by name


@dataclass(frozen=True)
class Wishes:
    """The arguments of `Result.resume`."""

    more: dict[str, float | None]  # on top of what the run has used
    model: str | None = None
    focus: int | None = None
    prune: int | Iterable[int] = ()
    hint: str | None = None
    add: Addition | None = None
    parent: int | None = None


def plan(search: Search, wishes: Wishes) -> tuple[Limits, list[Steered]]:
    steering = _redirection(search, wishes.focus, wishes.prune)
    if wishes.hint is not None:
        steering.append(_hint(wishes.hint, has_model=bool(wishes.model or search.limits.model)))
    if wishes.add is not None:
        steering.append(_addition(search, wishes.add, wishes.parent))
    elif wishes.parent is not None:
        raise InputError("parent= names the candidate that add= is an edit of. To go on from a candidate, use focus=.")
    return _limits(search, wishes, {step.action for step in steering}), steering


def dead_ends(search: Search) -> dict[int, str]:
    """The candidates that the search cannot go on from, and why. The original stands for the whole tree."""
    if search.stop_reason == "dollars":
        spent = "The run has spent its dollars. Allow more with result.resume(dollars=...)."
        return {node.id: spent for node in search.nodes}
    ends, growing = {}, set()
    for node in reversed(search.nodes):
        if not node.is_open:
            ends[node.id] = f"Nothing can be built on #{node.id}: it is {'pruned' if node.is_pruned else node.status}."
        elif _can_grow(search, node) or any(child.id in growing for child in node.children):
            growing.add(node.id)
        else:
            where = "" if node is search.root else f" at #{node.id} or below it"
            ends[node.id] = f"No move is left{where}. Edit a candidate, or bring a model: result.resume(model=...)."
    if search.root.status == "pending":
        del ends[search.root.id]
    return ends


def _can_grow(search: Search, node: Node) -> bool:
    if search.limits.model is not None or not search.is_finished:
        return True
    if search.stop_reason == "exhausted" and search.focus.id in (each.id for each in node.lineage()):
        return False  # what moves it has lie too deep
    has_moves = (
        bool(node.untried) or not node.survey_asked or any(each.node == node.id for each in search.pending.values())
    )
    return (search.limits.rewrites and has_moves) or any(child.status == "pending" for child in node.children)


def _limits(search: Search, wishes: Wishes, actions: Set[str]) -> Limits:
    """A cap on dollars stays unless it is raised. An added or pruned program alone starts no further search."""
    given = {name: amount for name, amount in wishes.more.items() if amount is not None}
    for name, amount in given.items():
        if isinstance(amount, bool) or not isinstance(amount, numbers.Real) or not 0 <= amount < math.inf:
            raise InputError(f"{name}={amount!r} is no limit. Give a number, zero or more.")
    limits = replace(search.limits, model=wishes.model or search.limits.model)
    if "dollars" in given:
        limits = replace(limits, dollars=search.spent.dollars + given.pop("dollars"))
    is_spent = search.is_finished and search.stop_reason not in _CUT_SHORT
    if not given and not (is_spent and (actions or wishes.model)):
        return limits
    given = given or {"candidates": MORE_CANDIDATES if wishes.model or actions & {"focus", "hint"} else 0}
    if "seconds" in given:  # as in a first leg, at most half is kept back for the confirmation
        given["seconds"] += max(0.0, limits.reserve_seconds - given["seconds"] / 2)
    used = {
        "candidates": len(search.nodes) - 1 + ("add" in actions),
        "gpu_runs": gpu_runs_used(search),
        "seconds": search.seconds,
    }
    totals = {name: used[name] + given[name] if name in given else None for name in used}
    return replace(limits, **totals)  # type: ignore[arg-type]


def _redirection(search: Search, focus: int | None, prune: int | Iterable[int]) -> list[Steered]:
    pruned = [_node(search, "prune", each) for each in (prune if isinstance(prune, Iterable) else [prune])]
    if search.root.id in (node.id for node in pruned):
        raise InputError("The original, candidate 0, cannot be pruned.")
    steps = [Steered("prune", node.id) for node in pruned]
    if focus is None:
        return steps
    node = _node(search, "focus", focus)
    if node.status not in ("valid", "skipped"):
        raise InputError(f"The search cannot go on from candidate {node.id}, whose status is {node.status}.")
    if node.is_pruned or {each.id for each in pruned} & {each.id for each in node.lineage()}:
        raise InputError(f"The search cannot go on from candidate {node.id}, whose branch is pruned.")
    return [*steps, Steered("focus", node.id)]


def _hint(hint: str, *, has_model: bool) -> Steered:
    if not isinstance(hint, str) or not hint.strip():
        raise InputError(f"hint={hint!r} must be some words for the model.")
    if not has_model:
        raise InputError("A hint is for a model, and this run has none. Pass model= too.")
    return Steered("hint", text=hint.strip())


def _addition(search: Search, source: Addition, parent: int | None) -> Steered:
    """A program that failed cannot be built on, so a repair of it becomes its sibling."""
    edited = (search.winner or search.root) if parent is None else _node(search, "parent", parent)
    above = next((node for node in edited.lineage() if node.is_open), search.root)
    program = _with_files(edited.edit.program, source)
    if twin := next((node for node in search.nodes if node.edit.program == program), None):
        raise InputError(f"That source is candidate {twin.id} already. Change it first.")
    return Steered("add", above.id, edit=Edit(program, "Your edit"))


def _node(search: Search, keyword: str, number: object) -> Node:
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or not 0 <= int(number) < len(search.nodes):
        raise InputError(f"{keyword}={number!r} names no candidate. This run has 0 to {len(search.nodes) - 1}.")
    return search.nodes[int(number)]


def _with_files(program: Program, source: Addition) -> Program:
    files = source if isinstance(source, Mapping) else {program.main: _text(source)}
    require_known(files, program.files, "file in add=")
    for name, text in files.items():
        if not isinstance(text, str):
            raise InputError(f"add= needs the text of {name}, not {type(text).__name__}.")
        if name == program.main and not text.strip():
            raise InputError(f"Your version of {name} is empty.")
    # An editor ends every file with a newline, which alone is no edit.
    edited = {n: saved_text.plain(text) for n, text in files.items() if text.rstrip() != program.files[n].rstrip()}
    return replace(program, files=program.files | edited)


def _text(source: str | os.PathLike[str]) -> str:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"add= takes CUDA source or a path, not {type(source).__name__}.")
    if isinstance(source, str) and ("\n" in source or "{" in source or not source.strip()):
        return source
    try:
        return decoded(Path(source).expanduser().read_bytes())[0]
    except (OSError, ValueError) as error:
        raise InputError(f"add={str(source)!r} is neither CUDA source nor a readable file ({error}).") from None
