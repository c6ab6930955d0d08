"""The HTML report, in headless Chromium."""

import io
import random
import re
import subprocess
import zipfile
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from benchmarks.views import large_run
from optiml.core.events import Limits
from optiml.core.records import Edit, Program
from optiml.search.tree import Estimate
from tests.report.pages import code_lines, downloaded, node, press, statements, unlabelled
from tests.report.runs import AWKWARD, AllFail, InHeader, NoGain, Programs, awkward, leg, made_up, recorded
from tests.report.test_no_gain import Unsure


def shown_ids(page):
    return sorted(page.locator(".om-node:not(.om-faint)").evaluate_all("(all) => all.map((each) => +each.dataset.id)"))


def edited(name, before, after):
    """A run whose only candidate is this edit."""
    result = made_up(NoGain(0), candidates=1)
    for each, text in zip(result._search.nodes, (before, after), strict=True):
        each.edit = replace(each.edit, program=Program({name: text}, name, "run"))
    return result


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
    assert downloaded(page, "best.cu") == result.source.encode()
    press(page, "Copy best.diff")
    assert page.evaluate("navigator.clipboard.readText()") == result.diff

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


def test_the_tree_filters_collapses_and_zooms(show):
    result = made_up(Programs(1), candidates=60)
    page, trials = show(result), result.trials
    shown = page.locator(".om-node:not(.om-faint)")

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


def test_a_candidate_is_found_by_its_number(show):
    page = show(made_up(Programs(1), candidates=40))
    expect(node(page, 9).locator("text")).to_have_text(re.compile("^#9 "))
    for query, ids in [("#3", [3]), ("#3, #31", [3, 31]), ("4", [4]), ("Candidate 9", [9])]:
        page.get_by_label("Filter").fill(query)
        assert shown_ids(page) == ids
    expect(page.locator("#explorer .om-detail")).to_contain_text("candidate #9")
    expect(page.get_by_text("No candidate matches")).to_be_hidden()
    page.get_by_label("Filter").fill("#41")
    expect(page.get_by_text("No candidate matches")).to_be_visible()


def test_history_shows_the_run_as_it_stood(show, tmp_path):
    result = leg(tmp_path / "run", Programs(1), Limits(candidates=30))
    pruned = result._search.winner.id
    page, speedups = show(result.resume(prune=pruned, candidates=1)), result.trials.speedup
    detail, history = page.locator("#explorer .om-detail"), page.locator(".om-history")
    assert speedups.idxmax() == pruned
    expect(history).to_contain_text(f"#{result._search.best.id} leads")

    page.get_by_label("History").fill("5")
    assert shown_ids(page) == [0, 1, 2, 3, 4, 5]
    rows = page.locator(".om-node").evaluate_all("(all) => all.map((each) => each.transform.baseVal[0].matrix.f)")
    assert max(rows) - min(rows) <= 4 * 22  # with no gaps for those to come
    expect(detail).to_have_attribute("data-id", str(speedups[:6].idxmax()))
    expect(page.locator("#explorer")).not_to_contain_text("★")

    page.get_by_label("History").fill("29")
    expect(page.locator(".om-pruned")).to_have_count(0)
    page.get_by_label("History").fill("30")
    expect(node(page, pruned)).to_have_class(re.compile("om-pruned"))


def test_every_forecast_is_marked_where_it_stands(show):
    page = show(made_up(Programs(0, "predicted"), candidates=12))
    assert unlabelled([*statements(page.locator("main")), *code_lines(page, ".om-node text")]) == []


def test_every_figure_of_a_measured_run_says_which_kind_it_is(show):
    page = show(recorded())
    diagnoses = code_lines(page, ".om-evidence section p")  # their heading names their origin
    lines = [line for line in statements(page.locator("main"))[1:] if line not in diagnoses]
    assert unlabelled(lines, "measure|predicted|forecast") == []


