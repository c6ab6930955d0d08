"""A project, its run and OptiML's home, as the first release stored them. It guessed the sources' encodings."""

import base64
import tarfile
from pathlib import Path

import numpy as np
import pytest

import optiml
from optiml.core.journal import FILE
from optiml.runner import experience
from optiml.surrogate import store
from optiml.toolchain.cards import CARDS

ARCHIVE = Path(__file__).parents[1] / "runs" / "format-1-project.tar.gz"


@pytest.fixture
def project(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("OPTIML_HOME", str(tmp_path / "home"))
    return tmp_path


def winner_in(run):
    return {path: path.read_bytes() for path in [run / "best.cu", run / "best.diff", *(run / "best").glob("*.cu*")]}


def test_the_run_opens_whole(project):
    result = optiml.load(project / "run")
    assert (round(result.speedup, 1), list(result.trials.status), len(result.edits)) == (6.3, ["valid"] * 3, 1)
    assert sorted(result.files) == ["scale.cu", "scale.cuh"]


def test_its_report_offers_the_bytes_of_its_diff(project):
    diff = (project / "run" / "best.diff").read_bytes()
    assert not diff.isascii()
    assert base64.b64encode(diff) in optiml.load(project / "run").report(project / "r.html").read_bytes()


def test_the_run_delivers_the_same_bytes_from_its_folder_and_goes_on_from_its_call(project):
    run = project / "run"
    delivered, journal = winner_in(run), (run / FILE).read_bytes()
    for path in delivered:
        path.unlink()
    optiml.load(run).resume()
    assert winner_in(run) == delivered

    args = {"gains": np.float32([1.5]), "rows": 2048, "cols": 2048}
    result = optiml.optimize(project / "scale.cu", args, device="cpu", candidates=3, run_dir=run)
    assert (len(result.trials), result.speedup > 5) == (4, True)
    assert (run / FILE).read_bytes().startswith(journal)
    assert "// Un fil par élément.\r\n".encode("cp1252") in (run / "best.cu").read_bytes()


def test_experience_gives_its_numbers_and_none_of_its_words(project):
    assert b"Fuse the secret layer" in (project / "home" / "experience.jsonl").read_bytes()
    lessons = experience.recall(CARDS["H100"])
    assert [(each.proposer, round(each.gain, 2)) for each in lessons] == [("e0", 1.08), ("e12", 1.25)]


def test_measurements_open_whole(project):
    assert [row.milliseconds for row in store.latest(CARDS["H200"], 10)] == [0.045728, 0.11229, 0.1849]
