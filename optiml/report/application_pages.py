"""An application's run in a notebook, as HTML and as Markdown."""

from dataclasses import dataclass
from typing import Any

from optiml.core.text import encoded
from optiml.report import assets
from optiml.report.application import UNCONFIRMED, Application, names
from optiml.report.application_summary import LEGEND, columns, kernel_lines, summarize_application
from optiml.report.downloads import Download
from optiml.report.outcome import models_of
from optiml.report.pages import render
from optiml.report.payload import patch_payload, run_payload


@dataclass(frozen=True)
class _Patch:
    without: str  # empty for the whole
    download: Download
    payload: dict[str, Any]


def summary_html(application: Application) -> str:
    return render("summary.html.jinja", _sections(application), styles=assets.styles("summary"))


def explorer_html(application: Application) -> str:
    """What web/application.js brings to life, in a widget and in the report."""
    patches = _patches(application) if application.has_patch else []
    runs = {target: run_payload(search) for target, search in application.searches.items()}
    return render("application_views.html.jinja", _sections(application), runs=runs, patches=patches)


def report_html(application: Application) -> str:
    return render(
        "application.html.jinja",
        _sections(application),
        views=explorer_html(application),
        styles=assets.styles("summary", "explorer", "report"),
        script=assets.script("application_report.js"),
    )


def report_markdown(application: Application) -> str:
    return render("application.md.jinja", _sections(application), application=application)


def setting(application: Application) -> dict[str, str]:
    run, searches = application.run, list(application.searches.values())
    commands = {"Build": run.project.build, "Run": "\n".join(run.project.run), "Test": run.project.test}
    versions = searches[0].started.environment if searches else {}
    rows = {
        **commands,
        "GPU" if run.evidence == "measured" else "Forecast for": run.card,
        **{name: version for name, version in versions.items() if version != "unknown"},
        "Model": models_of(searches),
        "Dollars": f"${dollars:.2f}" if (dollars := sum(each.spent.dollars for each in searches)) else "",
    }
    return {name: value for name, value in rows.items() if value}


def _sections(application: Application) -> dict[str, Any]:
    return {
        "summary": summarize_application(application),
        "kernels": kernel_lines(application),
        "columns": columns(application),
        "legend": LEGEND,
        "assumptions": application.assumptions,
        "setting": setting(application),
    }


def _patches(application: Application) -> list[_Patch]:
    """The whole, and the rest without each edit in turn."""
    given, edited = application.originals, application.edited
    patches = [_Patch("", Download("best.diff", encoded(application.diff)), patch_payload(given, application.files))]
    for target, kernels in edited.items() if len(edited) > 1 else ():
        download = Download(UNCONFIRMED, encoded(application.diff_without([kernels[0].name])))
        patches.append(_Patch(names(kernels), download, patch_payload(given, application.files_without([target]))))
    return patches
