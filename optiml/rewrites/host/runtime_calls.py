"""What the statements of a host function do, as far as launches are concerned."""

import re

from optiml.source import Function, Source
from optiml.source.kernel.calls import is_pure, with_helpers
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Launch,
    Literal,
    Member,
    Name,
    Opaque,
    Stmt,
    While,
)
from optiml.source.trees import assigned, dotted, find, has_loads, names, walk

_REPORTING = re.compile(
    r"(std::)?(f?printf|exit|abort|assert|__assert_fail)|cuda(GetLastError|PeekAtLastError|GetError\w+)"
)
WAITS = ("cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaThreadSynchronize")


def runtime_calls(statement: Stmt, source: Source) -> list[Call] | None:
    """The CUDA calls of a statement that does nothing else but compute values and report errors; else None."""
    if has_loads(statement) or any(isinstance(node, Launch | Opaque) for node in walk(statement)):
        return None
    found = []
    for call in find(statement, Call):
        if _REPORTING.fullmatch(call.function) or call.function == "dim3" or is_pure(call, source):
            continue
        callee = source.function(call.function)
        if callee and _is_error_check(callee, source):
            continue
        if callee or not call.function.startswith("cuda"):
            return None
        found.append(call)
    return found


def uses_managed_variables(body: Body, source: Source) -> bool:
    """Host code touches one without a subscript or a call, and must wait for the device first."""
    managed = {name for name, variable in source.variables.items() if "__managed__" in variable.type.qualifiers}
    return bool(managed and managed & names(with_helpers(body, source)))


def _is_error_check(function: Function, source: Source) -> bool:
    types = source.parameter_types(function).values()
    takes_memory = any(type.is_reference or (type.pointers and type.name != "char") for type in types)
    touches_memory = takes_memory or has_loads(source.body(function))
    return not touches_memory and not function.launches and all(map(_REPORTING.fullmatch, function.calls))


def only_call(statement: Stmt, source: Source) -> Call | None:
    """The one CUDA call of a statement that does nothing else but check it for errors."""
    calls = runtime_calls(statement, source)
    match statement:
        case Evaluate(Assign()) | Declare() | Jump() | For() | While():
            return None
        case If(test) if not calls or calls[0] not in find(test, Call):
            return None
    return calls[0] if calls and len(calls) == 1 and only_acts_on_errors(statement) else None


def is_only(statement: Stmt, source: Source, *functions: str) -> Call | None:
    """That call, if it is of one of the functions and can be edited."""
    call = only_call(statement, source)
    return call if call and call.function in functions and statement.span else None


def only_acts_on_errors(statement: Stmt) -> bool:
    """Whether each of its branches is taken just when a call has failed."""

    statuses = {each.name for each in find(statement, Declare) if each.type.name == "cudaError_t"}

    def is_failure(test: Expr) -> bool:
        match test:
            case Binary("!=", left, right):
                return Name("cudaSuccess") in (left, right)
        return dotted(test) in statuses or (isinstance(test, Call) and test.function.startswith("cuda"))

    return all(is_failure(branch.test) and not branch.otherwise for branch in find(statement, If))


def stream_of(launch: Launch) -> Expr:
    stream = launch.config[3] if len(launch.config) > 3 else Literal("0")
    return Literal("0") if stream in (Name("nullptr"), Name("NULL"), Name("cudaStreamDefault")) else stream


def allocated_by(call: Call) -> str | None:
    """The variable that `cudaMalloc((void**)&p, ...)` sets."""
    changed = assigned(call.arguments[:1])
    return changed.pop() if len(changed) == 1 and not find(call.arguments[0], Member) else None
