"""The run of an application, in each view."""

import csv
import json
import subprocess
from dataclasses import replace

import networkx
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

import optiml
from optiml.cli import app
from optiml.cli.output import print_result
from optiml.core.application import write_application
from tests.report.pages import code_lines, downloaded, press, statements, unlabelled
from tests.report.runs import APPLICATION_SOURCE, AWKWARD, RECORDED, application


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return application(tmp_path_factory.mktemp("run"))


def applied(patch, folder):
    (folder / "src").mkdir(exist_ok=True)
    (folder / "src" / "k.cu").write_bytes(APPLICATION_SOURCE)
    subprocess.run(["git", "apply"], input=patch, cwd=folder, check=True)
    return (folder / "src" / "k.cu").read_bytes()


def test_it_opens_on_its_kernels_and_a_click_opens_ones_tree(show, result):
    page = show(result)
    rows = page.locator(".om-kernels tbody tr")
    expect(rows.first).to_be_in_viewport()
    blur = ["20 ms · 20%", "1 ms · 4%", "20.0\u00d7", "≈3.00\u00d7", "; ".join(result._application.titles("blur"))]
    assert code_lines(rows.nth(2), "td") == blur
    assert code_lines(rows.last, "td") == ["10 ms · 10%", "5 ms · 20%", "", "", "It is a library's."]
    expect(rows.last).to_contain_text(AWKWARD)
    expect(page.locator(".om-node")).to_have_count(0)

    for name, warnings in (("blur", []), ("scan", ["Not in the patch. With its edit, your test failed."])):
        press(page, name)
        expect(page.get_by_text(f"The search for {name}")).to_be_in_viewport()
        expect(page.locator(".om-detail")).to_have_attribute("data-id", str(result._searches[name].winner.id))
        assert code_lines(page, "#explorer .om-warning") == warnings


def test_an_edit_is_left_out_and_the_rest_is_labelled(show, result, tmp_path):
    page = show(result, width=360)
    assert applied(downloaded(page, "best.diff"), tmp_path) == APPLICATION_SOURCE.replace(b"= 1", b"= 2")
    expect(page.locator("#final .om-warning:visible")).to_have_count(0)
    page.get_by_label("Leave out").select_option("step<float> and step<double>")
    expect(page.locator("#final .om-warning:visible")).to_contain_text("Not confirmed")
    expect(page.locator(".om-patch:visible .om-added")).to_have_text(["blur = 2;"])
    rest = downloaded(page, "unconfirmed.diff")
    assert rest.startswith(b"Not confirmed")
    assert applied(rest, tmp_path) == APPLICATION_SOURCE.replace(b"blur = 1", b"blur = 2")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_command_leaves_an_edit_out(result, tmp_path):
    def report(run, *kernels):
        return CliRunner().invoke(app, ["report", str(run), *(f"--without={each}" for each in kernels)])

    assert "not confirmed" in report(result.run_dir, "blur").output
    rest = (result.run_dir / "unconfirmed.diff").read_bytes()
    assert applied(rest, tmp_path) == APPLICATION_SOURCE.replace(b"step = 1", b"step = 2")
    for refused, words in [
        (report(result.run_dir, "scan"), "Choose from: step<float>, step<double>, blur"),
        (report(result.run_dir, "blur", "step<double>"), "every edit"),
        (report(RECORDED, "blur"), "one source"),
    ]:
        assert (refused.exit_code, words in refused.output) == (2, True)


def test_every_view_has_the_kernels_and_marks_their_forecasts(show, tmp_path, capsys):
    result = application(tmp_path / "run", "predicted")
    page = show(result)
    assert unlabelled([*statements(page.locator("main")), *code_lines(page, "td")]) == []
    print_result(result, as_json=False)
    summary = result._repr_html_().split("</style>")[1]
    for text in (capsys.readouterr().out, result.report(tmp_path / "r.md").read_text(), summary):
        assert [each for each in ("≈4.00\u00d7 faster", "≈20.0\u00d7", "your test failed") if each not in text] == []
        assert unlabelled(text.splitlines()) == []


def test_a_kernels_cliff_stands_beside_the_headline_and_its_guarded_aliasing_is_no_loss(result):
    later = optiml.load(result.run_dir)
    winner = later._searches["blur"].winner
    winner.verdict = replace(winner.verdict, losses={"aliasing": "a race"}, notes=("Cliff: on ties it takes 9 ms.",))
    summary = later._repr_html_()
    assert "much slower on 1 other input" in summary and "runs the original" in summary and "allow=" not in summary


def test_exports_hold_every_kernels_candidates(result, tmp_path):
    report = json.loads(result.report(tmp_path / "r.json").read_text())
    assert [each["speedup"] for each in report["kernels"]] == list(result.kernels.speedup) == [10, 4, 20, 1, 1]
    with result.report(tmp_path / "r.csv").open(newline="") as file:
        targets = [row["target"] for row in csv.DictReader(file)]
    assert targets == [each["target"] for each in report["trials"]] == 13 * ["step"] + 13 * ["blur"] + 13 * ["scan"]
    assert (
        networkx.number_weakly_connected_components(networkx.read_graphml(result.report(tmp_path / "r.graphml"))) == 3
    )


def test_a_run_that_ended_before_its_confirmation_claims_no_gain(show, tmp_path):
    run = application(tmp_path / "run")._run
    kernels = tuple(replace(each, changes=(), patched_ms=None) for each in run.kernels)
    write_application(replace(run, kernels=kernels, gpu_times=(), stop_reason="unfinished"), tmp_path / "run")
    page = show(optiml.load(tmp_path / "run"))
    expect(page.locator("h1")).to_have_text("No confirmed gain yet")
    expect(page.locator("#final, a[download]")).to_have_count(0)
