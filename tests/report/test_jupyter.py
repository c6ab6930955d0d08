"""The widget and the example notebook, in a real JupyterLab on loopback."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

import optiml
from tests.report.pages import code_lines, node, press, statements, unlabelled
from tests.report.runs import EXAMPLES, RECORDED, InHeader, recorded

expect.set_options(timeout=120_000)
OFFLINE = [
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.port=0",
    "--ServerApp.allow_root=True",
    "--ServerApp.log_level=WARN",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "extensionmanager-extension/plugin": {"enabled": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
EXPLORER = ".optiml:has(.om-explorer)"
IMPORTS = "from tests.report.runs import *"


@dataclass
class Lab:
    page: object
    folder: Path

    def command(self, name, **arguments):
        self.page.evaluate("([name, given]) => void jupyterapp.commands.execute(name, given)", [name, arguments])

    def run(self, notebook):
        self.page.evaluate(
            """async (path) => {
                const panel = await jupyterapp.commands.execute("docmanager:open", { path });
                await panel.context.ready;
                await panel.sessionContext.ready;
                await panel.sessionContext.session.kernel.info;
            }""",
            notebook,
        )
        self.command("notebook:run-all-cells")
        return self.page.get_by_role("tabpanel", name=notebook)

    def new(self, notebook, *cells):
        cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
        kernel = {"kernelspec": {"name": "python3", "display_name": "3"}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), self.folder / notebook)
        return self.run(notebook)

    def ask_kernel(self, code):
        """Runs code beside the open notebook's cells, and gives its error, if any."""
        return self.page.evaluate(
            """async (code) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                return (await kernel.requestExecute({ code }).done).content.evalue;
            }""",
            code,
        )


@pytest.fixture(scope="module")
def lab(tab, tmp_path_factory):
    folder, home, token = tmp_path_factory.mktemp("notebooks"), tmp_path_factory.mktemp("jupyter"), secrets.token_hex()
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("recorded_run"))
    shutil.copytree(RECORDED, folder / "recorded_run")
    for name, values in SETTINGS.items():
        path = home / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_SETTINGS_DIR", "IPYTHONDIR")
    env = os.environ | dict.fromkeys((*places, "OPTIML_HOME"), str(home))
    env |= {"JUPYTERLAB_WORKSPACES_DIR": str(home), "JUPYTER_TOKEN": token, "PYTHONPATH": str(EXAMPLES.parent)}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--expose-app-in-browser", *OFFLINE]
    with subprocess.Popen(command, cwd=folder, env=env) as server:
        try:
            while not (found := [path for path in home.glob("jpserver-*.json") if path.stat().st_size]):
                assert server.poll() is None, "JupyterLab did not start"
                time.sleep(0.1)
            url = json.loads(found[0].read_text())["url"]
            tab.page.set_default_timeout(120_000)
            tab.page.goto(f"{url}lab?token={token}")
            tab.page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
            yield Lab(tab.page, folder)
            assert [each for each in tab.requests if not each.startswith((url, "blob:", "data:"))] == []
        finally:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(10)
            server.kill()  # now and then it ends its kernels, and then waits for ever on an idle thread of its own


@pytest.fixture(scope="module")
def views(lab):
    """A notebook, and its explorers of made-up runs: a plain one, one of two files, and a spent forecast."""
    notebook = lab.new(
        "made_up.ipynb",
        f"{IMPORTS}; plain = leg('plain', Programs(1), Limits(candidates=14)); plain",
        "_ = leg('header', InHeader(1), Limits(candidates=3))",
        "_ = leg('spent', Programs(1, 'predicted', edits=5), Limits(candidates=100))",
        "application(Path('solver')).explore()",
    )
    expect(notebook.get_by_role("button", name="Continue", exact=True)).to_have_count(3)
    return notebook, *notebook.locator(EXPLORER).all()


def pruned(lab, run):
    return [each.id for each in optiml.load(lab.folder / run)._search.nodes if each.is_pruned]


def test_a_double_click_does_not_prune(lab, views):
    _, view, *_ = views
    winner = optiml.load(lab.folder / "plain")._search.winner.id
    view.get_by_role("button", name=f"Prune #{winner}").dblclick()
    expect(view.locator(".om-confirm")).to_contain_text("The winner goes with it")
    press(view, "Keep it")
    assert (lab.ask_kernel("pass"), pruned(lab, "plain")) == (None, [])
    press(view, f"Prune #{winner}")
    press(view, "Prune for good")
    expect(node(view, winner)).to_have_class(re.compile("om-pruned"))
    expect(view.locator(".om-activity")).to_be_hidden()
    assert winner in pruned(lab, "plain")


def test_the_cells_summary_follows_the_widget(views):
    notebook, view, *_ = views
    view.get_by_label("more candidates").fill("30")
    press(view, "Continue")
    expect(notebook.locator(".om-answers").first).to_contain_text("44 candidates")
    expect(view.locator("h2")).to_have_text(notebook.locator(".optiml:has(.om-answers) h2").first.inner_text())


def test_an_edit_is_kept_while_another_is_open(views):
    view = views[2]
    editor = view.get_by_label("Your source")
    for id in (1, 2):
        node(view, id).click()
        press(view, f"Edit #{id}…")
        editor.fill(f"mine {id}")
    press(view, "k.cuh")
    expect(editor).to_have_value(re.compile("int tile = 2"))
    node(view, 1).click()
    press(view, "Edit #1…")
    expect(editor).to_have_value("mine 1")


