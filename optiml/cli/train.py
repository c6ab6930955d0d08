"""`optiml train`."""

import json
from dataclasses import asdict

from optiml.cli.options import Json
from optiml.cli.output import clear_errors, err, out
from optiml.report.terminal import plain


def train(as_json: Json = False) -> None:
    """Fit the surrogate to your own runs' timings too. It is kept only if it forecasts unseen kernels better."""
    from optiml.surrogate.data import read_measurements
    from optiml.surrogate.refit import refit

    with clear_errors(as_json), err.status("Training"):
        found = refit(read_measurements())
    if as_json:
        return print(json.dumps(asdict(found), default=str))
    out.print(
        f"{found.measurements:,} timings of {found.operations} sources. On sources left out of training, forecasts are "
        f"off by {found.shipped_error:.3f}x with the shipped model and {found.refitted_error:.3f}x with the new one."
    )
    out.print(plain(f"The new model is in {found.path}." if found.path else "It is no better, so nothing changed."))
