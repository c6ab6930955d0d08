"""`optiml predict`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import optiml
from optiml.cli.options import TASK, Json, as_keywords, with_options
from optiml.cli.output import clear_errors, err, out
from optiml.report.number_format import duration, times
from optiml.report.terminal import plain, working


@with_options(TASK)
def predict(
    original: Annotated[Path, typer.Argument(help="The source to compare with.")],
    candidates: Annotated[list[Path], typer.Argument(help="The sources to forecast.")],
    as_json: Json = False,
    **shared: Any,
) -> None:
    """Forecast each CANDIDATE's speedup over ORIGINAL, with no GPU. It does not check that they are right."""
    with clear_errors(as_json), working(err, "Tracing"):
        predictions = optiml.predict(original, candidates, **as_keywords(shared))
    pairs = list(zip(candidates, predictions, strict=True))
    if as_json:
        rows = [{"candidate": str(path), **asdict(each)} for path, each in pairs]
        return print(json.dumps({"evidence": "predicted", "predictions": rows}))
    common = [note for note in predictions[0].notes if all(note in each.notes for each in predictions)]
    for path, each in pairs:
        limit = f", limited by {each.limiter.replace('_', ' ')}" if each.limiter else ""
        details = f" (90%: {times(each.low)} to {times(each.high)}), {duration(each.milliseconds)}{limit}"
        out.print(plain(f"{path}: ") + plain(f"{times(each.speedup)} predicted", "bold") + plain(details))
        for note in each.notes:
            if note not in common:
                out.print(plain(f"  {note}"))
    for note in common:
        out.print(plain(note, "dim"))
