"""`optiml doctor`."""

import json

import typer

from optiml.cli.options import Json
from optiml.cli.output import out
from optiml.report import terminal


def doctor(as_json: Json = False) -> None:
    """Say what was found on this machine, what is missing, and how to get it."""
    from optiml.api.doctor import findings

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
