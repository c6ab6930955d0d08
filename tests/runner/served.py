"""A search of a made-up landscape whose models are real clients of real servers. It needs no compiler."""

import contextlib
import functools
import tempfile
from pathlib import Path

from optiml.core.journal import Journal
from optiml.runner import conversation
from optiml.runner.loop import drive, stopwatch
from optiml.runner.panel import Panel
from optiml.search import fold


class Answerer:
    def __init__(self, landscape, panel):
        self.landscape, self.panel = landscape, panel

    def worded(self, search, request):
        return self.panel.routed(search, conversation.worded(search, request))

    def job(self, search, request):
        if not request.is_for_model:
            return self.landscape.job(search, request)
        return functools.partial(self.panel.ask, request, conversation.subject_of(search, request))


def reply_with(*edits):
    return f"Strategy: A plan\n\nFile: k.cu\n```\n{' '.join(edits)}\n```\n"


def served_search(landscape, limits, price=None, learn=False, watch=lambda search, now: None):
    search = fold.replay([(0.0, landscape.started()), (0.0, limits)])
    with (
        tempfile.TemporaryDirectory() as folder,
        Journal(Path(folder)) as journal,
        contextlib.closing(Panel(limits, price, learn=learn)) as panel,
    ):
        capacity = {"cpu": 1, "gpu": 1, "model": limits.prompts + 1}
        drive(search, journal, Answerer(landscape, panel), capacity, stopwatch(0), watch, panel.is_turned_away)
        panel.remember(search)
    return search
