"""Which of an application's kernels get the model's calls."""

import pytest

import optiml
from optiml.core.application import TARGETS, ApplicationRun, KernelReport, Project, write_application
from optiml.core.events import ASK, Limits
from tests.report.runs import Bounded, leg


def application(folder, **milliseconds):
    for name in milliseconds:
        leg(folder / TARGETS / name, Bounded(0), Limits(candidates=40, model=ASK), watch=lambda search, now: None)
    kernels = tuple(KernelReport(name, 1, ms, target=name) for name, ms in milliseconds.items())
    write_application(ApplicationRun(Project("/solver", "make", ("./solver",)), "measured", "H100", kernels), folder)


def kernels_of(prompts):
    return sorted(number % 10 for number in prompts)


@pytest.mark.parametrize(("light_ms", "kernels"), [(1.0, [0, 0, 0]), (40.0, [0, 0, 1])])
def test_prompts_go_where_most_time_is_left(tmp_path, light_ms, kernels):
    application(tmp_path, heavy=100.0, light=light_ms, idle=0.1)
    assert kernels_of(optiml.ask(tmp_path)) == kernels


def test_a_reply_leaves_the_other_prompts_on_offer_and_one_that_is_not_offered_is_refused(tmp_path):
    application(tmp_path, heavy=100.0, light=40.0, idle=0.1)
    first, *others = optiml.ask(tmp_path)
    optiml.tell(tmp_path, {first: "No idea."}, resume=False)
    assert list(optiml.ask(tmp_path)) == others
    optiml.tell(tmp_path, {next(number for number in others if number % 10 == 1): "None."}, resume=False)
    assert optiml.load(tmp_path).export(tmp_path / "rows.jsonl") == 2
    assert '"target": "light"' in (tmp_path / "rows.jsonl").read_text()
    unoffered = min(optiml.ask(tmp_path / TARGETS / "idle")) * 10 + 2
    with pytest.raises(optiml.InputError, match="is not open"):
        optiml.tell(tmp_path, {unoffered: "No idea."}, resume=False)
