"""From a commission to the beginning of a search."""

from dataclasses import replace
from pathlib import Path

from optiml import llm
from optiml.core.errors import UnsupportedError
from optiml.core.events import Drafted
from optiml.core.options import PROPERTIES
from optiml.core.records import Terms
from optiml.inputs.problem import Problem
from optiml.languages import language_of
from optiml.runner.drafts.choose import Choice, choose
from optiml.runner.drafts.draft_store import Draft, DraftStore
from optiml.runner.drafts.draw import draw
from optiml.runner.prompt_files import clear_replies
from optiml.runner.stored import Call
from optiml.toolchain.find import toolchain
from optiml.workers.machine import Machine, open_machine

REPAIRS = 2  # rounds, while no draft can stand as the original


def first_kernels(store: DraftStore, call: Call, run_dir: Path) -> tuple[Problem, Drafted]:
    """The problem with its chosen original, and the other drafts for the search to try."""
    problem, commission = call.problem, store.commission
    with open_machine(call.device.replace("ray", "auto"), problem.options.gpu, with_spare=False) as machine:

        def prompt(ordinal: int, reply: str = "", fault: str = "") -> str:
            terms, is_measured = _terms(problem, machine), machine.workers.place.is_gpu
            return llm.draft_prompt(
                commission.description, commission.signature, terms, is_measured, ordinal, reply, fault
            )

        models = commission.models
        store.drafts = store.drafts or [Draft(models[n % len(models)], prompt(n)) for n in range(commission.drafts)]
        for draft in store.drafts:  # the key, the server or the cap may have been put right since
            draft.error = ""
        while True:
            draw(store, run_dir, call.price)
            choice = choose(store, problem, machine)
            if choice.original is not None:
                clear_replies(run_dir, range(len(store.drafts)))  # the search numbers its prompts anew
                return replace(problem, files=choice.edits[choice.original].program.files), _drafted(store, choice)
            mended = {draft.repairs for draft in store.drafts}
            broken = [id for id, draft in enumerate(store.drafts) if draft.reply and id not in mended]
            broken = [id for id in broken if len(store.lineage(id)) <= REPAIRS]
            if not broken:
                raise UnsupportedError(_no_draft(choice))
            for id in broken:
                store.drafts.append(
                    Draft(store.drafts[id].model, prompt(0, store.drafts[id].reply or "", choice.faults[id]), id)
                )


def _terms(problem: Problem, machine: Machine) -> Terms:
    options = problem.options
    scalars = tuple({n: v for n, v in args.items() if isinstance(v, int | float)} for args in problem.workloads)
    buffers = {name: f"{extent} elements" for name, extent in options.extents.items()}
    buffers |= {name: f"scratch, {buffers.get(name, 'free to overwrite')}" for name in options.scratch}
    keep = tuple(name for name in PROPERTIES if name not in options.allow)
    card, cuda = machine.workers.place.card, toolchain().release
    arguments = language_of(problem).spelled_arguments(problem)
    return Terms(card, scalars, buffers, options.precision, options.assume, keep, cuda=cuda, arguments=arguments)


def _drafted(store: DraftStore, choice: Choice) -> Drafted:
    assert choice.original is not None
    notes = [
        f"All kernels here are model-written. The original, which speedups refer to, is draft {choice.original}: "
        f"{choice.edits[choice.original].title}."
    ]
    if choice.agreeing:
        notes.append(
            "There is no reference. The only evidence that it does what was described is that "
            f"{len(choice.agreeing) + 1} of {store.commission.drafts} separately written drafts agree. "
            "They may share a misreading, so read the source."
        )
    else:
        notes.append(f"That draft matched the reference on {choice.tests} tests.")
    notes += [f"Draft {id} was left out: {_brief(fault)}" for id, fault in choice.faults.items()]
    others = (edit for id, edit in choice.edits.items() if id != choice.original and id not in choice.faults)
    return Drafted(tuple(others), store.usage, tuple(notes))


def _no_draft(choice: Choice) -> str:
    faults = (f"- Draft {id}: {_brief(fault)}" for id, fault in sorted(choice.faults.items()))
    return "\n".join(["No draft passed. Make the description more exact, or use another model.", *faults])


def _brief(fault: str) -> str:
    return " ".join(fault.split())[:300]