def test_a_skipped_candidate_has_one_figure_and_its_reason(show):
    result = recorded()
    search, page = result._search, show(result)
    skipped = next(each for each in search.root.children if each.status == "skipped")
    node(page, skipped.id).click()
    facts = page.locator("#explorer .om-evidence dl").inner_text()
    speedup, predicted, original = map(float, re.findall(r"(?:≈|original's measured )([\d.]+)", facts)[:3])
    assert speedup == pytest.approx(original / predicted, rel=0.01)
    assert facts.count(" ms") == 2
    assert f"no real gain over #{search.best.id}" in facts


def test_the_assumptions_that_matter_stand_beside_the_headline(show):
    result = recorded()
    result._search.winner.verdict = replace(result._search.winner.verdict, losses={"aliasing": "x may not be y"})
    page = show(result)
    for words in ("gives up aliasing", "filled with random values"):
        expect(page.locator(".om-answers").get_by_text(words)).to_be_in_viewport()
    expect(page.locator(".om-answers")).not_to_contain_text("Inputs:")


@pytest.mark.parametrize("anchor", ["#final", "#checked"])
def test_a_link_to_a_section_lands_there(show, anchor):
    expect(show(recorded(), anchor=anchor).locator(f"{anchor} h2")).to_be_in_viewport()


def test_the_downloads_are_the_whole_winner_in_the_bytes_of_its_source(show, tmp_path):
    result = made_up(InHeader(0), candidates=20)
    page = show(result)
    assert code_lines(page, "a[download]") == ["Download best.zip", "Download best.diff"]
    for name, data in InHeader.saved.items():
        (tmp_path / name).write_bytes(data)
    subprocess.run(["git", "apply"], input=downloaded(page, "best.diff"), cwd=tmp_path, check=True)
    winner = {"k.cu": result.source.encode(), "k.cuh": InHeader.saved["k.cuh"].replace(b"= 1", b"= 2")}
    archive = zipfile.ZipFile(io.BytesIO(downloaded(page, "best.zip")))
    for name, data in winner.items():
        assert (tmp_path / name).read_bytes() == archive.read(f"best/{name}") == data
    expect(page.locator("#final .om-file > summary")).to_have_text([re.compile(r"k\.cu \+"), "k.cuh +1 \u22121"])
    expect(page.locator("#final").get_by_role("button", name="Copy")).to_have_count(0)  # a copy would not apply


def test_a_runner_up_is_offered_and_not_called_the_winner(show):
    result = made_up(Unsure(0), candidates=10)
    page = show(result)
    expect(page.locator("#final h2")).to_contain_text("not surely faster")
    assert downloaded(page, "runner_up.cu") == result.runner_up["k.cu"].encode()


def test_changed_words_are_marked_and_long_lines_wrap(show):
    tail = " + term" * 60
    page = show(edited("k.cu", f"int tile = 16{tail};\n", f"return;\nlong tile = 32{tail};\n"))
    assert [code_lines(page, f".om-{sign} mark") for sign in ("removed", "added")] == [["int", "16"], ["long", "32"]]
    assert page.locator(".om-code").evaluate("(box) => box.scrollWidth <= box.clientWidth")


def test_python_is_highlighted_as_python(show):
    text = '@triton.jit\ndef half(x):\n    """Not\n    for ints."""\n    return tl.load(x) // 2  # floor\n'
    page = show(edited("layers.py", "", text))
    found = {kind: code_lines(page, f".om-code .om-{kind}") for kind in ("keyword", "comment", "string", "builtin")}
    assert found == {
        "keyword": ["def", "return"],
        "comment": ["# floor"],
        "string": ['"""Not', '    for ints."""'],
        "builtin": ["@triton.jit", "tl.load"],
    }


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
    page = show(large_run(2000))
    assert (tmp_path / "trace.html").stat().st_size < 10e6
    assert page.locator(".om-node").count() < 200
    page.get_by_label("Filter").fill("#1999")
    node(page, 1999).click()
    expect(page.locator("#explorer .om-detail")).to_contain_text("candidate #1999")
