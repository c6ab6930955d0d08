"""After fusion: pass values from store to load in a register, and drop the workspace that nothing reads any more."""

import copy
from dataclasses import replace

from optiml.rewrites.emit.functions import braced, wrapped_list
from optiml.rewrites.emit.launch_edits import replace_statement, without_dead_variables
from optiml.rewrites.fusion.runs import Run
from optiml.rewrites.fusion.workspaces import upkeep_of
from optiml.rewrites.pointwise.register_accumulator import promoted
from optiml.source.edits import Splice, deletion, line_start, splice
from optiml.source.kernel import Kernel, without_unused
from optiml.source.kernel.accesses import UNKNOWN_BUFFER
from optiml.source.syntax import Assign, Body, Evaluate, Name, Node
from optiml.source.trees import find, names, replace_where


def forwarded(kernel: Kernel) -> str:
    facts = copy.copy(kernel.facts)
    facts.assumed = None  # its launch is written already, and gets no further test
    body = promoted(kernel.scope, kernel.body, facts, set(kernel.taken), only_in_loops=False)
    text = splice(kernel.source.text, [Splice(kernel.function.body_span, braced(kernel, body))])
    for name in kernel.parameters:
        text = _without_workspace(kernel.unit.with_text(text).kernels[kernel.name], name)
    return text


def _bookkeeping(kernel: Kernel, parameter: str) -> Body | None:
    """The statements that allocate and free its buffer, if this kernel's one launch is the only other use of that."""
    (site, *others), run = kernel.launches, Run(kernel.unit, (kernel.launches[0],), ())
    argument = site.statement.arguments[list(kernel.parameters).index(parameter)]
    if others or not isinstance(argument, Name) or find(site.statement, Name).count(argument) > 1:
        return None
    found = upkeep_of(run, argument.name) or ()
    return found if len(found) == 2 and all(statement in run.host.body for statement in found) else None


def _without_workspace(kernel: Kernel, buffer: str) -> str:
    source, function = kernel.source, kernel.function
    own = [access for access in kernel.accesses if access.buffer in (buffer, UNKNOWN_BUFFER)]
    stores = {id(access.node) for access in own if access.kind == "write" and access.buffer == buffer}
    if not own or any(access.kind != "write" for access in own) or not (statements := _bookkeeping(kernel, buffer)):
        return source.text

    def drop(node: Node) -> Body | None:
        match node:
            case Evaluate(Assign(_, target, value)) if id(target) in stores:
                return () if kernel.scope.is_pure((target, value), loads=True) else None
        return None

    body, launch = without_unused(replace_where(kernel.body, drop)), kernel.launches[0].statement
    if buffer in names(body):
        return source.text
    at, start = list(kernel.parameters).index(buffer), function.parameters_span[0]
    listed = ", ".join(parameter.text for parameter in function.parameters if parameter.name != buffer)
    edits = [
        Splice(function.parameters_span, wrapped_list(f"({listed})", start - line_start(source.text, start) + 1)),
        Splice(function.body_span, braced(kernel, body)),
        replace_statement(
            source,
            launch,
            (replace(launch, arguments=launch.arguments[:at] + launch.arguments[at + 1 :], comments=(), remark=""),),
        ),
        *(deletion(source.text, statement.span) for statement in statements if statement.span),
    ]
    return without_dead_variables(source, splice(source.text, edits))
