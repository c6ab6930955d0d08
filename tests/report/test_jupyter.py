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
from tests.report.runs import EXAMPLES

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
STEERED = """
from optiml.core.events import Limits
from tests.report.runs import Slow, leg

result = leg("run", Slow(0, edits=40), Limits(candidates=10_000, model="m"))
result
"""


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


@pytest.fixture(scope="module")
def lab(tab, tmp_path_factory):
    folder, home, token = tmp_path_factory.mktemp("notebooks"), tmp_path_factory.mktemp("jupyter"), secrets.token_hex()
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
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


def press(view, name):
    view.get_by_role("button", name=name, exact=True).click()


def test_the_example_runs_and_its_search_takes_an_edit_from_the_widget(lab):
    notebook = lab.run("tour.ipynb")
    recorded, live = (notebook.locator(".optiml:has(.om-explorer)").nth(index) for index in (0, 1))
    failure = notebook.locator("[data-mime-type='application/vnd.jupyter.stderr'], .jp-OutputArea-output .ansi-red-fg")
    expect(notebook.get_by_text("PosixPath('trace.html')").or_(failure).first).to_be_attached()
    assert failure.all_inner_texts() == []
    assert (lab.folder / "trace.html").exists()
    expect(notebook.locator(".optiml:has(.om-answers)").first).to_contain_text("measured on NVIDIA H200")

    recorded.locator(".om-node[data-id='1']").click()
    expect(recorded.locator(".om-detail[data-id='1'] .om-added").first).to_be_visible()
    press(recorded, "Continue")
    expect(recorded.get_by_role("alert")).to_contain_text("call.json")

    expect(live.locator("h2")).to_contain_text("faster")
    live.locator(".om-node[data-id='0']").click()
    press(live, "Edit the original…")
    editor = live.get_by_label("Your source")
    editor.fill(editor.input_value().replace("2.0f", "2.0f * missing"))
    press(live, "Try my edit")
    live.locator(".om-node[data-id='3']:has(.om-failed)").click()
    expect(live.locator(".om-detail .om-reason")).to_contain_text('"missing" is undefined')
    expect(live.locator(".om-activity")).to_be_hidden()
    expect(live.get_by_role("alert")).to_be_hidden()


def test_a_search_is_watched_interrupted_and_steered(lab):
    nbformat.write(
        nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(STEERED)],
            metadata={"kernelspec": {"name": "python3", "display_name": "3"}},
        ),
        lab.folder / "steered.ipynb",
    )
    notebook = lab.run("steered.ipynb")
    view = notebook.locator(".optiml:has(.om-explorer)")

    def search():
        expect(view.locator(".om-activity")).to_be_hidden()
        return optiml.load(lab.folder / "run")._search

    def step(button):
        before = (lab.folder / "run" / "journal.jsonl").read_text().count("Finished")
        press(view, button)
        while (lab.folder / "run" / "journal.jsonl").read_text().count("Finished") == before:
            expect(view.get_by_role("alert")).to_be_hidden(timeout=1)
            lab.page.wait_for_timeout(100)
        return search()

    expect(view.locator(".om-node[data-id='8']")).to_be_attached()
    expect(view.locator("h2")).to_have_text("Searching")
    lab.command("notebook:interrupt-kernel")
    expect(notebook.locator(".om-answers")).to_contain_text("It was interrupted")
    passed = next(node for node in search().root.children if node.status == "valid")

    view.locator(f".om-node[data-id='{passed.id}']").click()
    view.get_by_label("more candidates").fill("2")
    count = len(search().nodes)
    assert [
        passed.id in [each.id for each in node.lineage()] for node in step(f"Continue from #{passed.id}").nodes[count:]
    ] == [True, True]
    press(view, f"Prune #{passed.id}")
    assert step(f"Prune #{passed.id} for good?").nodes[passed.id].is_pruned
    expect(view.locator(f".om-node[data-id='{passed.id}']")).to_have_class(re.compile("om-pruned"))

    view.get_by_label("Hint").press_sequentially("a b dd")  # each is one of Jupyter's shortcuts
    view.get_by_label("more candidates").fill("10000")
    press(view, "Continue with the hint")
    expect(view.locator(".om-activity")).to_contain_text("best so far")
    stopped = step("Stop")
    assert (stopped.hints, stopped.stop_reason) == (["a b dd"], "interrupted")
    assert notebook.locator(".jp-Cell").count() == 1

    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(view).to_have_css("color-scheme", "dark")
