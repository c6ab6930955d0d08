"""A run's folder, and one leg of the search in it."""

import contextlib
import errno
import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from optiml.api.limits import checked_limits
from optiml.api.progress import watched
from optiml.api.result import Result
from optiml.core.application import is_application
from optiml.core.errors import InputError, UnsupportedError
from optiml.core.events import ASK, Drafted, Limits, Steered
from optiml.core.options import Args
from optiml.inputs.kernel.sources import SourceInput
from optiml.inputs.problem import Problem, read_problem
from optiml.inputs.pytorch.kernelbench import write_answer
from optiml.runner.delivery import refuse_overwriting, write_in_place, write_winner
from optiml.runner.prompt_files import write_prompts
from optiml.runner.run import search_in
from optiml.runner.stored import ARRAYS, Call, as_first_read
from optiml.search.state import Watch
from optiml.source.saved_text import RUNNER_UP

PROMPTS_WAIT = f"With model={ASK!r}, the prompts wait"


class Folder:
    """A run's folder. Without `run_dir` it is a temporary one, which lasts as long as some result refers to it."""

    def __init__(self, run_dir: str | os.PathLike[str] | None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="optiml-") if run_dir is None else run_dir).expanduser().absolute()
        self.run_dir = None if run_dir is None else self.path
        if self.run_dir is None:
            self._removal = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def require_lasting(self, what: str) -> None:
        if self.run_dir is None:
            raise InputError(f"{what} in the run's folder. Pass run_dir=.")

    def checked(self, limits: Limits) -> Limits:
        limits = checked_limits(limits)
        if limits.model == ASK:
            self.require_lasting(PROMPTS_WAIT)
        return limits

    def problem_for(
        self, source: SourceInput, args: Args | Sequence[Args] | None, task: Mapping[str, Any], seed: int
    ) -> Problem:
        problem = as_first_read(read_problem(source, args, task, seed, self.path / ARRAYS), self.path)
        refuse_overwriting(problem, self.path)
        return problem

    def search(self, call: Call, limits: Limits, steering: Sequence[Steered | Drafted] = ()) -> Result:
        """One leg."""
        if is_application(self.path):
            raise InputError(f"{self.path} holds the run of an application, so it cannot be resumed. Use a new folder.")
        limits = self.checked(limits)

        def leg(watch: Watch) -> Result:
            with explaining_a_full_disk(self.path):
                search = search_in(self.path, call, limits, steering, watch)
                result = Result(search, self.run_dir, functools.partial(self.search, call), self.path)
                if search.is_asking:
                    write_prompts(self.path, search.waiting_prompts)
                self.deliver(result, call)
            return result

        return watched(leg)

    def deliver(self, result: Result, call: Call) -> None:
        write_winner(result.files, call.problem, self.path)
        write_winner(result.runner_up, call.problem, self.path, RUNNER_UP)
        if call.bench is not None:
            result._search.notes += write_answer(call.bench, result.source, result._search.started, self.path)
        if call.problem.options.in_place:
            try:
                write_in_place(result.files, call.problem, self.path, is_lasting=self.run_dir is not None)
            except InputError:
                if self.run_dir is None:  # the error points to the winner in it
                    self._removal.detach()
                raise


@contextlib.contextmanager
def explaining_a_full_disk(run_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UnsupportedError(
            f"The disk that holds {error.filename or run_dir} is full. Make room, and repeat the call: "
            f"the run in {run_dir} goes on where it was."
        ) from None
