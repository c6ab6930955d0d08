import tarfile
from pathlib import Path

import optiml

STORED = Path(__file__).parents[1] / "runs" / "format-1-program.tar.gz"


def test_a_whole_programs_run_by_the_first_release_opens_and_goes_on_with_its_winner_kept(tmp_path):
    with tarfile.open(STORED) as archive:
        archive.extractall(tmp_path, filter="data")
    result, winner = optiml.load(tmp_path), (tmp_path / "best.cu").read_bytes()
    assert result.speedup > 1 and result.source.encode() == winner
    result = result.resume(candidates=1)
    assert (tmp_path / "earlier" / "best.cu").read_bytes() == winner
    assert optiml.load(tmp_path / "earlier").source.encode() == winner
    assert result.speedup > 1 and result.source == optiml.load(tmp_path).source
