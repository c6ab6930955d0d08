"""The call that began a run, kept in its folder so that the run can go on without the user's script."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from optiml.core.errors import InputError
from optiml.core.events import Started
from optiml.core.files import read_record
from optiml.core.journal import has_begun
from optiml.core.options import Options, read_options
from optiml.core.run_files import CALL, write_run_file
from optiml.inputs.kernel.arrays import is_whole, load_array, store_array
from optiml.inputs.problem import Problem
from optiml.inputs.pytorch import kernelbench
from optiml.search.state import Search
from optiml.source.saved_text import saved_bytes
from optiml.workers.detect import has_driver
from optiml.workers.worker import Pool

FORMAT = 1
ARRAYS = "arrays"
_NOT_PLAIN = ("args", "options", "arrays_dir", "form", "origin")


@dataclass(frozen=True)
class Share:
    """A search's part of a machine on which several run side by side."""

    pool: Pool
    cores: Callable[[Search], int]  # how many jobs it may have under way, as things now stand


@dataclass(frozen=True)
class Call:
    problem: Problem
    device: str
    price: tuple[float, float] | None = None
    learn: bool = True
    bench: kernelbench.Bench | None = None  # the problem file that `generate` was given
    share: Share | None = None

    @property
    def local_device(self) -> str:
        """For what a cluster cannot do: building and running an application."""
        return "auto" if self.device == "ray" else self.device


class _Unstorable(Exception):
    pass


def store_call(call: Call, run_dir: Path) -> None:
    problem, arrays = call.problem, dict[int, Any]()
    stored: dict[str, Any] = {"format": FORMAT, "device": call.device, "price": call.price, "learn": call.learn}
    options = {name: getattr(problem.options, name) for name in problem.options.described()}
    if call.bench is not None:
        stored["problem_file"] = call.bench.script.text
        if options["reference"] == call.bench.reference:
            del options["reference"]
    try:
        if obstacle := unportable(problem):
            raise _Unstorable(obstacle)
        stored["problem"] = {f.name: getattr(problem, f.name) for f in fields(problem) if f.name not in _NOT_PLAIN}
        stored["values"] = _encoded({"args": problem.args, "options": options}, run_dir / ARRAYS, arrays)
    except _Unstorable as reason:
        stored = {"format": FORMAT, "obstacle": str(reason)}
    write_run_file(run_dir, run_dir / CALL, msgspec.json.encode(stored, enc_hook=str))


def unportable(problem: Problem) -> str:
    """What among its arrays would lose its meaning in a copy, if anything."""
    arrays = {id(each): each for each in _arrays_in([problem.args, problem.options.tests])}
    if not all(map(is_whole, arrays.values())):
        return "a view of an array"
    spans = map(_span, arrays.values())
    overlap = any(a.start < b.stop and b.start < a.stop for a, b in combinations(spans, 2))
    return "arrays that overlap" if overlap else ""


def load_call(run_dir: Path) -> Call:
    stored = _read(run_dir)
    values = _decoded(stored["values"], run_dir / ARRAYS, {})
    bench = kernelbench.read_problem(stored["problem_file"]) if "problem_file" in stored else None
    options = read_options(values["options"] | ({"reference": bench.reference} if bench else {}))
    problem = replace(_problem(stored, run_dir), args=values["args"], options=options)
    return Call(problem, stored["device"], tuple(stored["price"]) if stored["price"] else None, stored["learn"], bench)


def stored_problem(run_dir: Path) -> Problem:
    """Without its arguments and options."""
    return _problem(_read(run_dir), run_dir)


def obstacle_to_resuming(run_dir: Path, started: Started) -> str:
    """Why this run cannot go on from its folder alone, as far as that shows before any device is opened."""
    try:
        device = _read(run_dir)["device"]
    except InputError as error:
        return str(error)
    if started.evidence == "measured" and device != "ray" and not has_driver():
        return f"It was measured on {started.terms.card.name}, and this machine has no GPU."
    return ""


def with_encodings(started: Started, run_dir: Path) -> Started:
    """The first release kept them with the call, and not in the journal."""
    with contextlib.suppress(InputError):
        return replace(started, encodings=started.encodings or stored_problem(run_dir).encodings)
    return started


def as_first_read(problem: Problem, run_dir: Path) -> Problem:
    """The same bytes stay the same source, though the release that began the run decoded or mended them otherwise."""
    with contextlib.suppress(InputError):
        first = stored_problem(run_dir) if has_begun(run_dir) else problem
        then, now = (saved_bytes(each.given, each.given, each.encodings) for each in (first, problem))
        if then == now:
            return replace(problem, files=first.files, saved=first.saved, encodings=first.encodings)
    return problem


def _read(run_dir: Path) -> dict[str, Any]:
    again = "To go on with it, repeat the call that began it, with the same run_dir."
    stored = read_record(run_dir / CALL, dict[str, Any], FORMAT, again) if (run_dir / CALL).is_file() else {}
    if not stored.keys() & {"problem", "obstacle"}:
        raise InputError(f"{run_dir} does not hold the call that began the run ({CALL}). {again}")
    if "obstacle" in stored:
        raise InputError(f"The run in {run_dir} was given {stored['obstacle']}, which a file cannot hold. {again}")
    return stored


def _problem(stored: dict[str, Any], run_dir: Path) -> Problem:
    types = {f.name: f.type for f in fields(Problem)}
    plain = {name: msgspec.convert(each, types[name], dec_hook=_path) for name, each in stored["problem"].items()}
    return Problem(**plain, args=None, options=Options(), arrays_dir=run_dir / ARRAYS)


def _path(kind: type, value: Any) -> Any:
    return kind(value)


def _encoded(value: Any, folder: Path, arrays: dict[int, Any]) -> Any:
    """An array that is passed twice keeps one number, so that a call in place stays one."""
    if callable(value):
        raise _Unstorable("a Python function")
    if isinstance(value, Mapping):
        return {name: _encoded(each, folder, arrays) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(each, folder, arrays) for each in value]
    if _is_array(value):
        arrays.setdefault(id(value), value)
        return {"$array": list(arrays).index(id(value)), **store_array(value, folder)}
    value = value.item() if hasattr(value, "item") else value
    return {"$float": str(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _decoded(value: Any, folder: Path, arrays: dict[int, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decoded(each, folder, arrays) for each in value]
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    if "$array" not in value:
        return {name: _decoded(each, folder, arrays) for name, each in value.items()}
    if value["$array"] not in arrays:
        arrays[value["$array"]] = load_array(value, folder)
    return arrays[value["$array"]]


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0)) or isinstance(value, np.ndarray)


def _arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays_in(each)
    elif _is_array(value):
        yield value


def _span(array: Any) -> range:
    start = array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr()
    return range(start, start + array.nbytes)
