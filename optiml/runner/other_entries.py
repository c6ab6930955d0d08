"""The file's other entry points. An edit aimed at one launcher must not break another that shares its kernels."""

from collections.abc import Iterator
from dataclasses import replace

from optiml.core.errors import OptimlError
from optiml.core.options import Options
from optiml.core.records import Program, Verdict
from optiml.core.task import Origin
from optiml.inputs.kernel.entry import launchers, reachable
from optiml.inputs.problem import Problem
from optiml.runner.prepare import prepare
from optiml.source import read
from optiml.source.joined_files import joined
from optiml.toolchain.build import Build, build
from optiml.toolchain.native import BuildError
from optiml.verify import inspection
from optiml.verify.exam import Exam
from optiml.verify.examiner import Examiner
from optiml.workers.machine import Machine


class Neighbours:
    def __init__(self, problem: Problem, exam: Exam, machine: Machine) -> None:
        self.problem, self._exam, self._machine = problem, exam, machine
        self._examiners: dict[str, Examiner] = {}

    def extend(self, verdict: Verdict, program: Program, built: Build) -> Verdict:
        """The verdict on the entry point, with the checks of the other ones that the candidate changed."""
        for entry in self._changed(program, built) if verdict.status == "passed" else ():
            try:
                examiner = self._examiner(entry)
                subject = examiner.exam.task.subject
                other = examiner.examine(build(replace(program, entry=entry), subject.card.arch, subject.epilogue))
            except BuildError:
                other = Verdict("failed", "it is gone")
            except OptimlError as error:
                other = Verdict("unsupported", f"that cannot be checked: {error}")
            if other.status != "passed":
                return Verdict(other.status, f"it also changes `{entry}`, and {other.reason}")
            notes = (*verdict.notes, f"`{entry}` changed too, and passed {other.tests} tests of its own.")
            verdict = replace(verdict, losses=other.losses | verdict.losses, notes=notes)
        return verdict

    def _changed(self, program: Program, built: Build) -> Iterator[str]:
        original, first = self._exam.original, self._exam.task.subject.program
        before, after = read(joined(first)), read(joined(program))
        name = first.entry.split("<")[0].rpartition("::")[2]
        old, new = inspection.kernel_code(original), inspection.kernel_code(built)
        changed = {kernel.name for kernel in original.resources if old.get(kernel.symbol) != new.get(kernel.symbol)}
        called = {callee for each in before.functions if each.name != "main" for callee in each.calls}
        for function in launchers(before, avoiding=name):
            symbols = [each for each in inspection.exported(original) if inspection.plain_name(each) == function.name]
            if function.name == name:
                symbols = [each for each in symbols if "<" in each and not _is_entry(each, first.entry)]
            elif function.name in called:  # a helper is exported by accident, unless it is an explicit instantiation
                symbols = [each for each in symbols if original.symbols[each] == "T"]
            parts = reachable(before, function, avoiding=name)
            rewritten = any(before.text[slice(*part.span)] not in after.text for part in parts if part.kind == "host")
            if rewritten or changed.intersection(part.name for part in parts):
                yield from (function.qualified_name + _template_arguments(symbol) for symbol in symbols)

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


def _template_arguments(symbol: str) -> str:
    head = symbol.split("(")[0]
    return head[head.index("<") :] if "<" in head else ""


def _is_entry(symbol: str, entry: str) -> bool:
    given = _template_arguments(entry).replace(" ", "").removesuffix(">")
    return (
        _template_arguments(symbol).replace(" ", "").replace("__", "").startswith((given + ">", given + ","))
        or given == "<"
    )
