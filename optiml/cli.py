"""The `optiml` command. Exit status: 0 done, 1 a check failed, 2 bad input or usage, 3 cannot be checked here."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console

from optiml import api
from optiml.errors import InputError, OptimlError
from optiml.events import Limits
from optiml.task.formulas import evaluate
from optiml.views import terminal

app = typer.Typer(
    help="Make CUDA kernels faster, and check that they still do the same thing.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
out, err = Console(soft_wrap=True), Console(stderr=True, soft_wrap=True)


def _option(help: str, metavar: str | None = None, panel: str = "Task") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


Several = list[str] | None
Arg = Annotated[Several, _option("An argument: N=4096, N=1<<20, x=data.npy or bias=null. Repeatable.", "NAME=VALUE")]
Entry = Annotated[str | None, _option("The launcher or bare kernel, if there are several.")]
Grid = Annotated[str | None, _option("A bare kernel's grid: numbers or formulas.", "X[,Y[,Z]]")]
Block = Annotated[str | None, _option("A bare kernel's block.", "X[,Y[,Z]]")]
SharedBytes = Annotated[str | None, _option("A bare kernel's dynamic shared memory.")]
Flags = Annotated[str | None, _option("Flags for nvcc, in one string.")]
Gpu = Annotated[str | None, _option("The card to forecast for, when none is used.")]
Archs = Annotated[Several, _option("Another architecture that the winner must build for. Repeatable.", "80")]
Assume = Annotated[Several, _option("A precondition, such as 'K % 128 == 0'. Repeatable.")]
Extents = Annotated[Several, _option("A buffer's length in elements. Repeatable.", "NAME=FORMULA")]
Scratch = Annotated[Several, _option("A buffer that is free to overwrite. Repeatable.", "NAME")]
Compare = Annotated[Several, _option("An output's own tolerance. Repeatable.", "NAME=RTOL[,ATOL]")]
Precision = Annotated[str | None, _option("exact, same (the default) or fast.")]
Allow = Annotated[Several, _option("What may be given up: alignment, aliasing, determinism, capture. Repeatable.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, typer.Option(help="Seeds the test inputs and the search.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command()
def optimize(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="The CUDA source. It is never changed.")],
    run_dir: Annotated[Path | None, typer.Option("--out", help="The run's folder; an existing run resumes.")] = None,
    model: Annotated[str | None, typer.Option(help="A model at OPENAI_BASE_URL. Without one, nothing is sent.")] = None,
    price: Annotated[str | None, typer.Option(metavar="IN,OUT", help="The model's dollars per million tokens.")] = None,
    rewrites: Annotated[bool, typer.Option(help="Let the built-in rewrites propose edits too.")] = True,
    candidates: Annotated[int | None, _option("Programs to try.", panel="Limits")] = None,
    gpu_runs: Annotated[int | None, _option("Timings and profiles.", panel="Limits")] = None,
    seconds: Annotated[
        float | None, _option("Wall time; 60 if there is no model and no limit.", panel="Limits")
    ] = None,
    dollars: Annotated[float | None, _option("The most to spend on the model.", panel="Limits")] = None,
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
    arg: Arg = None,
    entry: Entry = None,
    grid: Grid = None,
    block: Block = None,
    shared_bytes: SharedBytes = None,
    flags: Flags = None,
    gpu: Gpu = None,
    archs: Archs = None,
    assume: Assume = None,
    extents: Extents = None,
    scratch: Scratch = None,
    compare: Compare = None,
    precision: Precision = None,
    allow: Allow = None,
) -> None:
    """Search for a faster version of FILE, and write it to best.cu in the run's folder."""
    with _clear_errors(as_json), terminal.live_progress(err) as watch:
        limits = Limits(candidates, gpu_runs, seconds, dollars, model, rewrites)
        rates: Any = _numbers("--price", price) if price else None
        folder, task = run_dir or _new_folder(file), _task(context.params)
        result = api.watched_optimize(file, _args(arg), limits, rates, device, folder, seed, task, watch)
    if not as_json:
        return terminal.show_result(out, result)
    names = [
        "speedup",
        "interval",
        "evidence",
        "edits",
        "assumptions",
        "stop_reason",
        "cost",
        "source",
        "files",
        "diff",
    ]
    workloads = [asdict(each) for each in result.workloads]
    print(
        json.dumps({name: getattr(result, name) for name in names} | {"workloads": workloads, "run_dir": str(folder)})
    )


