import csv
import json
import re
import shlex
from dataclasses import replace
from html.parser import HTMLParser

import networkx
import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from typer.testing import CliRunner

import optiml
from optiml.cli import app
from optiml.core.events import Limits
from optiml.core.options import read_options
from optiml.core.records import Verdict
from optiml.report.check_command import recheck
from optiml.report.counters import compare
from optiml.report.pages import environment
from optiml.report.summary import summarize
from optiml.report.terminal import show_result
from tests.report.pages import unlabelled
from tests.report.runs import AWKWARD, RECORDED, AllFail, Awkward, NoGain, Programs, awkward, leg, made_up, recorded

ENDINGS = (".html", ".md", ".json", ".csv", ".graphml")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_summary_answers_the_five_questions():
    result = recorded()
    text = Page(result._repr_html_()).text
    answers = ("faster", "measured on NVIDIA H200", "Between", "Why it helped", "roofline", *result.edits)
    assert [each for each in answers if each not in text] == []


def test_a_model_of_an_earlier_leg_is_still_named(tmp_path):
    leg(tmp_path, Awkward(0), Limits(candidates=2, model="earlier", rewrites=False))
    assert environment(leg(tmp_path, Programs(0), Limits(candidates=4))._search)["Model"] == "earlier"


def test_counters_come_from_ncu_only_if_it_saw_both_programs():
    search = recorded()._search
    assert (search.winner.profile, compare(search.root, search.winner).origin) == (None, "estimated by the CPU trace")
    (kernel,) = search.root.profile.kernels
    halved = replace(kernel, counters=kernel.counters | {"dram_bytes": kernel.counters["dram_bytes"] / 2})
    search.winner.profile = replace(search.root.profile, kernels=(halved,))
    comparison = compare(search.root, search.winner)
    assert comparison.origin == "measured by Nsight Compute"
    assert [(row.label, row.change) for row in comparison.rows if row.gain] == [("DRAM traffic", "▼ 2.00\u00d7")]


@pytest.mark.parametrize("landscape", [Programs, NoGain])
def test_a_forecast_is_marked_on_its_own_line_and_never_called_measured(tmp_path, capsys, landscape):
    result = made_up(landscape(0, "predicted"), candidates=20)
    show_result(Console(soft_wrap=True), result)
    summary = Page(re.sub("</(p|li)>", "\n", result._repr_html_().split("</style>")[1])).text
    for text in (summary, result.report(tmp_path / "r.md").read_text(), capsys.readouterr().out):
        assert unlabelled(text.splitlines()) == []
        assert "measured" not in text.lower()
    report = json.loads(result.report(tmp_path / "r.json").read_text())
    rows = [row for row in (*report["workloads"], *report["trials"]) if row["speedup"]]
    assert {row["evidence"] for row in rows} == {"predicted"}


def test_the_summary_and_markdown_keep_outside_words_as_text(tmp_path):
    result = awkward()
    summary = Page(result._repr_html_())
    markdown = Page(MarkdownIt("commonmark").enable("table").render(result.report(tmp_path / "r.md").read_text()))
    for page in (summary, markdown):
        assert not page.tags & {"script", "img", "a", "em"}
        assert AWKWARD in page.text
    assert result.diff in markdown.text


def test_json_holds_the_result_and_every_candidate(tmp_path):
    result = awkward()
    report = json.loads(result.report(tmp_path / "r.json").read_text())
    assert (report["optiml_report"], report["speedup"], report["diff"]) == (1, result.speedup, result.diff)
    assert [row["reason"] for row in report["trials"]] == list(result.trials.reason)


