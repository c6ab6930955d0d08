"""Several files under one budget."""

import json
from pathlib import Path
from types import SimpleNamespace

import optiml
from optiml.cli.batch import search_each
from optiml.core.events import Limits
from optiml.search.budget import gpu_runs_used
from tests.report.runs import Programs, made_up
from tests.test_asking import SOURCE, optiml_command


def test_what_one_file_leaves_goes_to_the_later_ones():
    shares = {}

    def search(file, folder, share):
        shares[str(folder)] = share["candidates"], share["dollars"]
        if file.name == "broken.cu":
            raise optiml.InputError("It does not compile.")
        return SimpleNamespace(
            cost={"candidates": min(share["candidates"], 4), "dollars": 1.0}, stop_reason="exhausted"
        )

    files = [Path(name) for name in ("a/k.cu", "broken.cu", "a/k.cu", "b/k.cu", "last.cu")]
    search_each(files, Path("out"), Limits(candidates=42, dollars=4.0), search)
    assert shares == {"out/a/k.cu": (10, 1.0), "out/broken": (12, 1.0), "out/b/k.cu": (19, 1.5), "out/last": (34, 2.0)}


def test_checks_on_the_cpu_count_against_the_shared_gpu_runs():
    results = []

    def search(file, folder, share):
        results.append(made_up(Programs(0, "predicted"), **share))
        return results[-1]

    search_each([Path("a.cu"), Path("b.cu"), Path("c.cu")], Path("out"), Limits(gpu_runs=30), search)
    assert 20 < sum(gpu_runs_used(result._search) for result in results) <= 30


def test_a_missing_file_is_reported_and_the_other_is_still_done(tmp_path):
    (tmp_path / "scale.cu").write_text(SOURCE)
    files = [tmp_path / "missing.cu", tmp_path / "scale.cu"]
    options = ["--arg", "rows=2048", "--arg", "cols=2048", "--candidates", 0, "--device", "cpu", "--json"]
    results = json.loads(optiml_command("optimize", *files, *options, "--out", tmp_path / "out", status=2).stdout)
    missing, done = (results["results"][str(file)] for file in files)
    assert "Cannot read" in missing["error"]
    assert done["source"] == (tmp_path / "out" / "scale" / "best.cu").read_text() == SOURCE
