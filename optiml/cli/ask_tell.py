"""`optiml ask`, `optiml tell` and `optiml export`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from optiml.api import ask_tell
from optiml.api.optimize import load
from optiml.cli.options import Json, Run, option
from optiml.cli.output import clear_errors, err, out, print_result
from optiml.core.errors import InputError, UnsupportedError
from optiml.report.terminal import live_progress, plain
from optiml.runner.prompt_files import how_to_answer, read_replies, waiting_replies, write_prompts


def ask(run: Run, as_json: Json = False) -> None:
    """Write the prompts that RUN is waiting on to its prompts/ folder."""
    with clear_errors(as_json):
        prompts = ask_tell.ask(run)
        paths = write_prompts(run, prompts)
    if as_json:
        return print(json.dumps({"prompts": prompts, "files": list(map(str, paths))}))
    advice = how_to_answer(run) if paths else "No prompts are open. A run started with --model ask has them."
    out.print(plain("\n".join([*map(str, paths), advice])))


def tell(
    run: Run,
    replies: Annotated[
        list[Path] | None, typer.Argument(help="Files named for their prompts, as in 12.md. By default, RUN/replies/.")
    ] = None,
    resume: Annotated[bool, typer.Option(help="Go on searching. Without it, no compiler or GPU is needed.")] = True,
    candidates: Annotated[int | None, option("Further programs to try.", panel="Limits")] = None,
    gpu_runs: Annotated[int | None, option("Further timings and profiles.", panel="Limits")] = None,
    seconds: Annotated[float | None, option("Further wall time.", panel="Limits")] = None,
    as_json: Json = False,
) -> None:
    """Store replies to RUN's prompts, and go on with the search until it needs more."""
    with clear_errors(as_json):
        more = ask_tell.budget_for(candidates, gpu_runs, seconds, resume=resume)
        told = read_replies(replies) if replies else waiting_replies(run, ask_tell.ask(run))
        if not (told or more.more or ask_tell.has_news(run)):
            raise InputError(f"No replies were found. {how_to_answer(run)}")
        ask_tell.tell(run, told, resume=False)
        try:
            with live_progress(err):
                result = ask_tell.go_on(run, more) if resume else None
        except (InputError, UnsupportedError) as error:
            raise type(error)(f"The replies are stored, but the search cannot go on. {error}") from None
    if result is not None:
        print_result(result, as_json)
    elif as_json:
        print(json.dumps({"stored": list(told)}))
    else:
        out.print(plain(f"Replies stored: {len(told)}. `optiml tell` on this folder goes on with the search."))


def export(
    run: Run, file: Annotated[Path, typer.Argument(help="The .jsonl file to write.")], as_json: Json = False
) -> None:
    """Write each of the model's replies in RUN with its prompt, verdict and reward, as JSON Lines."""
    with clear_errors(as_json):
        count = load(run).export(file)
    print(json.dumps({"rows": count}) if as_json else f"Rows written: {count}")