@app.command()
def check(
    context: typer.Context,
    original: Annotated[Path, typer.Argument(help="The source that is taken to be right.")],
    candidate: Annotated[Path, typer.Argument(help="The source to test against it.")],
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
    arg: Arg = None,
    entry: Entry = None,
    grid: Grid = None,
    block: Block = None,
    shared_bytes: SharedBytes = None,
    flags: Flags = None,
    gpu: Gpu = None,
    archs: Archs = None,
    assume: Assume = None,
    extents: Extents = None,
    scratch: Scratch = None,
    compare: Compare = None,
    precision: Precision = None,
    allow: Allow = None,
) -> None:
    """Test whether CANDIDATE does what ORIGINAL does."""
    with _clear_errors(as_json), err.status("Checking"):
        verdict = api.check(original, candidate, _args(arg), device=device, seed=seed, **_task(context.params))
    if as_json:
        print(json.dumps(asdict(verdict) | {"caveats": verdict.caveats}))
    else:
        terminal.show_verdict(out, verdict)
    raise typer.Exit({"passed": 0, "failed": 1, "unsupported": 3}[verdict.status])


@app.command()
def doctor(as_json: Json = False) -> None:
    """Say what was found on this machine, what is missing, and how to get it."""
    from optiml.doctor import findings

    found = findings()
    if as_json:
        print(
            json.dumps(
                {each.what: {"found": each.found, "remedy": None if each.found else each.remedy} for each in found}
            )
        )
    else:
        terminal.show_findings(out, found)
    raise typer.Exit(3 if any(each.required and not each.found for each in found) else 0)


def main() -> None:
    app()


@contextlib.contextmanager
def _clear_errors(as_json: bool) -> Iterator[None]:
    try:
        yield
    except (OptimlError, OSError) as error:
        err.print(terminal.plain("error: ", "bold red") + terminal.plain(error))
        if as_json:
            print(json.dumps({"error": str(error)}))
        raise typer.Exit(2 if isinstance(error, InputError) else 3) from None


def _new_folder(file: Path) -> Path:
    folders = (Path("runs", f"{file.stem}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _task(given: dict[str, Any]) -> dict[str, Any]:
    names = ["entry", "shared_bytes", "flags", "gpu", "archs", "assume", "scratch", "precision", "allow"]
    task = {name: given[name] for name in names if given[name]}
    task |= {name: given[name].split(",") for name in ("grid", "block") if given[name]}
    tolerances = {name: _numbers("--compare", text) for name, text in _pairs("--compare", given["compare"]).items()}
    compare = {name: numbers if len(numbers) > 1 else numbers[0] for name, numbers in tolerances.items()}
    return task | {"extents": _pairs("--extents", given["extents"]), "compare": compare}


def _args(items: Several) -> dict[str, Any]:
    return {name: _value(name, text) for name, text in _pairs("--arg", items).items()}


def _value(name: str, text: str) -> Any:
    words = {"null": None, "none": None, "nullptr": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    if not text.lower().endswith(".npy"):
        numbers = _numbers(f"--arg {name}", text)
        return numbers if len(numbers) > 1 else numbers[0]
    try:
        return np.load(text, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"--arg {name}: cannot read {text} as a numpy array ({error}).") from None


def _numbers(option: str, text: str) -> tuple[Any, ...]:
    with contextlib.suppress(InputError):
        numbers = tuple(evaluate(part.strip().removesuffix("f"), {}) for part in text.replace("/", "*1.0/").split(","))
        if "^" not in text and all(isinstance(number, int | float) for number in numbers):
            return numbers
    raise InputError(f"{option}: {text!r} is not a number. Write 4096, 1e6 or 1<<20; an array comes from a .npy file.")


def _pairs(option: str, items: Several) -> dict[str, str]:
    pairs = {}
    for item in items or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals and value) or name in pairs:
            raise InputError(f"{option} {item!r}: write NAME=VALUE, once for each name.")
        pairs[name] = value
    return pairs
