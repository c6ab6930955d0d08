import runpy
from pathlib import Path

import optiml


def test_recorded_replies_replay_with_no_key(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    result = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "replay" / "replay.py"))["result"]
    # The first reply has a fallback that only long rows reach, which takes a whole run at many times the usual cost.
    assert list(result.trials.query("proposer == 'model'").status) == ["valid", "valid"]
    assert "threshold filter" in result.edits[0]
    assert result.interval[0] > 50


def test_the_recorded_run_is_measured_and_has_a_report(tmp_path):
    result = optiml.load(Path(__file__).parents[1] / "examples" / "recorded_run")
    assert result.evidence == "measured" and result.interval[0] > 1
    assert "model" in set(result.trials.proposer) and "skipped" in set(result.trials.status)
    assert "faster" in result.report(tmp_path / "report.md").read_text()