def test_no_csv_cell_is_a_formula(tmp_path):
    with awkward().report(tmp_path / "r.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[1]["title"], rows[1]["reason"], rows[1]["speedup"]) == (f"'{AWKWARD}", f"'{AWKWARD}", "")
    assert float(rows[2]["speedup"]) == pytest.approx(5)


def test_graphml_reads_back_as_the_tree(tmp_path):
    result = awkward()
    graph = networkx.read_graphml(result.report(tmp_path / "r.graphml"), node_type=int)
    assert set(graph.edges) == set(result.tree.edges)
    assert graph.nodes[1]["reason"] == AWKWARD.replace("\x1b", "\ufffd")
    assert graph.nodes[2]["speedup"] == pytest.approx(5)


@pytest.mark.parametrize("lines", [2, 4, 12, 60])
def test_a_run_that_was_cut_off_anywhere_has_reports(tmp_path, lines):
    journal = (RECORDED / "journal.jsonl").read_text().split("\n")
    (tmp_path / "journal.jsonl").write_text("\n".join(journal[:lines]) + "\n")
    result = optiml.load(tmp_path)
    assert all(result.report(tmp_path / f"r{ending}").stat().st_size for ending in ENDINGS)
    assert "No confirmed gain yet" in result._repr_html_()


def test_an_original_that_awaits_its_measurement_has_no_time(tmp_path):
    journal = (RECORDED / "journal.jsonl").read_text().split("\n")
    (tmp_path / "journal.jsonl").write_text("\n".join(journal[:9]) + "\n")
    result = optiml.load(tmp_path)
    assert result._search.root.forecasts and not result._search.root.milliseconds
    assert (result.evidence, result.workloads) == ("measured", [])
    assert "Time" not in summarize(result, result._search).answers


def test_markdown_says_why_every_candidate_failed(tmp_path):
    text = made_up(AllFail(0), candidates=4).report(tmp_path / "r.md").read_text()
    assert "No candidate could be built" in text
    assert '2 candidates: k.cu(3): error: identifier "tile0" is undefined' in text


def test_the_command_to_check_again_carries_the_keywords():
    keywords = dict(
        flags=["-DNAME=a b"], assume=["min(n, m) > 2", "n % 4 == 0"], grid=("n", "2"), extents={"w": "max(n, 2)"}
    )
    options = read_options(keywords | dict(compare={"y": (0.1, 0.2)}, reference=len))
    started = replace(recorded()._search.started, keywords=options.described())
    words = shlex.split(recheck(started).commands[0])
    pairs = set(zip(words[4::2], words[5::2], strict=True))
    assert pairs >= {("--flags", "'-DNAME=a b'"), ("--assume", "min(n, m) > 2"), ("--assume", "n % 4 == 0")}
    assert pairs >= {("--grid", "n,2,1"), ("--extents", "w=max(n, 2)"), ("--compare", "y=0.1,0.2")}
    assert "reference=" in recheck(started).note


def test_the_command_to_check_again_is_read_back_as_it_was_meant(monkeypatch):
    keywords = dict(
        grid=("min((n + 255) / 256, max(m, 8))", "2"),
        block=256,
        flags=["-O3", "-DNAME=$(a b)"],
        assume=["n % 4 == 0"],
        extents={"w": "max(n, 2)"},
        compare={"y": (1e-5, 0.2)},
        archs=[80],
        allow=["capture"],
    )
    started = replace(recorded()._search.started, keywords=read_options(keywords).described(), seed=3)
    calls = []

    def check(original, candidate, args, *, seed, **task):
        calls.append((str(original), str(candidate), args, seed, read_options(task)))
        return Verdict("passed")

    monkeypatch.setattr("optiml.api.check.check", check)
    assert CliRunner().invoke(app, shlex.split(recheck(started).commands[0])[1:]).exit_code == 0
    assert calls == [("rms_norm.cu", "best.cu", started.terms.scalars[0], 3, read_options(keywords))]


@pytest.mark.parametrize(
    ("source", "entry", "expected"),
    [
        ("int main() {}", "run_launchers", "--entry main"),
        ("void norm(torch::Tensor x);", "ops::launch_norm", "--arg rows=16384 --arg width=4096"),
        ("void norm(); int main() {}", "ops::norm<4>", "--arg rows=16384 --arg width=4096 --entry ops::norm<4>"),
    ],
)
def test_the_command_to_check_again_names_no_entry_that_optiml_wrote(source, entry, expected):
    started = replace(recorded()._search.started, given={"rms_norm.cu": source}, keywords={"entry": entry})
    assert shlex.split(recheck(started).commands[0])[4:] == expected.split()


def test_the_command_writes_each_format_and_refuses_others(tmp_path):
    run = ["report", str(RECORDED)]
    paths = [str(tmp_path / "new" / f"r{ending}") for ending in ENDINGS]
    done = CliRunner().invoke(app, [*run, "--json", *(word for path in paths for word in ("-o", path))])
    assert json.loads(done.stdout) == {"reports": paths}
    assert len(list((tmp_path / "new").iterdir())) == len(ENDINGS)
    for arguments, words in (
        ([*run, "-o", str(tmp_path / "r.pdf")], ".graphml"),
        ([*run, "-o", f"{paths[0]}/r.md"], "Cannot write"),
        (["report", str(tmp_path)], "holds no OptiML run"),
    ):
        refused = CliRunner().invoke(app, arguments)
        assert (refused.exit_code, words in refused.output) == (2, True)


def test_a_cliff_is_named_at_the_top(tmp_path):
    result = recorded()
    winner = result._search.winner
    winner.verdict = replace(winner.verdict, notes=tuple(f"Cliff: on n={n} it takes 9 ms." for n in range(9)))
    assert "much slower on 9 other inputs" in result.report(tmp_path / "after.md").read_text()[:800]


def test_the_command_to_check_again_carries_a_programs_arguments_and_the_cache():
    options = read_options({"argv": ["my data, new.bin", "(", "", "3"], "cache": "warm"})
    again = recheck(replace(recorded()._search.started, keywords=options.described(), words={"argv": options.argv}))
    assert shlex.split(again.commands[0])[-4:] == ["--argv", "'my data, new.bin' '(' '' 3", "--cache", "warm"]
    assert "only optiml.check takes" not in again.note
