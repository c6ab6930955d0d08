import runpy
from pathlib import Path


def test_recorded_replies_replay_with_no_key(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    result = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "replay" / "replay.py"))["result"]
    # The first reply has a fallback that only rows too long to emulate reach, and untested code cannot win.
    assert list(result.trials.query("proposer == 'model'").status) == ["unsupported", "valid"]
    assert "threshold filter" in result.edits[0]
    assert result.interval[0] > 50
