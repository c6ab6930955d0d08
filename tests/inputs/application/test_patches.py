"""Winners go into a program however its kernels are launched. One build of it has them all."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from optiml import rewrites
from optiml.core.application import Project, patched
from optiml.core.options import Options
from optiml.core.records import Terms
from optiml.inputs.application.launch_sites import stub_for
from optiml.inputs.application.patches import changes_for, patch_for
from optiml.inputs.application.rows import row_of
from optiml.inputs.application.target import launcher_of
from optiml.inputs.application.workspace import open_workspace
from optiml.runner.application import siblings
from optiml.runner.application.baseline import Baseline
from optiml.runner.application.choice import rows_to_search
from optiml.runner.application.judge import Judge
from optiml.runner.application.keywords import names_of
from optiml.source.clang import parse
from optiml.toolchain.names import demangled
from optiml.workers.machine import place_for

SOURCE = Path(__file__).with_name("launches.cu").read_text()
GIVEN = {"main.cu": SOURCE}


def in_body(launcher):
    return re.sub(r"(\+=? \d+);", r"\1 + 0;", launcher.program.source)


def in_launcher(launcher):
    return launcher.program.source.replace("    dim3 block(", "    (void)stream;\n    dim3 block(")


def backwards(launcher):
    """It is right only for buffers that are apart."""
    return launcher.program.source.replace("int i = 0; i < n; i++", "int i = n - 1; i >= 0; i--")


def fused(launcher):
    terms = Terms(launcher.steps[0].kernel.unit.card)
    move = next(each for each in rewrites.moves(launcher.program, terms) if each.rewrite == "fuse")
    return rewrites.apply(launcher.program, move, terms).program.source


EDITS = {
    "overloaded(int*)": in_body,
    "void special<int>(int*)": in_body,
    "void chosen<float, 0>(float*)": in_body,
    "void viewing<false>(View, Step)": in_body,
    "swept(float*, int)": in_body,
    "branching(float*)": in_launcher,
    "void square<float>(float const*, float*, int)": fused,
    "plain(float const*, float*, int)": in_body,
    "relaunched(float const*, float*, int)": in_launcher,
    "configured(float*, int)": in_body,
    "capped(float*, int)": in_body,
    "viewed(float const*, float*, int)": backwards,
    "unmeasured(float const*, float*, int)": backwards,
}
NBYTES = {"viewed": {"x": "4 * (n)", "y": "4 * (max(n // 1, 1))"}}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launches")
    (folder / "main.cu").write_text(SOURCE)
    project = Project(str(folder), "nvcc -std=c++17 main.cu -o app", ("./app 256",), kernels=("*",))
    with open_workspace(project, place_for("cpu", None)) as workspace:
        baseline = Baseline(workspace)
        signatures, units, changes = demangled(baseline.kernels, with_parameters=True), baseline.units, {}
        rows = {signatures[row.kernels[0].symbol]: row for row in rows_to_search(baseline)}
        for signature, edit in EDITS.items():
            row, name = rows[signature], rows[signature].kernels[0].definition.name
            row = (
                replace(row, launches=row.launches[:3]) if name == "unmeasured" else row
            )  # the last is another input's
            launcher = launcher_of(row, units, lean=name != "viewing")[0]
            patch = patch_for(launcher, row, stub_for(row.kernels, units), units, f"optimized_{name}")
            terms = Terms(workspace.place.card, nbytes=NBYTES.get(name, {}))
            changes[name] = changes_for(patch, edit(launcher), terms, GIVEN, is_by_hand=False)
        yield SimpleNamespace(baseline=baseline, rows=rows, changes=changes)


def text_with(app, name):
    return patched(GIVEN, app.changes[name])["main.cu"]


def test_the_patched_program_agrees_and_runs_every_winner(app):
    built = app.baseline.workspace.build(patched(GIVEN, [each for own in app.changes.values() for each in own]))
    assert built.status == 0, built.output
    judge = Judge(app.baseline, Options(precision="exact"))
    seen = judge.run(0, app.baseline.plan_beside(0))
    assert judge.verdict(0, seen).status == "passed"
    ran = " ".join(demangled(seen.totals, with_parameters=True).values())
    assert set(re.findall(r"optimized_(\w+)::", ran)) == app.changes.keys() - {"plain", "branching"}
    assert "square<float>" not in ran and "shift<float>" not in ran and "shift<int>" in ran
    assert "swept(" not in ran  # at any of its block sizes
    names = demangled(seen.totals, with_parameters=False)
    counts = {names[symbol]: total.launches for symbol, total in seen.totals.items()}
    assert (counts["viewed"], counts["optimized_viewed::viewed_tuned"]) == (2, 4)  # the original where they overlap
    assert (counts["unmeasured"], counts["optimized_unmeasured::unmeasured_tuned"]) == (1, 3)


def test_only_launches_that_can_fuse_are_searched_together(app):
    together = sorted([each.spelled for each in row.kernels] for row in app.rows.values() if row.kernels[1:])
    assert together == [["square<float>", "shift<float>"], ["square<int>", "shift<int>"]]
    assert "cudaDeviceSynchronize" not in text_with(app, "square")


@pytest.mark.parametrize("names", [("plain", "relaunched"), ("branching", "plain")])
def test_a_copy_between_launches_or_a_macro_keeps_them_apart(app, names):
    kernels = {each.definition.name: each for each in app.baseline.kernels.values()}
    assert row_of([kernels[name] for name in names], app.baseline.launches, app.baseline.units) is None


def test_an_edit_of_the_body_of_a_plainly_launched_kernel_is_all_of_the_patch(app):
    assert text_with(app, "plain") == SOURCE.replace("x[i] + 9;", "x[i] + 9 + 0;")


def test_a_new_launcher_takes_the_place_of_a_plain_launch_and_of_its_variables(app):
    text = text_with(app, "relaunched")
    assert "    optimized_relaunched::launch(y, x, n, 0);" in text and text.count("x[i] + 10") == 1
    assert "block.x - 1" not in text


@pytest.mark.parametrize("name", ["configured", "capped"])
def test_a_launch_that_may_be_another_than_the_tested_one_keeps_its_stub(app, name):
    assert f"    launch_{name}(" in text_with(app, name)


def test_a_copy_does_not_see_the_macros_that_follow_its_kernel(app):
    program = launcher_of(app.rows["plain(float const*, float*, int)"], app.baseline.units)[0].program
    assert not parse(program.files, program.main, program.flags).errors


def test_an_instance_that_was_never_launched_is_taken_to_be_launched_as_its_sibling_is(app, monkeypatch):
    monkeypatch.setattr(siblings, "_LEAST_SHARE", 0)
    row = app.rows["void special<float>(float*)"]
    [sibling] = siblings.sibling_rows(SimpleNamespace(kernels=row.kernels, launches=row.launches), app.baseline)
    assert sibling.kernels[0].spelled == "special<double>"
    assert launcher_of(sibling, app.baseline.units)[0].text() == launcher_of(row, app.baseline.units)[0].text()


def test_a_variable_names_only_the_parameters_that_it_is_passed_for(app):
    def names(signature):
        return names_of(launcher_of(app.rows[signature], app.baseline.units)[0], app.baseline)

    assert names("void square<float>(float const*, float*, int)")["z"] == ["y_next"]
    assert "z" not in names("plain(float const*, float*, int)")


def test_a_kernel_that_no_edit_touched_is_not_copied(app):
    assert text_with(app, "branching").count("+= 7") == 1
