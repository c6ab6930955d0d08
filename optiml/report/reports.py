"""Writing a run to a file, in the format that its extension names."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import msgspec

from optiml.report.check_command import recheck
from optiml.report.outcome import Outcome
from optiml.report.pages import environment, report_html, report_markdown
from optiml.search.state import Search

JSON_FORMAT = 1
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def attributes(result: Outcome) -> dict[str, Any]:
    """As plain data, for the JSON report and for `--json`."""
    names = ("speedup", "interval", "evidence", "workloads", "edits", "assumptions", "stop_reason", "cost", "savings")
    plain = {
        name: msgspec.to_builtins(getattr(result, name)) for name in (*names, "no_gain", "source", "files", "diff")
    }
    return plain | {"workloads": [row | {"evidence": result.evidence} for row in plain["workloads"]]}


def _trials(result: Outcome) -> list[dict[str, Any]]:
    return [row for _, row in result.tree.nodes(data=True)]


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """Tables and graphs hold only numbers and strings."""
    terms = {f"reward_{name}": value for name, value in row["reward_terms"].items()}
    flat = row | {"diagnosis": "\n".join(row["diagnosis"])} | terms
    return {name: value for name, value in flat.items() if name != "reward_terms"}


def _json(result: Outcome, search: Search) -> str:
    report = {
        "optiml_report": JSON_FORMAT,
        **attributes(result),
        "environment": environment(search),
        "recheck": asdict(recheck(search.started)),
        "trials": _trials(result),
    }
    return msgspec.json.format(msgspec.json.encode(report)).decode() + "\n"


def _csv(result: Outcome, search: Search) -> str:
    """A spreadsheet would run a cell that starts like a formula, so such a one gets an apostrophe first."""
    rows = [_flat(row) for row in _trials(result)]
    columns = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "source"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    for row in rows:
        cells = (row.get(name) for name in columns)
        writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells)
    return text.getvalue()


def _graphml(result: Outcome, search: Search) -> str:
    import networkx

    graph = result.tree
    for _, row in graph.nodes(data=True):
        known = {name: value for name, value in _flat(row).items() if value is not None and name != "id"}
        row.clear()
        row |= {name: _NOT_XML.sub("\ufffd", each) if isinstance(each, str) else each for name, each in known.items()}
    data = io.BytesIO()
    networkx.write_graphml(graph, data, infer_numeric_types=True)
    return data.getvalue().decode()


FORMATS: dict[str, Callable[[Outcome, Search], str]] = {
    ".html": report_html,
    ".htm": report_html,
    ".md": report_markdown,
    ".json": _json,
    ".csv": _csv,
    ".graphml": _graphml,
}
