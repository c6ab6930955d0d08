"""The rest of the file. It must compile to what it did, or be a launcher that passes a check of its own."""

from collections.abc import Iterator
from dataclasses import replace

from optiml.core.errors import OptimlError
from optiml.core.options import Options
from optiml.core.records import Program, Verdict
from optiml.core.task import Origin
from optiml.inputs.problem import Problem
from optiml.runner.prepare import prepare
from optiml.source import read
from optiml.source.joined_files import joined
from optiml.toolchain.build import build
from optiml.toolchain.native import BuildError
from optiml.verify import inspection
from optiml.verify.exam import Exam
from optiml.verify.examiner import Examiner
from optiml.verify.symbols import Symbols, symbols_of
from optiml.workers.machine import Machine


class Neighbours:
    def __init__(self, problem: Problem, exam: Exam, machine: Machine) -> None:
        self.problem, self._exam, self._machine = problem, exam, machine
        self._examiners: dict[str, Examiner] = {}

    def extend(self, verdict: Verdict, program: Program) -> Verdict:
        """The verdict on the entry point, with that on whatever else the candidate changed."""
        subject = self._exam.task.subject
        if verdict.status != "passed" or not inspection.has_other_symbols(self._exam.original, subject.program.entry):
            return verdict
        try:
            before, after = self._machine.threads.map(symbols_of, [subject.program, program], [subject.card.arch] * 2)
        except BuildError as error:
            return Verdict("unsupported", f"the rest of the file cannot be compared:\n{error}")
        is_bare = self.problem.files[self.problem.main] != subject.program.source
        for symbol, is_launcher in sorted(_changed(before, after, is_bare=is_bare), key=lambda each: each[::-1]):
            name = _spelling(symbol)
            if not is_launcher:
                return Verdict("failed", f"it also changes what `{name}` compiles to. Leave other code as it is")
            other = self._verdict_on(replace(program, entry=name))
            if other.status != "passed":
                return Verdict(other.status, f"it also changes `{name}`, and {other.reason}")
            notes = (*verdict.notes, f"`{name}` changed too, and passed {other.tests} tests of its own.")
            verdict = replace(verdict, losses=other.losses | verdict.losses, notes=notes)
        return verdict

    def _verdict_on(self, program: Program) -> Verdict:
        try:
            examiner = self._examiner(program.entry)
            subject = examiner.exam.task.subject
            return examiner.examine(program, build(program, subject.card.arch, subject.epilogue))
        except BuildError:
            return Verdict("failed", "it is gone")
        except OptimlError as error:
            return Verdict("unsupported", f"that cannot be checked: {error}")

    def _examiner(self, entry: str) -> Examiner:
        if entry not in self._examiners:
            first, task = self.problem.options, self._exam.task
            function = read(joined(task.subject.program)).function(entry.split("<")[0])
            names = {each.name for each in function.parameters} if function else set()
            is_twin = names == {each.name for each in task.subject.signature}
            options = Options(entry, flags=first.flags, precision=first.precision, allow=first.allow)
            if is_twin:
                options = replace(options, assume=first.assume, extents=first.extents, scratch=first.scratch)
            scalars = {name: value for name, value in task.workloads[0].scalars.items() if name in names}
            problem = replace(self.problem, files=task.subject.program.files, args=scalars, options=options)
            problem = replace(problem, origin=Origin())
            self._examiners[entry] = prepare(problem, self._machine)
        return self._examiners[entry]


def _changed(before: Symbols, after: Symbols, *, is_bare: bool) -> Iterator[tuple[str, bool]]:
    """What other files may use and now compiles to something else, each with whether it can be checked as an entry.

    For a bare kernel, the entry point is only a launcher made for the test, and the kernel is what may change.
    """
    target = before.reached([before.entry])
    used = set().union(*(each - {name} for name, each in before.references.items() if name not in before.variables))
    twins = {each for each in before.weak if inspection.plain_name(each) == inspection.plain_name(before.entry)}
    instantiations = {each for each in before.weak - used - before.variables if "<" in each} | twins
    roots = (before.strong | instantiations) - {before.entry}
    launchers = {each for each in roots - before.kernels - before.variables if before.reached([each]) & before.kernels}
    launchers -= {"main", *(each for each in roots if "__device_stub" in each)}
    avoided = {before.entry, *launchers, *(target & before.kernels if is_bare else ())}
    for root in roots:
        # The target's own kernels and helpers are exported only by accident, and nvcc's stubs always are.
        if (root in target and root not in launchers) or "__device_stub" in root or root not in after.code:
            continue
        parts = [root] if root in before.variables else before.reached([root], avoided)
        if any(before.code[part] != after.code.get(part) for part in parts):
            yield root, root in launchers


def _spelling(symbol: str) -> str:
    """As entry= takes it: `void ns::run<float>(float*)` is `ns::run<float>`."""
    name, bracket, arguments = symbol.split("(")[0].partition("<")
    return name.split()[-1] + bracket + arguments
