"""`optiml generate`."""

from typing import Annotated, Any

import typer

from optiml.api.folder import Folder
from optiml.api.generate import commission
from optiml.api.limits import with_request
from optiml.cli.model_options import MaxTokens, Price, ReasoningEffort, RequestFields, read_fields
from optiml.cli.optimize import Candidates, Dollars, GpuRuns, Out, Seconds, new_folder
from optiml.cli.options import Device, Seed, TaskOptions, numbers, option, with_task_options
from optiml.cli.output import Json, clear_errors, live_progress, print_result
from optiml.core.events import Limits


@with_task_options
def generate(
    task: TaskOptions,
    description: Annotated[str, typer.Argument(help="Plain words, a .txt or .md file, or a PyTorch problem file.")],
    model: Annotated[list[str], option("A model at OPENAI_BASE_URL, or 'ask'. Repeatable.", panel="Model")],
    signature: Annotated[str | None, typer.Option(help="The declaration of the host function to write.")] = None,
    drafts: Annotated[int, option("How many first kernels to draw; 4 by default.", panel="Model")] = 4,
    run_dir: Out = None,
    price: Price = None,
    max_tokens: MaxTokens = None,
    reasoning_effort: ReasoningEffort = None,
    request_field: RequestFields = None,
    candidates: Candidates = None,
    gpu_runs: GpuRuns = None,
    seconds: Seconds = None,
    dollars: Dollars = None,
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Have a model write a kernel from DESCRIPTION, and search on from the drafts that pass."""
    with clear_errors(as_json), live_progress() as watch:
        limits = Limits(candidates, gpu_runs, seconds, dollars, tuple(model), skip=True)
        limits = with_request(limits, max_tokens, reasoning_effort, read_fields(request_field))
        rates: Any = numbers("--price", price) if price else None
        folder, args, keywords = Folder(run_dir or new_folder("generated")), task.args(), task.keywords()
        result = commission(
            folder, description, signature, model, args, drafts, limits, rates, device, seed, keywords, watch
        )
    print_result(result, as_json)
