"""The options that describe a task, which several commands share."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import typer

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate
from optiml.report.check_command import split_outside_brackets

_FLOAT_SUFFIX = re.compile(r"(?<![\w.])([\d.]+(?:[eE][-+]?\d+)?)f\b")  # that of 0.5f, and not the last digit of 0xff


def option(help: str, metavar: str | None = None, panel: str = "Task") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


Several = list[str] | None
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, typer.Option(help="Seeds the test inputs and the search.")]
_TASK_OPTIONS = {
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


class TaskOptions:
    """The task options as they were typed. They are read on demand, so that a command can report their errors."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given

    def args(self) -> dict[str, Any]:
        return {name: _value(name, text) for name, text in _pairs("--arg", self._given["arg"]).items()}

    def keywords(self) -> dict[str, Any]:
        given = self._given
        task = {name: value for name, value in given.items() if value and name not in ("arg", "input")}
        task |= {"inputs": given["input"]} if given["input"] else {}
        task |= {name: split_outside_brackets(given[name], ",") for name in ("grid", "block") if given[name]}
        tolerances = {name: numbers("--compare", text) for name, text in _pairs("--compare", given["compare"]).items()}
        compare = {name: each if len(each) > 1 else each[0] for name, each in tolerances.items()}
        return task | {"extents": _pairs("--extents", given["extents"]), "compare": compare}


def with_task_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `task` parameter by all the task options. typer reads them from the signature."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(task=TaskOptions({name: given.pop(name) for name in _TASK_OPTIONS}), **given)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "task"]
    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in _TASK_OPTIONS.items()]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return run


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


def _pairs(option: str, items: Several) -> dict[str, str]:
    pairs = {}
    for item in items or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals and value) or name in pairs:
            raise InputError(f"{option} {item!r}: write NAME=VALUE, once for each name.")
        pairs[name] = value
    return pairs
