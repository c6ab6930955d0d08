"""What a run needs of a language. The checker, the emulator, the surrogate and the search see only its builds."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from optiml.core.errors import InputError
from optiml.core.records import Edit, Move, Program, Terms, Verdict
from optiml.core.signature import Signature
from optiml.core.task import Task
from optiml.inputs.problem import Problem
from optiml.toolchain.build import Build
from optiml.verify.exam import Exam
from optiml.verify.examiner import Examiner
from optiml.workers.machine import Machine, Workers


class Refused(Exception):
    """The candidate does not compile, or may not be run."""


@dataclass(frozen=True)
class Studied:
    task: Task
    original: Build
    wide: "Future[tuple[Build, Signature] | None] | None"  # the original at a wider type, as an oracle
    guess: str = ""  # owns up to a launch that OptiML chose, ahead of a fault that the launch may have caused

    @contextlib.contextmanager
    def owning_up(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.guess}{error}") from None


class Language(Protocol):
    """A module with these functions."""

    MOVES_NEED_BUILD: bool  # its settings are known only by running it

    def reduce(self, problem: Problem, machine: Machine, *, prefers_launcher: bool = False) -> Problem:
        """To a program with one entry point. `prefers_launcher` is for comparing with other versions."""

    def counterpart(self, given: Problem, problem: Problem, files: dict[str, str], main: str) -> Program:
        """Another version in the form of `problem`, which is `given` reduced. Or Refused."""

    def spelled_arguments(self, problem: Problem) -> tuple[dict[str, str], ...]:
        """Each workload in words for a model, unless the entry's signature and scalars say it all."""

    def warm_up(self, problem: Problem, machine: Machine) -> None:
        """Begins whatever the workers would otherwise do when a search first needs them."""

    def study(self, problem: Problem, machine: Machine, *, with_oracle: bool) -> Studied:
        """How the entry is called, and at which other sizes it can be."""

    def vet_draft(self, program: Program) -> None:
        """Raises Refused if a model's first version, which has no original, uses what it may not."""

    def vet(self, exam: Exam, program: Program, workers: Workers | None, *, quick: bool = False) -> None:
        """Raises Refused if the edit touches what it may not."""

    def build(
        self, task: Task, original: Build, program: Program, workers: Workers | None, *, quick: bool = False
    ) -> Build:
        """Raises Refused unless it can stand in for the original. A language that builds by running needs `workers`.

        `quick` allows a shortcut that the user's own build would not take.
        """

    def make_ready(self, examiner: Examiner, built: Build) -> None:
        """Whatever the GPU would otherwise wait for when it screens this build."""

    def examine(self, examiner: Examiner, program: Program, built: Build) -> Verdict:
        """The full check of the entry, with notes on what the source shows."""

    def moves(self, program: Program, terms: Terms, built: Build | None) -> list[Move]:
        """The most promising first."""

    def require_offered(self, program: Program, move: Move, terms: Terms) -> None:
        """Raises Declined unless a move that was found for another program suits this one."""

    def apply(self, program: Program, move: Move, terms: Terms) -> Edit:
        """Or Declined."""
