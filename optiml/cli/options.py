"""The options that several commands share. Most are the library's keywords of the same names."""

import contextlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate
from optiml.report.check_command import split_outside_brackets

_FLOAT_SUFFIX = re.compile(r"(?<![\w.])([\d.]+(?:[eE][-+]?\d+)?)f\b")  # that of 0.5f, and not the last digit of 0xff


def option(help: str, metavar: str | None = None, panel: str = "Task") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


Command = Callable[..., None]
Several = list[str] | None
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Run = Annotated[Path, typer.Argument(help="The run's folder.")]
Out = Annotated[Path | None, typer.Option("--out", help="The run's folder; an existing run resumes.")]
MACHINE = {
    "device": Annotated[str | None, typer.Option(help="auto (the default), cpu, cuda, cuda:N or ray.")],
    "seed": Annotated[int | None, typer.Option(help="Seeds the test inputs and the search.")],
}
LIMITS = {
    "candidates": Annotated[int | None, option("Programs to try.", panel="Limits")],
    "gpu_runs": Annotated[int | None, option("Timings and profiles.", panel="Limits")],
    "seconds": Annotated[float | None, option("Wall time; 60 if there is no model and no limit.", panel="Limits")],
    "dollars": Annotated[float | None, option("The most to spend on the model.", panel="Limits")],
}
REQUESTS = {
    "price": Annotated[str | None, option("Dollars per million tokens, if they are not listed.", "IN,OUT", "Model")],
    "max_tokens": Annotated[int | None, option("The longest reply, with reasoning; 32768 by default.", panel="Model")],
    "reasoning_effort": Annotated[str | None, option("As the server names it: low, medium or high.", panel="Model")],
    "request_field": Annotated[
        Several, option("A further field of each request: temperature=0.7. Repeatable.", "NAME=JSON", "Model")
    ],
}
TASK = {
    "arg": Annotated[
        Several,
        option(
            "An argument: N=4096, N=1<<20, x=data.npy, bias=null, 'ids=randint(0, N)', in Triton 'x=randn(64, 512)'.",
            "NAME=VALUE",
        ),
    ],
    "entry": Annotated[str | None, option("The launcher or bare kernel, if there are several.")],
    "grid": Annotated[str | None, option("A bare kernel's grid: numbers or formulas.", "X[,Y[,Z]]")],
    "block": Annotated[str | None, option("A bare kernel's block.", "X[,Y[,Z]]")],
    "shared_bytes": Annotated[str | None, option("A bare kernel's dynamic shared memory.")],
    "flags": Annotated[str | None, option("Flags for nvcc, in one string.")],
    "argv": Annotated[str | None, option("A whole program's arguments, in one string.")],
    "input": Annotated[Several, option("A file or folder that a whole program reads. Repeatable.", "PATH")],
    "gpu": Annotated[str | None, option("The card to forecast for, when none is used.")],
    "archs": Annotated[Several, option("Another architecture that the winner must build for. Repeatable.", "80")],
    "assume": Annotated[Several, option("A precondition, such as 'K % 128 == 0'. Repeatable.")],
    "extents": Annotated[Several, option("A buffer's length in elements. Repeatable.", "NAME=FORMULA")],
    "scratch": Annotated[Several, option("A buffer that is free to overwrite. Repeatable.", "NAME")],
    "compare": Annotated[Several, option("An output's own tolerance. Repeatable.", "NAME=RTOL[,ATOL]")],
    "precision": Annotated[str | None, option("exact, same (the default) or fast.")],
    "cache": Annotated[str | None, option("cold (the default) or warm: the state of L2 when a call is timed.")],
    "allow": Annotated[
        Several, option("What may be given up: alignment, aliasing, determinism, capture, nonfinite. Repeatable.")
    ],
    "in_place": Annotated[
        bool | None,
        typer.Option("--in-place", help="Write the winner over your own files.", rich_help_panel="Task"),
    ],
}


def with_options(*groups: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Replace a command's `**shared` by these options. typer reads them from the signature."""

    def decorated(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        keyword = inspect.Parameter.KEYWORD_ONLY
        own += [inspect.Parameter(n, keyword, default=None, annotation=each[n]) for each in groups for n in each]
        command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in own}
        return command

    return decorated


def as_keywords(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as the library takes them."""
    given = {name: value for name, value in typed.items() if value not in (None, "", [])}
    return {_RENAMED.get(name, name): _READERS.get(name, lambda same: same)(value) for name, value in given.items()}


def _value(name: str, text: str) -> Any:
    words = {"null": None, "none": None, "nullptr": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    if text.startswith(("randint", "randn", "torch.")):
        return text
    if text[0] == text[-1] and text[0] in "'\"":  # for a Python function
        return text[1:-1]
    if not text.lower().endswith(".npy"):
        found = numbers(f"--arg {name}", text.removesuffix(","))
        return found if len(found) > 1 or text.endswith(",") else found[0]
    try:
        return np.load(text, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"--arg {name}: cannot read {text} as a numpy array ({error}).") from None


def numbers(option: str, text: str) -> tuple[Any, ...]:
    with contextlib.suppress(InputError):
        formulas = _FLOAT_SUFFIX.sub(r"\1", text).replace("/", "*1.0/")
        found = tuple(evaluate(part, {}) for part in split_outside_brackets(formulas, ","))
        if "^" not in text and all(isinstance(number, int | float) for number in found):
            return found
    raise InputError(
        f"{option}: {text!r} is not a number. "
        f"Write 4096, 1e6 or 1<<20; an array comes from a .npy file, or is randint(0, n)."
    )


def _pairs(option: str, items: list[str]) -> dict[str, str]:
    pairs = {}
    for item in items:
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals and value) or name in pairs:
            raise InputError(f"{option} {item!r}: write NAME=VALUE, once for each name.")
        pairs[name] = value
    return pairs


def _tolerance(text: str) -> Any:
    found = numbers("--compare", text)
    return found if len(found) > 1 else found[0]


def _field(name: str, text: str) -> Any:
    """A value that is not JSON is text."""
    try:
        return json.loads(text)
    except ValueError:
        if text.startswith(("{", "[")):
            raise InputError(f"--request-field {name}: the value is not JSON.") from None
        return text


_RENAMED = {"arg": "args", "input": "inputs", "kernel": "kernels", "request_field": "request_fields"}
_READERS: dict[str, Callable[[Any], Any]] = {
    "arg": lambda items: {name: _value(name, text) for name, text in _pairs("--arg", items).items()},
    "grid": lambda text: split_outside_brackets(text, ","),
    "block": lambda text: split_outside_brackets(text, ","),
    "extents": lambda items: _pairs("--extents", items),
    "compare": lambda items: {name: _tolerance(text) for name, text in _pairs("--compare", items).items()},
    "price": lambda text: numbers("--price", text),
    "request_field": lambda items: {n: _field(n, text) for n, text in _pairs("--request-field", items).items()},
}
