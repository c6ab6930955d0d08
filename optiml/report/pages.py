"""The notebook's summary, and the report as HTML and as Markdown."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from optiml.core.templates import templates
from optiml.core.text import RAW_BYTE
from optiml.report import assets
from optiml.report.check_command import recheck
from optiml.report.counters import compare
from optiml.report.downloads import downloads
from optiml.report.facts import evidence_of, known_speedup
from optiml.report.number_format import duration, number, spared, times
from optiml.report.outcome import Outcome, models_of
from optiml.report.payload import packed, patch_payload, run_payload
from optiml.report.summary import summarize, winning_path
from optiml.search.state import Search
from optiml.source.saved_text import BEST, RUNNER_UP

_PRECISIONS = {"exact": "the same bits", "same": "the declared types' accuracy", "fast": "TF32's accuracy"}
# Whatever could start emphasis, code, a link, a tag, an entity, a table cell, mathematics, a heading or a list.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>&|~$#!@]|(?<=:)/(?=/)|(?<=www)\.|^[-+=]")


def _inline(text: object) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", " ".join(str(text).split()))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def _fenced(text: str, language: str) -> str:
    text = re.sub(RAW_BYTE, "\ufffd", text)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


_templates = templates("optiml.report", "templates")
_templates.filters |= {
    "inline": _inline,
    "fenced": _fenced,
    "times": times,
    "duration": duration,
    "base64": lambda data: base64.b64encode(data).decode(),
    "packed": packed,
}


def render(template: str, sections: Mapping[str, Any], **more: Any) -> str:
    return _templates.get_template(template).render(sections, **more)


def summary_html(result: Outcome, search: Search) -> str:
    sections = {"summary": summarize(result, search), "kernels": [], "assumptions": result.assumptions}
    return render("summary.html.jinja", sections, styles=assets.styles("summary"))


def report_html(result: Outcome, search: Search) -> str:
    files, stem = (result.files, BEST) if search.winner else (result.runner_up, RUNNER_UP)
    return render(
        "report.html.jinja",
        _sections(result, search),
        styles=assets.styles("summary", "explorer", "report"),
        script=assets.script("report.js"),
        run=run_payload(search),
        patch=patch_payload(search.started.given, files),
        downloads=downloads(search.started, files, stem) if files else [],
    )


def report_markdown(result: Outcome, search: Search) -> str:
    steps = [(node, known_speedup(search, node) or 1.0, evidence_of(search, node)) for node in winning_path(search)[1:]]
    counters = compare(search.root, search.winner) if search.winner else None
    return render("report.md.jinja", _sections(result, search), steps=steps, counters=counters)


def _sections(result: Outcome, search: Search) -> dict[str, Any]:
    return {
        "result": result,
        "summary": summarize(result, search),
        "checked": _checked(search),
        "cost": _cost(result, search),
        "environment": environment(search),
        "recheck": recheck(search.started),
    }


def _checked(search: Search) -> list[str]:
    terms = search.started.terms
    where = "on the GPU" if search.is_measured else "on the CPU emulator"
    lines = [f"Outputs were compared with the original's {where}, to {_PRECISIONS[terms.precision]}."]
    if "compare" in search.started.keywords:
        lines.append(f"These outputs had their own comparison: {search.started.keywords['compare']}.")
    if search.winner and terms.keep:
        lines.append(f"The winner had to keep these properties of the original: {', '.join(terms.keep)}.")
    return lines


def _cost(result: Outcome, search: Search) -> dict[str, str]:
    cost = result.cost
    rows = {"Candidates": f"{cost['candidates']:,}", "Wall time": f"{number(cost['seconds'])} s"}
    if search.is_measured:
        rows["GPU"] = f"{cost['gpu_runs']:,} runs in {number(cost['gpu_seconds'])} s"
        rows["Surrogate"] = spared(result.savings)
    if cost["input_tokens"] or cost["output_tokens"]:
        rows["Tokens"] = f"{cost['input_tokens']:,} in, {cost['output_tokens']:,} out"
        rows["Dollars"] = f"${cost['dollars']:.2f}" if cost["dollars"] else "no price was given"
    return rows


def environment(search: Search) -> dict[str, str]:
    started, winner = search.started, search.winner
    card = started.terms.card
    return {
        "GPU" if search.is_measured else "Forecast for": f"{card.name} (sm_{card.arch}, {card.sm_count} SMs)",
        **{name: version for name, version in started.environment.items() if version != "unknown"},
        "Model": models_of([search]),
        "Seed": str(started.seed),
        **{f"{name}=": value for name, value in started.keywords.items()},
        "Original's hash": started.program.digest,
        **({"Winner's hash": winner.edit.program.digest} if winner else {}),
    }
