"""`optiml generate`."""

from typing import Annotated, Any

import typer

import optiml
from optiml.cli.options import LIMITS, MACHINE, REQUESTS, TASK, Json, Out, as_keywords, option, with_options
from optiml.cli.output import clear_errors, err, new_folder, print_result
from optiml.report.terminal import live_progress


@with_options(REQUESTS, LIMITS, MACHINE, TASK)
def generate(
    description: Annotated[str, typer.Argument(help="Plain words, a .txt or .md file, or a PyTorch problem file.")],
    model: Annotated[list[str], option("A model at OPENAI_BASE_URL, or 'ask'. Repeatable.", panel="Model")],
    signature: Annotated[str | None, typer.Option(help="The declaration of the host function to write.")] = None,
    drafts: Annotated[int, option("How many first kernels to draw; 4 by default.", panel="Model")] = 4,
    run_dir: Out = None,
    as_json: Json = False,
    **shared: Any,
) -> None:
    """Have a model write a kernel from DESCRIPTION, and search on from the drafts that pass."""
    with clear_errors(as_json), live_progress(err):
        keywords = as_keywords(shared | {"signature": signature, "drafts": drafts})
        result = optiml.generate(description, model=model, run_dir=run_dir or new_folder("generated"), **keywords)
    print_result(result, as_json)
