"""The buffers that only link the launches of a run, and the host code that does without them."""

from collections.abc import Sequence
from dataclasses import dataclass

from optiml.rewrites.emit.guards import guards_of
from optiml.rewrites.emit.launch_edits import replace_statement
from optiml.rewrites.fusion.runs import Run
from optiml.rewrites.host.runtime_calls import WAITS, is_only
from optiml.source.edits import Splice, deletion
from optiml.source.kernel import Kernel
from optiml.source.syntax import Body, Call, Declare, Evaluate, Expr, If, Name, Opaque, Stmt
from optiml.source.trees import assigned, blocks_of, chain, contains, find, names, uncommented

_UPKEEP = ("cudaMalloc", "cudaMallocAsync", "cudaFree", "cudaFreeAsync")


def upkeep_of(run: Run, buffer: str) -> Body | None:
    """The statements that allocate and free a workspace. None if anything else but the run may see the buffer."""
    unit, body = run.unit, run.host.body
    statements = [s for block in blocks_of(body) for s in block if buffer in names(s)]
    found = [
        s for s in statements if (call := is_only(s, unit.source, *_UPKEEP)) and buffer in names(call.arguments[0])
    ]
    outermost = tuple(s for s in found if not any(contains(other, s) for other in found if other is not s))
    if declare := run.host.declarations.get(buffer):
        is_own = "static" not in declare.type.qualifiers and any(buffer in assigned(s) for s in outermost)
    else:
        is_own = run.sites[0].host.name == unit.entry and unit.terms.buffers.get(buffer, "").startswith("scratch")
    known = (*outermost, *(site.statement for site in run.sites))
    is_seen = find(body, Name).count(Name(buffer)) > find(known, Name).count(Name(buffer))
    return outermost if is_own and not is_seen and buffer not in names(tuple(find(body, Opaque))) else None


@dataclass(frozen=True)
class Replacement:
    edits: list[Splice]  # of the host function
    definitions: list[str]  # that its guards need
    keeps_old_launches: bool


def in_place_of(
    run: Run, views: Sequence[Kernel], workspaces: Sequence[str], tests: list[Expr], new: Body
) -> Replacement:
    """`new` runs where the tests and the guards of the kernels' `views` pass. Only the old launches get workspaces."""
    source, last = run.unit.source, run.sites[-1].statement
    guards = [guards_of(view) for view in views]
    needs = [
        test for own, site in zip(guards, run.sites, strict=True) for test in own.tests.get(site.statement.span, ())
    ]
    block = next(block for block in blocks_of(run.host.body) if any(statement is last for statement in block))
    upkeep = [found for name in workspaces if _can_move(found := upkeep_of(run, name) or (), name, block, run)]
    later = block[next(at for at, statement in enumerate(block) if statement is last) :]
    has_waited = any(is_only(free, source, "cudaFree") for _, free in upkeep)
    if has_waited and not any(_waits(s, upkeep, run) for s in later):
        new += (Evaluate(Call("cudaDeviceSynchronize")),)
    if needs or tests:
        ahead, behind = ([Opaque(source.text[slice(*pair[at].span or (0, 0))]) for pair in upkeep] for at in (0, 1))
        old = (*ahead, *(uncommented(site.statement) for site in run.sites), *behind)
        new = (If(chain("&&", dict.fromkeys([*needs, *tests])), new, old),)
    gone = [*(site.statement for site in run.sites[:-1]), *(statement for pair in upkeep for statement in pair)]
    gone += [statement for statement in run.between if is_only(statement, source, *WAITS)]
    edits = [replace_statement(source, last, new), *(deletion(source.text, s.span) for s in gone if s.span)]
    return Replacement(
        edits, [*dict.fromkeys(own.definition for own in guards if own.definition)], bool(needs or tests)
    )


def _waits(statement: Stmt, leaving: list[Body], run: Run) -> bool:
    stays = not any(statement is each for pair in leaving for each in pair)
    return stays and is_only(statement, run.unit.source, *WAITS, "cudaFree") is not None


def _can_move(upkeep: Body, buffer: str, block: Body, run: Run) -> bool:
    is_beside = len(upkeep) == 2 and all(any(each is statement for statement in block) for each in upkeep)
    return is_beside and names(upkeep) & run.host.mutable <= {buffer, *(each.name for each in find(upkeep, Declare))}
