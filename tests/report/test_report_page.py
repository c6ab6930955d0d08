"""The HTML report, in headless Chromium."""

import random
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from benchmarks.views import large_run
from optiml.core.records import Edit
from optiml.search.tree import Estimate
from tests.report.runs import AWKWARD, AllFail, NoGain, Programs, awkward, made_up, recorded


@pytest.fixture
def show(tab, tmp_path):
    def show(result, width=1280):
        tab.page.set_viewport_size({"width": width, "height": 900})
        tab.page.goto(result.report(tmp_path / "trace.html").as_uri())
        tab.page.wait_for_selector("body[data-ready]")
        return tab.page

    del tab.errors[:], tab.requests[:]
    yield show
    assert tab.errors == []
    assert [url for url in tab.requests if not url.startswith("data:")] == [(tmp_path / "trace.html").as_uri()]


def node(page, id):
    return page.locator(f".om-node[data-id='{id}']")


def code_lines(place, selector):
    return place.locator(selector).evaluate_all("(rows) => rows.map((row) => row.textContent)")


def test_a_recorded_run_has_every_part_and_a_click_shows_a_diff(show):
    result = recorded()
    page = show(result)
    expect(page.locator("h1")).to_have_text(f"{result.speedup:.1f}\u00d7 faster")
    expect(page.locator("#edits h3")).to_contain_text(result.edits)
    expect(page.locator("#edits")).to_contain_text("measured by Nsight Compute")
    expect(page.locator("figure:has(.om-point) h4")).to_have_text(
        ["Best time against budget", "Roofline", "Forecast against measurement"]
    )
    expect(page.locator("#recheck pre")).to_contain_text("--arg rows=16384")
    assert page.locator(".om-node").count() == len(result.trials)
    assert page.locator(".om-path path").count() == len(result.edits)
    assert set(code_lines(page, "#final .om-added")) <= set(result.source.split("\n"))
    with page.expect_download() as download:
        page.get_by_text("Download best.cu").click()
    assert download.value.path().read_text() == result.source

    chosen = next(each for each in result._search.nodes if each.depth == 2 and each.status == "valid")
    node(page, chosen.id).click()
    detail = page.locator("#explorer .om-detail")
    for text in (chosen.edit.title, chosen.edit.rationale, "Measured", "Predicted", "DRAM traffic", "Reward"):
        expect(detail).to_contain_text(text)
    before, after = (set(each.edit.program.source.split("\n")) for each in (chosen.parent, chosen))
    assert set() < after - before <= set(code_lines(detail, ".om-added"))
    assert detail.locator(".om-code :is(.om-keyword, .om-type)").count() > 0
    page.keyboard.press("ArrowLeft")
    expect(detail).to_have_attribute("data-id", str(chosen.parent.id))


def test_every_diff_gives_back_both_programs(show):
    result, rng = made_up(NoGain(0), candidates=25), random.Random(0)
    for each in result._search.nodes:
        text = "".join(f"{rng.choice('abcd')}\n" for _ in range(rng.randint(1, 30)))
        each.edit = replace(each.edit, program=each.edit.program.with_source(text))
    sides = show(result).evaluate(
        """() => Array.from({ length: 25 }, (_, index) => {
            const node = document.querySelector(`.om-node[data-id="${index + 1}"]`);
            node.dispatchEvent(new Event("click", { bubbles: true }));
            document.querySelectorAll("#explorer .om-fold").forEach((fold) => fold.click());
            const side = (other) => [...document.querySelectorAll(`#explorer .om-row:not(${other})`)];
            const text = (rows) => rows.map((row) => `${row.textContent}\\n`).join("");
            return [text(side(".om-added")), text(side(".om-removed"))];
        })"""
    )
    assert sides == [[each.parent.edit.program.source, each.edit.program.source] for each in result._search.nodes[1:]]


def test_the_tree_filters_collapses_zooms_and_goes_back_in_time(show):
    result = made_up(Programs(1), candidates=60)
    page, trials = show(result), result.trials
    shown = page.locator(".om-node:not(.om-faint, .om-later)")

    page.get_by_label("Filter").fill("does not compile")
    expect(shown).to_have_count(int((trials.status == "failed").sum()))
    page.get_by_label("Filter").fill("")
    page.get_by_role("button", name="failed").click()
    expect(shown).to_have_count(int((trials.status != "failed").sum()))
    page.get_by_role("button", name="failed").click()

    branch = next(each for each in result._search.root.children if each.children)
    node(page, branch.id).locator(".om-toggle").click()
    expect(shown).to_have_count(len(trials) - len(list(branch.subtree())) + 1)
    page.get_by_role("button", name="Expand").click()

    is_whole = "(box) => box.scrollHeight <= box.clientHeight"
    assert not page.locator(".om-tree").evaluate(is_whole)
    page.get_by_role("button", name="Fit").click()
    assert page.locator(".om-tree").evaluate(is_whole)

    page.get_by_label("History").fill("20")
    expect(shown).to_have_count(21)
    expect(page.locator(".om-history")).to_contain_text(f"best {trials.speedup[:21].max():.2f}")


def test_statuses_differ_in_shape_and_a_skipped_figure_is_marked_as_a_forecast(show):
    result = made_up(NoGain(0), candidates=8)
    for each, status in zip(result._search.nodes[1:], ("skipped", "failed", "restricted", "duplicate"), strict=False):
        each.status = status
    result._search.nodes[1].estimate, result._search.nodes[1].milliseconds = Estimate(50, 40, 60), ()
    page = show(result)
    assert len({node(page, id).locator(".om-mark").get_attribute("d") for id in range(5)}) == 5
    expect(node(page, 1)).to_contain_text("≈2.00")
    node(page, 2).click()
    expect(page.locator("#explorer .om-detail")).not_to_contain_text(" ms")


def test_what_a_model_or_a_compiler_wrote_stays_text(show):
    page = show(awkward())
    detail = page.locator("#explorer .om-detail")
    node(page, 1).click()
    assert detail.locator(".om-reason").text_content() == AWKWARD
    assert f"// {AWKWARD}" in code_lines(detail, ".om-added")
    detail.get_by_role("button", name="Reply").click()
    assert code_lines(detail, ".om-row") == [AWKWARD]
    assert AWKWARD in page.locator(".om-answers").text_content()
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


@pytest.mark.parametrize(
    ("landscape", "words"),
    [(NoGain(0), "No candidate was confirmed to be faster"), (AllFail(0), 'identifier "tile1" is undefined')],
)
def test_a_run_without_a_winner_says_why(show, landscape, words):
    page = show(made_up(landscape, candidates=9))
    expect(page.locator("h1")).to_have_text("No gain")
    expect(page.locator(".om-answers")).to_contain_text(words)
    assert page.locator("#edits, #final, #recheck").count() == 0


def test_a_narrow_page_does_not_scroll_sideways(show):
    result = recorded()
    winner = result._search.winner
    winner.edit = Edit(winner.edit.program, "w" * 300, "r" * 300)
    assert show(result, width=360).evaluate("document.documentElement.scrollWidth") == 360


def test_two_thousand_nodes_fit_a_small_file_and_open_collapsed(show, tmp_path):
    page = show(large_run())
    assert (tmp_path / "trace.html").stat().st_size < 10e6
    assert page.locator(".om-node").count() < 200
    page.get_by_label("Filter").fill("#1999")
    node(page, 1999).click()
    expect(page.locator("#explorer .om-detail")).to_contain_text("candidate #1999")
