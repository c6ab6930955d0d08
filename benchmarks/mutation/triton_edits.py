"""Does the checker tell right edits of Triton functions from those that are wrong only for other arguments?

cd benchmarks && python -m mutation.triton_edits [--device cuda] [--only WORDS] [ENTRY ...]
"""

import argparse
import tempfile
import tomllib
from pathlib import Path

from optiml.core.records import Verdict
from optiml.inputs.problem import read_problem
from optiml.languages.triton import language
from optiml.runner.candidates import Refused, build_candidate, may_win
from optiml.runner.prepare import prepare
from optiml.verify.examiner import Examiner
from optiml.workers.machine import open_machine

SOURCE, EDITS = Path(__file__).with_name("triton_modes.py"), Path(__file__).with_suffix(".toml")
CALLS = {
    "norm": {"x": "randn(8192, 1024)", "weight": "randn(1024)"},
    "loss": {"logits": "randn(8192, 1000)", "target": "randint(0, 1000, (8192,))"},
    "fold": {"x": "randn(8192, 2048)"},
    "smooth": {"x": "randn(16777216)"},
}


def verdict_on(examiner: Examiner, changes: list[list[str]]) -> Verdict:
    program = examiner.exam.task.subject.program
    for old, new in changes:
        assert program.source.count(old) == 1, old
        program = program.with_source(program.source.replace(old, new))
    try:
        return language.examine(examiner, program, build_candidate(examiner.exam, program, examiner.workers))
    except Refused as reason:
        return Verdict("failed", str(reason))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", default=list(CALLS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="")
    options, edits = parser.parse_args(), tomllib.loads(EDITS.read_text())
    with open_machine(options.device, None, with_spare=False) as machine, tempfile.TemporaryDirectory() as folder:
        for entry in options.entries:
            examiner = prepare(read_problem(SOURCE, CALLS[entry], {"entry": entry}, 0, Path(folder)), machine)
            for name, edit in (each for each in edits[entry].items() if options.only in each[0]):
                verdict = verdict_on(examiner, edit["changes"])
                outcome = "as it should" if may_win(examiner, verdict) == edit["is_right"] else "MISJUDGED"
                details = verdict.reason or " ".join([*verdict.losses.values(), *verdict.notes])
                print(f"{entry}, {name}: {verdict.status}, {outcome}. {details}", flush=True)


if __name__ == "__main__":
    main()