def test_a_wrong_edit_is_selected_with_its_failure(views):
    view = views[2]
    node(view, 0).click()
    press(view, "Edit the original…")
    press(view, "Try my edit")
    expect(view.get_by_role("alert")).to_contain_text("k.cu is empty")
    view.get_by_label("Your source").fill(InHeader(1).broken + " // mine")
    press(view, "Try my edit")
    expect(view.locator(".om-detail[data-id='4'] .om-reason")).to_have_text("it does not compile")
    expect(view.locator(".om-detail")).not_to_contain_text("Passed")
    expect(view.get_by_role("alert")).to_be_hidden()


def test_the_widget_marks_every_forecast(views):
    assert unlabelled([*statements(views[3]), *code_lines(views[3], ".om-node text, .om-header > *")]) == []


def test_continue_is_off_when_no_move_is_left(views):
    expect(views[3].get_by_role("button", name="Continue", exact=True)).to_be_disabled()
    expect(views[3].locator(".om-why")).to_contain_text("No move is left")


def test_an_applications_widget_opens_a_kernel_and_leaves_one_out(views):
    view = views[0].locator(".optiml:has(.om-kernels)")
    press(view, "blur")
    expect(view.locator(".om-detail")).to_contain_text("winner")
    view.get_by_label("Leave out").select_option("blur")
    expect(view.locator(".om-patch:visible .om-added")).to_have_text(["step = 2;"])


def test_a_search_is_watched_interrupted_and_steered_until_its_kernel_goes(lab):
    cell = f"{IMPORTS}; result = leg('run', Slow(0, edits=40), Limits(candidates=10_000, model='m')); result"
    notebook = lab.new("steered.ipynb", cell)
    view = notebook.locator(EXPLORER)

    def search():
        expect(view.locator(".om-activity")).to_be_hidden()
        return optiml.load(lab.folder / "run")._search

    expect(node(view, 8)).to_be_attached()
    expect(view.locator("h2")).to_have_text("Searching")
    lab.command("notebook:interrupt-kernel")
    expect(notebook.locator(".om-answers")).to_contain_text("It was interrupted")
    passed = next(each for each in search().root.children if each.status == "valid")

    node(view, passed.id).click()
    view.get_by_label("more candidates").fill("2")
    count = len(search().nodes)
    press(view, f"Continue from #{passed.id}")
    assert [passed.id in [each.id for each in new.lineage()] for new in search().nodes[count:]] == [True, True]

    view.get_by_label("Hint").press_sequentially("a b dd")  # each is one of Jupyter's shortcuts
    view.get_by_label("more candidates").fill("10000")
    press(view, "Continue with the hint")
    expect(view.locator(".om-activity")).to_contain_text("best so far")
    assert "from its explorer" in lab.ask_kernel("result.resume()")
    press(view, "Stop")
    stopped = search()
    assert (stopped.model.hints, stopped.stop_reason) == (["a b dd"], "interrupted")
    assert notebook.locator(".jp-Cell").count() == 1

    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(view.locator(".om-why")).to_contain_text("kernel that held this search is gone")
    expect(view.get_by_role("button", name="Continue", exact=True)).to_be_disabled()


def test_the_example_runs_and_its_search_takes_an_edit_from_the_widget(lab):
    notebook = lab.run("tour.ipynb")
    loaded, live = (notebook.locator(EXPLORER).nth(index) for index in (0, 1))
    failure = notebook.locator("[data-mime-type='application/vnd.jupyter.stderr'], .jp-OutputArea-output .ansi-red-fg")
    expect(notebook.get_by_text("PosixPath('trace.html')").or_(failure).first).to_be_attached()
    assert failure.all_inner_texts() == []
    expect(notebook.locator(".optiml:has(.om-answers)").first).to_contain_text("measured on NVIDIA")

    node(loaded, 1).click()
    expect(loaded.locator(".om-detail[data-id='1'] .om-added").first).to_be_visible()
    expect(loaded.get_by_role("button", name="Continue", exact=True)).to_be_disabled()
    expect(loaded.locator(".om-why")).to_contain_text("cannot go on")

    expect(live.locator("h2")).to_contain_text("faster")
    node(live, 0).click()
    press(live, "Edit the original…")
    editor = live.get_by_label("Your source")
    editor.fill(editor.input_value().replace("2.0f", "2.0f * missing"))
    press(live, "Try my edit")
    expect(live.locator(".om-detail .om-reason")).to_contain_text('"missing" is undefined')

    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(live).to_have_css("color-scheme", "dark")


def test_the_diff_can_be_copied_from_a_report_inside_jupyterlab(lab):
    result = recorded()
    result.report(lab.folder / "framed.html")
    lab.command("docmanager:open", path="framed.html")
    viewer = lab.page.get_by_role("tabpanel", name="framed.html")
    press(viewer, "Trust HTML")
    report = viewer.frame_locator("iframe")
    expect(report.locator(".om-downloads")).to_contain_text("may block downloads")
    press(report, "Copy best.diff")
    assert lab.page.evaluate("navigator.clipboard.readText()") == result.diff
