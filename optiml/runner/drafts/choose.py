"""Finding, among the drafts, one that may stand as the original, and those that agree with it."""

from dataclasses import dataclass, field, replace

from optiml import llm
from optiml.core.errors import InputError, OptimlError
from optiml.core.records import Edit, Program
from optiml.inputs.problem import Problem
from optiml.languages import language_of
from optiml.runner.candidates import Refused, build_candidate
from optiml.runner.drafts.draft_store import DraftStore
from optiml.runner.prepare import prepare
from optiml.verify.checker import Spoiled
from optiml.verify.drafts import unfitness
from optiml.verify.examiner import Examiner
from optiml.workers.machine import Machine
from optiml.workers.worker import WorkerLost

_UNBUILT = ("it does not compile", "it does not run")  # such a draft has no vote


@dataclass
class Choice:
    """Drafts are known by their numbers."""

    edits: dict[int, Edit] = field(default_factory=dict)  # those that could be read
    faults: dict[int, str] = field(default_factory=dict)
    original: int | None = None
    agreeing: list[int] = field(default_factory=list)
    tests: int = 0


def choose(store: DraftStore, problem: Problem, machine: Machine) -> Choice:
    """The plainest draft that matches the reference or, without one, that most of the others agree with."""
    choice = _read(store, problem)
    unfit: set[int] = set()  # these have no vote; a draft that was only outvoted keeps its own
    for id, edit in choice.edits.items():
        try:
            examiner = _as_original(replace(problem, files=edit.program.files), machine)
        except (OptimlError, WorkerLost, Spoiled) as error:
            choice.faults[id] = str(error).replace("The original", "The draft")
            unfit.add(id)
            continue
        choice.tests = len(examiner.exam.of("required"))
        if problem.options.reference is not None:
            choice.original = id
            return choice
        # A draft and its repairs are no separate evidence, so only the latest of them votes.
        voters = {store.lineage(n)[-1]: n for n in choice.edits if n not in unfit}
        del voters[store.lineage(id)[-1]]
        objections = {n: _objection(examiner, choice.edits[n].program) for n in sorted(voters.values())}
        choice.agreeing = [n for n, objection in objections.items() if not objection]
        built = [n for n, objection in objections.items() if not objection.startswith(_UNBUILT)]
        if choice.agreeing and 2 * len(choice.agreeing) >= len(built):
            choice.faults = {n: fault for n, fault in choice.faults.items() if n not in choice.agreeing}
            choice.original = id
            return choice
        shown = next(filter(None, objections.values()), "there is no other to compare it with")
        choice.faults[id] = (
            f"Too few other drafts agree with it. Taking it as the original, another fails thus: {shown}"
        )
    return choice


def _read(store: DraftStore, problem: Problem) -> Choice:
    choice = Choice()
    blank = Program({problem.main: ""}, problem.main, problem.options.entry or "", language=problem.language)
    for id, draft in enumerate(store.drafts):
        try:
            if draft.reply is None:
                raise llm.BadReply(draft.error)
            edit = llm.read_draft(blank, store.commission.signature, draft.reply)
            language_of(problem).vet_draft(edit.program)
            choice.edits[id] = replace(edit, program=replace(edit.program, flags=problem.options.flags))
        except (llm.BadReply, Refused) as error:
            choice.faults[id] = str(error)
    return choice


def _as_original(problem: Problem, machine: Machine) -> Examiner:
    examiner = prepare(problem, machine)
    exam, workers = examiner.exam, machine.workers
    if needed := set(exam.task.shapes.conditions) - set(problem.options.assume):
        raise InputError(f"It works only where {' and '.join(sorted(needed))}.")
    if exam.races or exam.dropped:
        raise InputError("It has a data race." if exam.races else f"It crashes or hangs on {min(exam.dropped)}.")
    if fault := workers.device.run(unfitness, workers.place, exam):
        raise InputError(fault)
    return examiner


def _objection(examiner: Examiner, program: Program) -> str:
    try:
        verdict = language_of(program).examine(
            examiner, program, build_candidate(examiner.exam, program, examiner.workers)
        )
    except Refused as reason:
        return str(reason)
    return "" if verdict.status == "passed" else verdict.reason
