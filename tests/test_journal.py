import gzip
from pathlib import Path

import pytest

import optiml
from optiml.core.journal import FILE, FORMAT, Journal, read_journal
from tests.search.landscape import Landscape, explore


def write(folder):
    _, entries = explore(Landscape(0), candidates=10, model="m")
    with Journal(folder) as journal:
        for entry in entries:
            journal.append(*entry)
    return entries


def test_events_come_back_as_they_were_written(tmp_path):
    assert write(tmp_path) == read_journal(tmp_path)


def test_a_second_writer_is_refused_until_the_first_is_done(tmp_path):
    write(tmp_path)
    with Journal(tmp_path), pytest.raises(optiml.InputError, match="Another process"):
        Journal(tmp_path)
    with Journal(tmp_path) as journal:
        assert journal.entries


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{{"optiml_journal": {FORMAT + 1}}}\n', "Upgrade"),
        ("name,value\n", "not an OptiML journal"),
        ('{"optiml_journal": 1}\n{"at": 0, "type": "Started"\n{}\n', "Line 2"),
    ],
)
def test_a_journal_that_cannot_be_read_is_explained_and_left_alone(tmp_path, text, message):
    (tmp_path / FILE).write_text(text)
    for open_it in (optiml.load, Journal):
        with pytest.raises(optiml.InputError, match=message):
            open_it(tmp_path)
    assert (tmp_path / FILE).read_text() == text


def test_loading_a_folder_without_a_run_says_so(tmp_path):
    with pytest.raises(optiml.InputError, match="holds no OptiML run"):
        optiml.load(tmp_path)


def test_an_unfinished_run_loads_without_claiming_a_gain(tmp_path):
    write(tmp_path)
    lines = (tmp_path / FILE).read_text().splitlines(keepends=True)
    (tmp_path / FILE).write_text("".join(lines[:-5]))
    result = optiml.load(tmp_path)
    assert (result.stop_reason, result.speedup) == ("unfinished", 1.0)
    assert len(result.trials) > 5


def test_a_run_stored_in_format_1_opens_whole(tmp_path):
    """Recorded on an H200, with Nsight Compute."""
    stored = Path(__file__).parent / "runs" / "format-1.jsonl.gz"
    (tmp_path / FILE).write_bytes(gzip.decompress(stored.read_bytes()))
    result = optiml.load(tmp_path)
    assert (result.evidence, round(result.speedup, 1), len(result.trials)) == ("measured", 35.8, 69)
    assert "softmax_rows_fast" in result.source
    assert any("uncoalesced" in text for text in result.tree.nodes[0]["diagnosis"])
