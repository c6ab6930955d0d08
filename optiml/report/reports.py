"""Writing a run to a file, in the format that its extension names."""

import csv
import io
import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import msgspec

from optiml.report import application_pages
from optiml.report.application import Application
from optiml.report.check_command import recheck
from optiml.report.outcome import Outcome
from optiml.report.pages import environment, report_html, report_markdown
from optiml.search.state import Search

if TYPE_CHECKING:
    import networkx

ENDINGS = (".html", ".htm", ".md", ".json", ".csv", ".graphml")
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


def application_attributes(application: Application) -> dict[str, Any]:
    """Those that it has beside a result's."""
    return {"kernels": application.rows, "wall_times": msgspec.to_builtins(application.run.wall_times)}


def search_report(result: Outcome, search: Search, ending: str) -> str:
    match ending:
        case ".html" | ".htm":
            return report_html(result, search)
        case ".md":
            return report_markdown(result, search)
    about = {"environment": environment(search), "recheck": asdict(recheck(search.started))}
    return _as_data(attributes(result) | about, result.tree, ending)


def application_report(result: Outcome, application: Application, ending: str) -> str:
    match ending:
        case ".html" | ".htm":
            return application_pages.report_html(application)
        case ".md":
            return application_pages.report_markdown(application)
    about = application_attributes(application) | {"environment": application_pages.setting(application)}
    return _as_data(attributes(result) | about, application.tree, ending)


def _as_data(values: dict[str, Any], tree: "networkx.DiGraph[Any]", ending: str) -> str:
    if ending == ".graphml":
        return _graphml(tree)
    trials = [row for _, row in tree.nodes(data=True)]
    if ending == ".csv":
        return _csv(trials)
    report = {"optiml_report": JSON_FORMAT, **values, "trials": trials}
    return msgspec.json.format(msgspec.json.encode(report)).decode() + "\n"


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """Tables and graphs hold only numbers and strings."""
    terms = {f"reward_{name}": value for name, value in row["reward_terms"].items()}
    flat = row | {"diagnosis": "\n".join(row["diagnosis"])} | terms
    return {name: value for name, value in flat.items() if name != "reward_terms"}


def _csv(trials: list[dict[str, Any]]) -> str:
    """A spreadsheet would run a cell that starts like a formula, so such a one gets an apostrophe first."""
    rows = [_flat(row) for row in trials]
    columns = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "source"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    for row in rows:
        cells = (row.get(name) for name in columns)
        writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells)
    return text.getvalue()


def _graphml(graph: "networkx.DiGraph[Any]") -> str:
    import networkx

    for _, row in graph.nodes(data=True):
        known = {name: value for name, value in _flat(row).items() if value is not None and name != "id"}
        row.clear()
        row |= {name: _NOT_XML.sub("\ufffd", each) if isinstance(each, str) else each for name, each in known.items()}
    data = io.BytesIO()
    networkx.write_graphml(graph, data, infer_numeric_types=True)
    return data.getvalue().decode()
