"""Originals, each with an edit that is wrong in one way, or right where it might be thought wrong."""

import json
from pathlib import Path

import pytest

from optiml.inputs.problem import read_candidate, read_problem
from optiml.runner.check import verdict_on_files
from tests.support import shared_machine

PAIRS = Path(__file__).with_name("pairs")
CASES = json.loads((PAIRS / "cases.json").read_text())


def verdict_on(name, device, folder, **keywords):
    case = CASES[name]
    keywords |= {"entry": case.get("entry"), "extents": case.get("extents", {})}
    problem = read_problem(PAIRS / f"{name}.cu", case["args"], keywords, 0, folder)
    return verdict_on_files(problem, *read_candidate(PAIRS / f"{name}.edit.cu", keywords), shared_machine(device))


@pytest.mark.parametrize("name", CASES)
def test_a_pair_gets_its_verdict(name, device, tmp_path):
    verdict = verdict_on(name, device, tmp_path)
    assert verdict.status == CASES[name]["expect"], verdict.reason
    assert verdict.status != "passed" or verdict.caveats == CASES[name].get("caveat", "").split()


def test_nonfinite_inputs_can_be_given_up_and_nothing_else_with_them(tmp_path):
    verdict = verdict_on("nan_guard", "cpu", tmp_path, allow="nonfinite")
    assert (verdict.status, verdict.caveats) == ("passed", ["nonfinite"])
    assert verdict_on("denormals", "cpu", tmp_path, allow="nonfinite").status == "failed"
