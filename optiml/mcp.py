"""OptiML's tools for coding agents, as an MCP server."""

import asyncio
import functools
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

import optiml
from optiml.api.application import ApplicationResult
from optiml.api.result import Result
from optiml.core.events import ASK
from optiml.core.options import read_options
from optiml.report.terminal import PREPARING, WATCH, progress_line
from optiml.search.state import Search

Tool = Callable[..., dict[str, Any]]
Scalars = dict[str, int | float | str | None] | None
Source = str | list[str]
Commands = str | list[str] | None
Task = dict[str, Any] | None
_PROGRESS_SECONDS = 1.0
_INSTRUCTIONS = (
    "OptiML tests and times CUDA kernels. A source is CUDA text or a path. `args` gives scalar arguments by name, such "
    "as sizes; buffers are inferred. `task` takes OptiML's task keywords, such as entry, flags, assume and allow. "
    "For profile and optimize, a source may be an application: its folder, with the commands `build` and `run`. "
    "Times are measured on a GPU and predicted without one, as `evidence` says. To search, call optimize, answer each "
    "prompt that it returns, and pass the replies to tell, round after round."
)


def check(
    original: str, candidate: str, args: Scalars = None, device: str = "auto", task: Task = None
) -> dict[str, Any]:
    """Test whether the candidate does what the original does. The status is passed, failed or unsupported."""
    verdict = optiml.check(original, candidate, args, device=device, **task or {})
    return asdict(verdict) | {"caveats": verdict.caveats}


def profile(
    source: Source,
    args: Scalars = None,
    build: str | None = None,
    run: Commands = None,
    kernels: Commands = None,
    device: str = "auto",
    task: Task = None,
) -> dict[str, Any]:
    """A program's time and bottlenecks, with their source lines, its roofline, and each launch's counters.

    For an application, `kernels` in the answer has each one's share of the time, and the profile of the heavy ones.
    """
    options: dict[str, Any] = {"build": build, "run": run, "kernels": kernels, "device": device, **(task or {})}
    with tempfile.TemporaryDirectory(prefix="optiml-") as folder:
        # A search that waits for its first reply has done just this much.
        result = optiml.optimize(
            source, args, model=ASK, prompts=1, rewrites=False, skip=False, run_dir=folder, **options
        )
    if not isinstance(result, ApplicationResult):
        return _profile(result._search)
    profiles = {target: _profile(search) for target, search in result._searches.items()}
    figures = ("kernel", "file", "line", "launches", "ms", "share")
    rows = [
        {name: row[name] for name in figures} | {"profile": profiles.get(row["target"])}
        for row in result._application.rows
    ]
    return _profile(result._search) | {"kernels": rows}


def predict(original: str, candidates: list[str], args: Scalars = None, task: Task = None) -> dict[str, Any]:
    """Forecast each candidate's speedup, with a 90% interval and no GPU. It does not check that they are right."""
    forecasts = optiml.predict(original, candidates, args, **task or {})
    return {"evidence": "predicted", "predictions": [asdict(each) for each in forecasts]}


def optimize(
    source: Source,
    run_dir: str,
    args: Scalars = None,
    build: str | None = None,
    run: Commands = None,
    test: str | None = None,
    kernels: Commands = None,
    prompts: int = 1,
    candidates: int | None = None,
    seconds: float | None = None,
    device: str = "auto",
    task: Task = None,
) -> dict[str, Any]:
    """Begin a search in the folder run_dir, with you as its model. Returns the rewrites' best and some prompts."""
    commands: dict[str, Any] = {"build": build, "run": run, "test": test, "kernels": kernels}
    options: dict[str, Any] = {"prompts": prompts, "candidates": candidates, "seconds": seconds, **(task or {})}
    return _state(
        optiml.optimize(source, args, model=ASK, run_dir=run_dir, device=device, **commands, **options), run_dir
    )


def ask(run_dir: str) -> dict[str, Any]:
    """The prompts that a run is waiting on, by number."""
    return {"prompts": optiml.ask(run_dir)}


def tell(
    run_dir: str, replies: dict[int, str], candidates: int | None = None, seconds: float | None = None
) -> dict[str, Any]:
    """Give replies by prompt number, to be built, tested, timed and tuned, with further candidates or seconds if given.

    Returns what became of each reply, the best so far, and new prompts.
    """
    result = optiml.tell(run_dir, replies, candidates=candidates, seconds=seconds)
    assert result is not None
    columns = ("verdict", "reason", "speedup")
    rows = {row["reply"]: {name: row[name] for name in columns} for row in result._exchanges()}
    return {"replies": {number: rows.get(text) for number, text in replies.items()}} | _state(result, run_dir)


def server() -> MCPServer:
    offered = MCPServer("optiml", instructions=_INSTRUCTIONS, log_level="WARNING")
    tools: list[Tool] = [check, profile, predict, optimize, ask, tell]
    for tool in tools:
        offered.tool()(_offered(tool))
    return offered


def _profile(search: Search) -> dict[str, Any]:
    root = search.root
    counters = root.profile or root.trace
    return {
        "milliseconds": search.milliseconds(root),
        "evidence": search.started.evidence,
        "card": search.started.terms.card.name,
        "diagnosis": root.diagnosis and asdict(root.diagnosis),
        "launches": [asdict(kernel) for kernel in counters.kernels] if counters else [],
        "resources": [asdict(kernel) for kernel in root.resources],
        "assumptions": [*search.started.assumptions, *search.notes],
    }


def _state(result: Result, run_dir: str) -> dict[str, Any]:
    names = ("speedup", "interval", "evidence", "edits", "assumptions", "stop_reason", "no_gain")
    state = {name: getattr(result, name) for name in names} | ask(run_dir)
    if not isinstance(result, ApplicationResult):
        return state | {"source": result.source}
    one_file = {"source": result.source} if result._run.project.files else {}
    return state | one_file | {"diff": result.diff, "kernels": result._application.rows}


def _offered(tool: Tool) -> Callable[..., Awaitable[dict[str, Any]]]:
    """The tool in a thread, with reports of its progress: many clients give up on a call after a minute without."""

    @functools.wraps(tool)
    async def call(context: Context, **arguments: Any) -> dict[str, Any]:
        message, begun = PREPARING, time.monotonic()

        def watch(search: Search, now: float) -> None:
            nonlocal message
            message = progress_line(search, now)

        def work() -> dict[str, Any]:
            WATCH.set(watch)
            read_options(arguments.get("task") or {})  # so that it holds task keywords and nothing else
            return tool(**arguments)

        running = asyncio.ensure_future(asyncio.to_thread(work))
        while not running.done():
            await context.report_progress(time.monotonic() - begun, message=message)
            await asyncio.wait([running], timeout=_PROGRESS_SECONDS)
        try:
            return running.result()
        except optiml.OptimlError as error:  # the SDK hides the message of any other exception
            raise ToolError(str(error)) from None

    call.__annotations__ = {**tool.__annotations__, "context": Context}  # which has the SDK pass it
    return call
